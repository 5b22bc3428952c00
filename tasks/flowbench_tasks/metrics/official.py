"""How POPE's and ChartQA's own scripts judge a reply. Papers report these, flaws and all."""

RELAXED_TOLERANCE = 0.05
"""The share of a ChartQA label by which a number may miss it."""


def pope_reading(reply: str) -> str:
    """No, if "no", "No" or "not" is a word of the first sentence. All else is yes, even ""."""
    words = reply.partition(".")[0].replace(",", "").split(" ")
    return "yes" if {"no", "No", "not"}.isdisjoint(words) else "no"


def is_relaxed_match(reply: str, label: str) -> bool:
    """Numbers within 5%, where "70%" is 0.7. Other replies, and a label of 0, match as text."""
    number, target = _float_or_none(reply), _float_or_none(label)
    if number is None or not target:
        return reply.lower() == label.lower()
    return abs(number - target) / abs(target) <= RELAXED_TOLERANCE


def _float_or_none(text: str) -> float | None:
    try:
        return float(text.rstrip("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
