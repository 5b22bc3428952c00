"""Finds numbers in text, however they are written: 1,250, −.5, 2½, 3/4, "two hundred"."""

import re
import unicodedata

from text_to_num import alpha2digit  # type: ignore[import-untyped]

DECIMAL = (
    r"(?P<sign>[-−–]|minus |negative )?[$€£]?"
    r"(?P<digits>(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+|(?=\.[0-9]))(?:\.[0-9]+)?"
    r"(?:e[-+]?[0-9]+)?)"
)
NUMERAL = re.compile(
    rf"(?<![\w.])(?<![a-z]-){DECIMAL}(?![0-9]|st|nd|rd|th)"
    r"(?:(?: (?P<above>[0-9]{1,3}))?/(?P<below>[1-9][0-9]{0,2})(?![0-9/]|\.[0-9]))?",
    re.I | re.A,
)
_PRONOUN_ONE = re.compile(
    r"\b(?:the|this|that|which|no|each|any|every|another)"
    r"(?: (?!is |are |was |has |shows )\w+)? one\b"
    r"|(?<!only )(?<!just )(?<!exactly )\bone (?:of|another|can|could|might|would)\b",
    re.I,
)
# "8.5 billion" is 8.5 in a chart's unit, which is how labels give it.
_UNIT = re.compile(r"(?<=[0-9]) (?:thousand|[mb]illion|trillion)\b", re.I)
_VAGUE = re.compile(r"\b(?:hundred|thousand|[mb]illion)s\b", re.I)


def with_digits(text: str) -> str:
    """The text with its number words and fraction signs written in digits."""
    text = re.sub("[¼-¾⅐-⅞]", lambda sign: " " + unicodedata.normalize("NFKC", sign[0]), text)
    text = _PRONOUN_ONE.sub(lambda words: re.sub(r"(?i)\bone\b", "it", words[0]), text)
    text = _VAGUE.sub("many", _UNIT.sub("", text.replace("\u2044", "/")))
    text = re.sub(r"(?i)\ba (?=(?:hundred|thousand|[mb]illion)\b)", "one ", text)
    encodable = text.encode(errors="replace").decode()
    text = "\n".join(alpha2digit(line, "en", threshold=0) for line in encodable.split("\n"))
    return re.sub(r"(?<=[0-9]) +(?:and a half\b|(?=[0-9]+/))", _half_or_space, text).strip()


def value_of(numeral: re.Match[str]) -> float:
    """Of a match of `NUMERAL`. A season such as 2019/20 is no fraction, and has no value."""
    value = float(numeral["digits"].replace(",", ""))
    if numeral["above"]:
        value += int(numeral["above"]) / int(numeral["below"])
    elif numeral["below"]:
        value = value / int(numeral["below"]) if value < 1000 else float("nan")
    return -value if numeral["sign"] else value


def _half_or_space(words: re.Match[str]) -> str:
    return " 1/2" if words[0].strip() else " "
