"""Questions with a fixed set of answers."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Literal

from flowbench import Estimate, Record, Sample, Score, Task
from flowbench_tasks.answers import (
    as_number,
    read_choice,
    read_number,
    read_text,
    read_yes_no,
    same_text,
)
from flowbench_tasks.metrics.categories import by_category


class Closed(Task):
    """Replies are read as an option, as yes or no, or as a number, as the reference is."""

    scoring: Literal["reply", "probability"] = "reply"
    """Read the generated reply, or take the most probable of the possible answers."""

    def candidates(self, reference: str | None, choices: Sequence[str] = ()) -> tuple[str, ...]:
        if self.scoring == "reply":
            return ()
        if choices:
            return tuple(ascii_uppercase[: len(choices)])
        return ("Yes", "No") if reference and reference.lower() in ("yes", "no") else ()

    def score(self, sample: Sample, reply: str) -> Score:
        if not sample.references:
            return Score(None)
        references = sample.references
        numbers = [as_number(reference) for reference in references]
        reading: str | None
        if sample.choices:
            reading = read_choice(reply, sample.choices)
        elif all(reference.lower() in ("yes", "no") for reference in references):
            reading = read_yes_no(reply)
        elif None not in numbers:
            number = read_number(reply)
            reading = None if number is None else f"{number:.15g}"
            references = tuple(f"{value:.15g}" for value in numbers)
        else:
            reading = read_text(reply) or None
        right = reading is not None and any(same_text(reading, one) for one in references)
        return Score(float(right), reading=reading, unreadable=reading is None)

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        return by_category(records, super().metrics)
