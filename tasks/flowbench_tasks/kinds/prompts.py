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


def lettered(choices: Sequence[str]) -> dict[str, str]:
    """The options by their letters. A blank one is no option, and its letter is skipped."""
    return {letter: text for letter, text in zip(ascii_uppercase, choices, strict=False) if text}


def options_text(choices: Sequence[str]) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in lettered(choices).items())
