"""Questions with a fixed set of answers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any, ClassVar, Literal

from flowbench import Estimate, Media, Record, Sample, Score, Task
from flowbench_tasks.answers import (
    as_number,
    read_choice,
    read_number,
    read_text,
    read_yes_no,
    same,
)
from flowbench_tasks.metrics import by_category

ONE_WORD = "Answer the question using a single word or phrase."
BY_LETTER = "Answer with the option's letter from the given choices directly."
# AIF's supplement, C.2 and C.3.
AIF_ONE_WORD = f"Question: {{question}} Options: {{options}}\n{ONE_WORD}"
AIF_SELECT = (
    "Question: {question} Options: {options}\n"
    "Please select the correct answer from the options above."
)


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
        right = reading is not None and any(same(reading, one) for one in references)
        return Score(float(right), reading=reading, unreadable=reading is None)

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        return by_category(records, super().metrics)


class MultipleChoice(Closed):
    template_fields = ("question", "options")
    templates: ClassVar[Mapping[str, str]] = {"aif_llava": f"{{question}}\n{{options}} {ONE_WORD}"}

    template: str = AIF_ONE_WORD
    """The prompt, with {question} and {options}; or aif_llava."""

    def lettered(
        self,
        key: Any,
        media: Media,
        question: str,
        choices: Sequence[str],
        letter: str,
        **rest: Any,
    ) -> Sample:
        return Sample(
            str(key),
            (media,),
            self.prompt(question=question.strip(), options=options_text(choices)),
            references=(letter.strip(),),
            choices=tuple(choices),
            candidates=self.candidates(letter, choices),
            **rest,
        )

    def score(self, sample: Sample, reply: str) -> Score:
        """Saved answers may come without the options' texts; the letters still read."""
        if not sample.choices and "".join(sample.references) in list("ABCDE"):
            sample = replace(sample, choices=("",) * 5)
        return super().score(sample, reply)


def options_text(choices: Sequence[str]) -> str:
    pairs = zip(ascii_uppercase, choices, strict=False)
    return "\n".join(f"{letter}. {choice}" for letter, choice in pairs)


def split_options(text: str) -> tuple[str, list[str]]:
    """A question and its options, written "(A) x", "A. x" or "A: x" in alphabetical order."""
    for form in (r"\({}\)", r"(?<=\n){}[.:)]", r"(?<!\S){}:", r"(?<!\S){}\."):
        starts = list(re.finditer(form.format("A"), text))
        if not starts:
            continue
        question, rest, choices = text[: starts[-1].start()], text[starts[-1].end() :], []
        for letter in ascii_uppercase[1:]:
            mark = re.search(form.format(letter), rest)
            if mark is None:
                break
            choices.append(rest[: mark.start()].strip().rstrip(","))
            rest = rest[mark.end() :]
        if choices:
            choices.append(rest.strip().partition("\n")[0])
            return re.sub(r"(Options|Choices):$", "", question.strip()).strip(), choices
    return text, []
