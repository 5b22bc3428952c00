"""Options that a benchmark writes into the text of its question."""

import re
from string import ascii_uppercase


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
