"""Tasks that ask which object, and know where it is: what CircuitProbe's probes need."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, Literal, Self

from pydantic import PositiveInt, model_validator

from flowbench import Sample, Score
from flowbench_tasks.kinds.closed import Closed
from flowbench_tasks.kinds.prompts import BY_LETTER, options_text


class ObjectQuestions(Closed):
    """Asks for an object's name, or offers it among options."""

    max_new_tokens: PositiveInt = 8
    """The longest reply, in tokens."""
    questions: Literal["open", "closed"] = "open"
    """Open: the reply must hold the object's name. Closed: it picks one of four options."""

    @model_validator(mode="after")
    def _open_has_no_candidates(self) -> Self:
        if self.scoring == "probability" and self.questions == "open":
            raise ValueError("scoring=probability needs questions=closed")
        return self

    def question_fields(
        self,
        question: str,
        reply_start: str,
        names: Sequence[str],
        choices: Sequence[str],
        right_index: int,
    ) -> dict[str, Any]:
        """The fields of a sample that depend on whether it is open or closed."""
        prompt = self.prompt(question=question)
        if self.questions == "open":
            return {"prompt": prompt, "reply_start": reply_start, "references": tuple(names)}
        return {
            "prompt": f"{prompt}\n{options_text(choices)}\n{BY_LETTER}",
            "references": (ascii_uppercase[right_index],),
            "choices": tuple(choices),
            "candidates": self.candidates(None, choices),
        }

    def score(self, sample: Sample, reply: str) -> Score:
        if self.questions == "closed" or not sample.references:
            return super().score(sample, reply)
        names = "|".join(map(re.escape, sample.references))
        named = re.search(rf"\b({names})(e?s)?\b", reply, re.IGNORECASE)
        return Score(float(named is not None), unreadable=not reply.strip())
