"""Tasks that ask which object, and know where it is: what CircuitProbe's probes need."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, Literal, Self

from pydantic import PositiveInt, model_validator

from flowbench import Sample, Score, without_reasoning
from flowbench_tasks.answers import affirms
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
            return {
                "question": question,
                "prompt": prompt,
                "reply_start": reply_start,
                "references": tuple(names),
            }
        return {
            "question": question,
            "prompt": f"{prompt}\n{options_text(choices)}\n{BY_LETTER}",
            "references": (ascii_uppercase[right_index],),
            "choices": tuple(choices),
            "candidates": self.candidates(None, choices),
        }

    def score(self, sample: Sample, reply: str) -> Score:
        if self.questions == "closed" or not sample.references:
            return super().score(sample, reply)
        is_named = any(affirms(reply, name) for name in sample.references)
        return Score(float(is_named), unreadable=not without_reasoning(reply))
