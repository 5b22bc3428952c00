"""Reads a number: the one that the reply states, never one that it bounds, denies or works with."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from flowbench_tasks.answers.numerals import DECIMAL, NUMERAL, value_of, with_digits
from flowbench_tasks.answers.sentences import (
    CLAUSE_BREAK,
    REACH,
    before_reason,
    is_denied,
    refuses,
    shows_working,
)
from flowbench_tasks.answers.statement import Statement, find_statement

_STEP_NUMBER = re.compile(r"\bstep [0-9]+", re.I)
_ITEM_NUMBER = re.compile(r"^ ?[0-9]+[.)] (?=\S)", re.M)
_ENDS_IN_NUMBER = re.compile(r"[0-9][.,/]?\Z")
_RANGE = r"%?,? ?(?:to|or|and|maybe|or maybe|perhaps|[-–—:/]) ?[$€£]?"
_INEXACT_BEFORE = re.compile(
    rf"(?:\b(?:than|at least|at most|over|under|above|below|up to|exceeds?) "
    rf"|[<>≤≥]=? ?|[0-9]{_RANGE})$",
    re.I,
)
_INEXACT_AFTER = re.compile(
    rf"{_RANGE}[0-9]|%? or (?:more|less|fewer|above|below|higher|lower)\b|\+(?! ?[0-9])"
    r"|[ -](?:dozen|half|halves|quarters?|[0-9]+(?:rd|th)s?)\b",
    re.I,
)
# After an opening number: at most its unit, and then the end of the clause.
_ENDS_ANSWER = re.compile(
    r"%?(?:(?: |(?<=[0-9]))(?!(?:is|was|has|had)\b)[^\W\d]+){0,2}?"
    r"(?:\n|[.!]\s|[,;:] (?!and|or)[^\W\d]| \(| [-–—] \D| because| since)"
)
_COUNTS = re.compile(
    r"\b(?:there (?:is|are|were|appears? to be)|I (?:can )?(?:see|count|counted)"
    r"|shows|contains|has) (?:(?:a total of|only|just|exactly|about) )?[0-9]",
    re.I,
)
_DETAIL = re.compile(r": | \(|, (?!and\b|or\b|plus\b|[0-9])(?!.*\b(?:more|another|other)\b)")
_PREDICATE = re.compile(r"\b(?:is|was|are|were|be)(?: about| around| \w+ly)? $", re.I)
_RESULT = re.compile(r"=|≈|\\approx|\bequals\b")


def read_number(reply: str, *, cut_off: bool = False) -> float | None:
    """The number that the reply gives as its answer, in digits or in words."""
    statement = find_statement(reply, lambda text: NUMERAL.search(with_digits(text)))
    text = _STEP_NUMBER.sub("Step", statement.text)
    if re.search(r"^ ?1[.)] \S", text, re.M) and not statement.is_marked:
        text = _ITEM_NUMBER.sub("- ", text)
    if cut_off and _ENDS_IN_NUMBER.search(reply[-2:]) and _ENDS_IN_NUMBER.search(text[-2:]):
        # "12" may be the start of 125, and "4." of 4.5, so the last clause says nothing yet.
        text = text[: max(0, *map(text.rfind, ("\n", ". ", ", ", " (", " because")))].rstrip(",")
    statement = replace(statement, text=with_digits(text), closing=with_digits(statement.closing))
    sentences = statement.sentences
    if not sentences:
        return None
    opening = NUMERAL.match(statement.text)
    if opening and _ENDS_ANSWER.match(f"{statement.text}\n", opening.end()) and _is_exact(opening):
        return _only([value_of(opening)])
    if statement.is_marked:
        return _only(_stated(sentences[0]))
    if refuses(before_reason(sentences[0])):
        return None
    if cut_off:
        return _opening_count(statement, is_finished=len(sentences) > 1)
    for sentence in statement.conclusions:
        if NUMERAL.search(sentence):
            return _only(_stated(sentence))
    if _RESULT.search(sentences[-1]):
        return _only(_stated(sentences[-1]))
    if (count := _opening_count(statement, is_finished=True)) is not None:
        return count
    if refuses(sentences[-1]):
        return None
    findings = [sentence for sentence in sentences if not shows_working(sentence)]
    return _only([value for sentence in findings for value in _stated(sentence)])


def as_number(label: str) -> float | None:
    """A label's value, if it is a number in digits and nothing else."""
    text = label.strip().removesuffix("%")
    numeral = re.fullmatch(DECIMAL, text, re.I) and NUMERAL.fullmatch(text)
    return _only([value_of(numeral)]) if numeral else None


def _opening_count(statement: Statement, *, is_finished: bool) -> float | None:
    """The 7 of "There are 7 cups. 3 are red.", where later sentences only tell of its parts."""
    first, *later = statement.sentences
    counts = _COUNTS.search(first)
    if counts is None or shows_working(statement.text) or any(map(_COUNTS.search, later)):
        return None
    if not is_finished and CLAUSE_BREAK.search(first.rstrip("."), counts.end()):
        return None
    if detail := _DETAIL.search(first, counts.end()):
        first, later = first[: detail.start()], [first[detail.end() :], *later]
    count = _only(_stated(first))
    parts = [value for sentence in later for value in _stated(sentence)]
    return count if count is not None and not any(part > count for part in parts) else None


def _stated(sentence: str) -> list[float]:
    """The numbers that a sentence affirms, or NaN if all that it has are inexact.

    Of a calculation, only the result counts.
    """
    claim = before_reason(sentence)
    claim = claim if NUMERAL.search(claim) else sentence
    if claim.endswith("?"):
        return []
    results = [
        _RESULT.split(clause)[-1] for clause in re.split(r"[,;] ", claim) if _RESULT.search(clause)
    ]
    numerals = [n for text in results or [claim] for n in NUMERAL.finditer(text)]
    exact = [numeral for numeral in numerals if _is_exact(numeral)]
    # In "The share in 2019 was 45%", the year only says when.
    others = [numeral for numeral in exact if not _is_date(numeral)]
    if len(others) == 1 and _PREDICATE.search(_words_before(others[0])):
        exact = others
    return [math.nan] if numerals and not exact else [value_of(numeral) for numeral in exact]


def _is_exact(numeral: re.Match[str]) -> bool:
    """Neither a bound, nor an end of a range, nor denied."""
    return not (
        _INEXACT_BEFORE.search(_words_before(numeral))
        or _INEXACT_AFTER.match(numeral.string, numeral.end())
        or is_denied(numeral.string, *numeral.span())
    )


def _is_date(numeral: re.Match[str]) -> bool:
    is_year = re.fullmatch(r"(?:1[89]|2[01])[0-9]{2}", numeral[0])
    return bool(is_year and not _PREDICATE.search(_words_before(numeral)))


def _words_before(numeral: re.Match[str]) -> str:
    return numeral.string[max(numeral.start() - REACH, 0) : numeral.start()]


def _only(values: Sequence[float]) -> float | None:
    """The value, if there is just one and it is finite."""
    return values[0] if len(set(values)) == 1 and math.isfinite(values[0]) else None
