"""Questions with a fixed set of answers."""

from collections.abc import Sequence
from typing import Literal

from flowbench import Estimate, Record, Sample, Score, Task, without_reasoning
from flowbench_tasks.answers import (
    as_number,
    as_yes_no,
    read_choice,
    read_number,
    read_text,
    read_yes_no,
    same_text,
)
from flowbench_tasks.kinds.prompts import lettered
from flowbench_tasks.metrics.categories import by_category


class Closed(Task):
    """Replies are read as an option, as yes or no, or as a number, as the reference is."""

    scoring: Literal["reply", "probability"] = "reply"
    """Read the generated reply, or take the most probable of the possible answers."""

    def candidates(self, reference: str | None, choices: Sequence[str] = ()) -> tuple[str, ...]:
        if self.scoring == "reply":
            return ()
        if choices:
            return tuple(lettered(choices))
        if reference is None or as_yes_no(reference) is None:
            return ()
        return ("Yes", "No") if reference.lower() in ("yes", "no") else ("True", "False")

    def score(self, sample: Sample, reply: str) -> Score:
        return exact_score(sample, reply)

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        return by_category(records, super().metrics)


def exact_score(sample: Sample, reply: str) -> Score:
    """Reads the reply as the kind of answer that the references are, and compares it with them."""
    if not sample.references:
        return Score(None)
    references, cut_off = sample.references, sample.reply_cut_off
    numbers = [as_number(reference) for reference in references]
    reading: str | None
    if sample.choices:
        reading = read_choice(reply, sample.choices, cut_off=cut_off)
        references = tuple(read_choice(text, sample.choices) or text for text in references)
    elif all(map(as_yes_no, references)):
        reading = read_yes_no(reply, question=sample.bare_question, cut_off=cut_off)
        references = tuple(as_yes_no(text) or text for text in references)
    elif None not in numbers:
        number = read_number(reply, cut_off=cut_off)
        reading = None if number is None else f"{number:.15g}"
        references = tuple(f"{value:.15g}" for value in numbers)
    else:  # a reference may itself have two sentences, or look like a refusal
        whole = without_reasoning(reply)
        is_reference = any(same_text(whole, text) for text in references)
        reading = (whole if is_reference else read_text(reply)) or None
    is_right = reading is not None and any(same_text(reading, text) for text in references)
    return Score(float(is_right), reading=reading, unreadable=reading is None)
