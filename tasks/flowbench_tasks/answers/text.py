"""Reads a word or phrase, and compares texts."""

import re

from flowbench_tasks.answers.sentences import before_reason, is_denied, refuses
from flowbench_tasks.answers.statement import find_statement


def read_text(reply: str) -> str:
    """The stated answer, without its explanation and decoration. Empty for a refusal."""
    statement = find_statement(reply)
    if statement.is_marked:
        answer = "".join(statement.sentences[:1])
    else:  # an answer read off a sign may run over several lines
        answer = statement.text.partition("\n\n")[0]
        first = "".join(statement.sentences[:1])
        answer = first if first.endswith((".", "!")) else answer
    # "Don't know" is an answer in a survey's chart; "I don't know" is none.
    if refuses(answer) and re.search(r"\b(?:I|[Ii]t)\b", answer):
        return ""
    return undecorated(before_reason(answer))


def undecorated(text: str) -> str:
    """Without the emphasis, quotes and full stop around it."""
    return " ".join(text.replace("’", "'").split()).lstrip("*`\"'“ ").rstrip("*`\"'”.! ")


def same_text(first: str, second: str) -> bool:
    """But for case and decoration."""
    return undecorated(first).casefold() == undecorated(second).casefold()


def phrase_pattern(phrase: str) -> str:
    """Matches the phrase as whole words, so that "5" is not found in "2.5" or "5,000"."""
    return rf"(?<!\w)(?<![0-9][.,]){re.escape(phrase)}(?!\w|[.,][0-9])"


def contains_phrase(text: str, phrase: str) -> bool:
    """As whole words, in any case."""
    return re.search(phrase_pattern(phrase), text, re.I) is not None


def affirms(reply: str, name: str) -> bool:
    """Whether the reply names the thing, or several of it, other than to deny it."""
    text = find_statement(reply).text
    mentions = re.finditer(rf"\b{re.escape(name)}(?:e?s)?\b", text, re.I)
    return any(not is_denied(text, *mention.span()) for mention in mentions)
