"""Options that a benchmark writes into the text of its question."""

import re
from string import ascii_uppercase

# How an option's letter is written; {} stands for the letter. The clearer styles come first.
_STYLES = (
    r"\n *\({}\) ?",
    r"\n *{}[.:)] ?",
    r",\s{}: ",
    r"\s\({}\) ?",
    r"\s{}: ?",
    r"\s{}\. ?",
)
_LINE_WITHOUT_DOT = r"\n *{} "
_HEADING = re.compile(r"\b(?:Options|Choices): *(?=\s\(?A[.:)])")
_INSTRUCTIONS = re.compile(
    r"(?:\n\s*(?:Please|Answer|Reply|Respond|Select|Choose|Give|Provide|Only)\b.*)+\s*\Z"
)


def split_options(text: str) -> tuple[str, list[str]]:
    """A question and its options, written "(A) x", "A. x" or "A: x" in alphabetical order.

    An instruction after the last option is dropped.
    """
    heading = _HEADING.search(text)
    for style in _STYLES:
        starts = list(re.finditer(style.removeprefix(",").format("A"), text))
        if heading:  # the question may hold letters too, as the labels of a diagram
            starts = [start for start in starts if heading.start() < start.start() <= heading.end()]
        for start in reversed(starts):
            if options := _options_from(_INSTRUCTIONS.sub("", text[start.end() :]), style):
                return text[: (heading or start).start()].strip(), without_blanks(options)
    return text, []


def without_blanks(options: list[str]) -> list[str]:
    """The option "nan" is a table's empty cell. It becomes "", and the rest keep their letters."""
    kept = ["" if option == "nan" else option for option in options]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _options_from(rest: str, style: str) -> list[str]:
    """`rest` begins with the text of option A. There are no options unless B follows."""
    options = []
    for letter in ascii_uppercase[1:]:
        mark = re.search(style.format(letter), rest)
        if mark is None and style.startswith(r"\n"):
            mark = re.search(_LINE_WITHOUT_DOT.format(letter), rest)
        if mark is None:
            break
        options.append(rest[: mark.start()].strip().removesuffix(","))
        rest = rest[mark.end() :]
    return [*options, rest.strip()] if options else []
