"""Reads yes or no."""

import re

from flowbench_tasks.answers.text import contains_phrase, read_text


def read_yes_no(reply: str) -> str | None:
    """The opening word; or else the only one of the two that is said. "Is not" says no."""
    text = read_text(reply).lower()
    if re.search(r"\byes\s*(or|and|/)\s*no\b", text):
        return None
    if opening := re.match(r"\W*(yes|no)\b", text):
        return opening[1]
    if re.search(
        r"\b(not (sure|certain|clear|know|possible)|no idea|unclear|cannot|can't)\b", text
    ):
        return None
    yes = contains_phrase(text, "yes")
    no = re.search(r"\bno\b|\b(is|are)( not|n['’]t)\b", text) is not None
    return None if yes == no else "yes" if yes else "no"
