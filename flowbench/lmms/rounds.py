"""One document of a multi-round task, from round to round."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from flowbench.inputs.sample import Sample
from flowbench.lmms.messages import to_sample, user_turn

log = logging.getLogger("flowbench")


@dataclass
class Talk:
    write: Callable[..., Any]
    """The task's `doc_to_messages` or, under `--force_simple`, its `doc_to_text`."""
    row: Callable[[], Any]
    question: Sample | None
    """The one to ask next, until the task ends the talk."""
    replies: list[str] = field(default_factory=list)
    _task_state: Any = None

    def go_on(self, reply: str, frames: int) -> None:
        asked, self.question = self.question, None
        assert asked is not None
        self.replies.append(reply)
        try:
            written = self.write(
                self.row(),
                previous_output=list(self.replies),
                round_idx=len(self.replies),
                previous_round_info=self._task_state,
            )
        except (Exception, SystemExit) as error:  # as when the round's video is missing
            log.warning("Document %s ends after round %d: %r", asked.id, len(self.replies), error)
            return
        if not isinstance(written, tuple):  # the task knows of one round only
            return
        *asking, is_over, _, self._task_state = written
        if not is_over:
            messages = asking[0] if len(asking) == 1 else user_turn(*asking)
            self.question = replace(
                to_sample(f"{asked.id}+", partial(list, messages), frames),
                max_new_tokens=asked.max_new_tokens,
                stop=asked.stop,
                decoding=asked.decoding,
            )
