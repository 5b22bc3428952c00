"""A further question to a trace, computed from where the two prompts part."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from flowbench.engine.branch import Branch
from flowbench.engine.prefill import prefill
from flowbench.errors import UsageError
from flowbench.inputs.sample import Sample
from flowbench.model.prompts import continued
from flowbench.model.scenes import encode_prompt

if TYPE_CHECKING:
    from flowbench.model.trace import Trace

ANOTHER_WAY = "Use `model.trace([question.after(trace.sample, reply)])`."


@torch.no_grad()
def next_turn(trace: Trace, prompt: str, reply: str | None, changes: Mapping[str, Any]) -> Trace:
    """As `Trace.follow_up`."""
    if trace.edit:
        raise UsageError(
            "An edit belongs to one prompt. Call `follow_up` on the trace before the edit, with "
            "`reply=edited.reply.text`, and edit what it returns."
        )
    if changes.keys() & {"media", "system", "before", "earlier"}:
        raise UsageError(f"A follow-up adds a question, and no picture or setting. {ANOTHER_WAY}")
    model, asked = trace.model, trace.sample
    if reply is None:
        start = asked.reply_start
        reply = continued(start, trace.reply.text) if start else trace.reply.text
    inherited = {"id": asked.id, "max_new_tokens": asked.max_new_tokens, "decoding": asked.decoding}
    fields: dict[str, Any] = inherited | dict(changes)
    question = Sample(media=(), prompt=prompt, **fields).after(asked, reply)
    question = replace(question, regions=changes.get("regions", asked.regions))
    sample, scene, text, ids = encode_prompt(model.prompter, question, trace.scene)
    if scene is not trace.scene:
        raise UsageError(f"This chat template rewrites the earlier turns. {ANOTHER_WAY}")
    n_common = len(os.path.commonprefix([trace.ids, ids[:-1]]))  # noqa: RUF071 (these are not paths)
    feed = model.decoder.extended(replace(trace.prefill.feed, text=None), ids[scene.length :])
    branch = Branch(feed, trace.prefill, matching_rows=n_common)
    [whole] = prefill(model.decoder, [branch], keep_queries=True)
    return replace(trace, sample=sample, text=text, ids=ids, prefill=whole)
