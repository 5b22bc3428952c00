"""Reads a word or phrase, and compares texts."""

import re

_MARKER = re.compile(r"\b(?:final\s+answer\s*(?:is\b)?|answer\s*(?:is\b|(?=[*]*:)))[\s*:]*", re.I)


def read_text(reply: str) -> str:
    """The line after the last "FINAL ANSWER:" or "the answer is", or else the whole reply; bare."""
    *before, text = _MARKER.split(reply)
    return undecorated(text.strip().partition("\n")[0] if before else text)


def undecorated(text: str) -> str:
    """Without the emphasis, quotes and full stop around it."""
    return " ".join(text.split()).lstrip("*`\"'“ ").rstrip("*`\"'”.! ")


def same_text(first: str, second: str) -> bool:
    return undecorated(first).casefold() == undecorated(second).casefold()


def contains_phrase(text: str, phrase: str) -> bool:
    """As whole words, in any case."""
    return re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.I) is not None
