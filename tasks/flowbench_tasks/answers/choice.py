"""Reads one of lettered options."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from flowbench_tasks.answers.text import contains_phrase, read_text, same_text, undecorated


def read_choice(reply: str, choices: Sequence[str]) -> str | None:
    """The letter of the option that the reply names, by its letter or by its text."""
    text, letters = read_text(reply), ascii_uppercase[: len(choices)]
    if not text or not letters:
        return None
    if alone := re.fullmatch(rf"(?:option )?[(\[]?([{letters}])[)\]:]?", text, re.I | re.A):
        return alone[1].upper()
    options = dict(zip(letters, map(undecorated, choices), strict=False))
    readings = (
        [letter for letter, option in options.items() if same_text(option, text)],
        re.findall(rf"^[(\[]?([{letters}])[).:\]]\s(?!.*[( ][{letters}][).:] )", text),
        re.findall(rf"[(\[]([{letters}{letters.lower()}])[)\]]", text),
        re.findall(rf"\b(?:[Oo]ption|[Cc]hoice) ([{letters}])\b", text),
        _named(text, options),
        # "A" and "I" before a word are English, unless that word is "is", "or" or "and".
        re.findall(rf"(?<![\w'’-])(?![AI] (?!(?:is|or|and)\b)\w)([{letters}])(?![\w'’-])", text),
    )
    found = next(({letter.upper() for letter in found} for found in readings if found), set())
    return found.pop() if len(found) == 1 else None


def _named(text: str, options: dict[str, str]) -> list[str]:
    """Options whose text the reply holds, less those that it holds only inside a longer one."""
    held = {
        letter: option
        for letter, option in options.items()
        if option and contains_phrase(text, option)
    }
    return [
        letter
        for letter, option in held.items()
        if not any(option != other and contains_phrase(other, option) for other in held.values())
    ]
