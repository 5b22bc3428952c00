"""Numbers and estimates as text, rounded alike in tables and in sentences."""

import math
from collections.abc import Sequence

from flowbench.results.records import Record
from flowbench.results.statistics import FEWEST_GROUPS, Estimate


def in_words(estimate: Estimate, records: Sequence[Record], unit: str = "") -> str:
    """An estimate for a sentence, with its certainty and the pictures of `records` that it is from.

    Such as "4.2 points (95% interval 1.0 to 7.4, from 24 pictures)", for the unit " points".
    """
    value, *ends = rounded(estimate)
    if ends:
        certainty = f"95% interval {ends[0]} to {ends[1]}, from {counted_media(records)}"
    elif len({record.group for record in records}) < FEWEST_GROUPS:
        certainty = f"from {counted_media(records)}, too few for an interval"
    else:
        certainty = f"from {counted_media(records)}, with no interval"
    return f"{value}{'' if math.isnan(estimate.value) else unit} ({certainty})"


def counted_media(records: Sequence[Record]) -> str:
    """Such as "24 pictures". Where the media are not known, the clusters are called samples."""
    count = len({record.group for record in records})
    most_frames = max((len(media.files) for r in records for media in r.media), default=0)
    noun = "video" if most_frames > 1 else "picture" if most_frames or count < len(records) else ""
    return counted(count, noun or "sample")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def rounded(estimate: Estimate) -> list[str]:
    """The value and, if it has an interval, that one's ends, all with the same decimals."""
    ends = [] if estimate.low is None or estimate.high is None else [estimate.low, estimate.high]
    size = max(map(abs, ends or [estimate.value]))
    return [_number(number, size) for number in (estimate.value, *ends)]


def _number(value: float, size: float) -> str:
    """`size` is the magnitude that decides how many decimals are shown."""
    if math.isnan(value):
        return "undefined"
    if size and not 0.002 <= size < 1e6:
        return f"{value:.2g}"
    return f"{value:z.{3 if 0 < size < 2 else 1}f}"
