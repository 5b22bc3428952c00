"""Reads a number."""

import math
import re

from flowbench_tasks.answers.text import read_text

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


def _value(number: str) -> float:
    if number[0].isalpha():
        return sum(_WORDS.get(word, 0) for word in re.split(r"[- ]", number.lower()))
    return float(re.sub(r"[$€£,]", "", number).replace("−", "-"))
