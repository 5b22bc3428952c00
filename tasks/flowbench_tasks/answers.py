"""The one reader of replies: yes or no, an option, a number, a box. None means unreadable."""

import math
import re
from collections.abc import Sequence
from string import ascii_uppercase

from flowbench import Box, BoxUnits

_MARKER = re.compile(r"\b(?:final\s+answer\s*(?:is\b)?|answer\s*(?:is\b|(?=[*]*:)))[\s*:]*", re.I)
_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_UNITS.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), start=2)
}
_DIGITS = (
    r"(?<![\w.])[-−]?[$€£]?(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+|(?=\.[0-9]))(?:\.[0-9]+)?"
)
_COMPOUND = rf"(?:{_TENS.replace(' ', '|')})[- ](?:{'|'.join(_UNITS.split()[1:10])})"
_SPELT = rf"\b(?:{_COMPOUND}|{'|'.join(_WORDS)})\b"
_NUMBER = re.compile(rf"{_DIGITS}(?:e[-+]?[0-9]+)?|{_SPELT}", re.I)


def read_text(reply: str) -> str:
    """The line after the last "FINAL ANSWER:" or "the answer is", or else the whole reply; bare."""
    *before, text = _MARKER.split(reply)
    return bare(text.strip().partition("\n")[0] if before else text)


def bare(text: str) -> str:
    """Without the emphasis, quotes and full stop around it."""
    return " ".join(text.split()).lstrip("*`\"'“ ").rstrip("*`\"'”.! ")


def same(first: str, second: str) -> bool:
    return bare(first).casefold() == bare(second).casefold()


def contains(text: str, phrase: str) -> bool:
    """As whole words, in any case."""
    return re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.I) is not None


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
    yes = contains(text, "yes")
    no = re.search(r"\bno\b|\b(is|are)( not|n['’]t)\b", text) is not None
    return None if yes == no else "yes" if yes else "no"


def read_choice(reply: str, choices: Sequence[str]) -> str | None:
    """The letter of the option that the reply names, by its letter or by its text."""
    text, letters = read_text(reply), ascii_uppercase[: len(choices)]
    if not text or not letters:
        return None
    if alone := re.fullmatch(rf"(?:option )?[(\[]?([{letters}])[)\]:]?", text, re.I | re.A):
        return alone[1].upper()
    options = dict(zip(letters, map(bare, choices), strict=False))
    readings = (
        [letter for letter, option in options.items() if same(option, text)],
        re.findall(rf"^[(\[]?([{letters}])[).:\]]\s(?!.*[( ][{letters}][).:] )", text),
        re.findall(rf"[(\[]([{letters}{letters.lower()}])[)\]]", text),
        re.findall(rf"\b(?:[Oo]ption|[Cc]hoice) ([{letters}])\b", text),
        _named(text, options),
        # "A" and "I" before a word are English, unless that word is "is", "or" or "and".
        re.findall(rf"(?<![\w'’-])(?![AI] (?!(?:is|or|and)\b)\w)([{letters}])(?![\w'’-])", text),
    )
    found = next(({letter.upper() for letter in found} for found in readings if found), set())
    return found.pop() if len(found) == 1 else None


def read_number(reply: str) -> float | None:
    """The only number in the reply, in digits or in words; or the one that it opens with."""
    if re.match(r"\s*1[.)] +\S", reply):  # the numbers of a list of steps are no answer
        reply = re.sub(r"(?m)^\s*[0-9]+[.)] +", "", reply)
    text = read_text(reply)
    matches = list(_NUMBER.finditer(text))
    values = [_value(match[0]) for match in matches]
    if not values or not math.isfinite(values[0]):
        return None
    opens = matches[0].start() == 0 and re.match(r"%?([.,] [A-Za-z]| \()", text[matches[0].end() :])
    return values[0] if len(set(values)) == 1 or opens else None


def as_number(label: str) -> float | None:
    """A label's value, if it is a number in digits and nothing else."""
    text = label.strip().removesuffix("%")
    is_number = _NUMBER.fullmatch(text) and not text[0].isalpha()
    return read_number(text) if is_number else None


def read_box(reply: str, units: BoxUnits) -> Box | None:
    """The first four numbers in a row, as pixels of the original."""
    number, gap = r"(-?[0-9]{1,9}(?:\.[0-9]+)?)", r"[\s,()\[\]]+"
    match = re.search(rf"(?<![\w.]){gap.join([number] * 4)}", reply)
    if match is None:
        return None
    a, b, c, d = map(float, match.groups())
    x1, y1, x2, y2 = (b, a, d, c) if units.y_first else (a, b, c, d)
    left, top = units.left, units.top
    return left + x1 * units.x, top + y1 * units.y, left + x2 * units.x, top + y2 * units.y


def _named(text: str, options: dict[str, str]) -> list[str]:
    """Options whose text the reply holds, less those that it holds only inside a longer one."""
    held = {
        letter: option for letter, option in options.items() if option and contains(text, option)
    }
    return [
        letter
        for letter, option in held.items()
        if not any(option != other and contains(other, option) for other in held.values())
    ]


def _value(number: str) -> float:
    if number[0].isalpha():
        return sum(_WORDS.get(word, 0) for word in re.split(r"[- ]", number.lower()))
    return float(re.sub(r"[$€£,]", "", number).replace("−", "-"))
