"""Wording that several benchmarks' prompts share."""

from collections.abc import Sequence
from string import ascii_uppercase

ONE_WORD = "Answer the question using a single word or phrase."
BY_LETTER = "Answer with the option's letter from the given choices directly."
# AIF's supplement, C.2 and C.3.
AIF_ONE_WORD = f"Question: {{question}} Options: {{options}}\n{ONE_WORD}"
AIF_SELECT = (
    "Question: {question} Options: {options}\n"
    "Please select the correct answer from the options above."
)


def options_text(choices: Sequence[str]) -> str:
    pairs = zip(ascii_uppercase, choices, strict=False)
    return "\n".join(f"{letter}. {choice}" for letter, choice in pairs)
