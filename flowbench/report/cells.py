"""How a value is printed, which is the same in the terminal, the page and the exports."""

import math
import re
from typing import Any

from flowbench.results.statistics import Estimate


def cell_text(cell: Any) -> str:
    if isinstance(cell, Estimate):
        if cell.low is None or cell.high is None:
            return cell_text(cell.value)
        size = max(abs(cell.low), abs(cell.high))
        value, low, high = (_number(end, size) for end in (cell.value, cell.low, cell.high))
        return f"{value} [{low}, {high}]"
    if isinstance(cell, float):
        return _number(cell, abs(cell))
    return "" if cell is None else str(cell)


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a reply cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda control: ascii(control[0])[1:-1], text)


def heading(metric: str, *, is_share: bool) -> str:
    return f"{metric} (%)" if is_share else metric


def in_shown_units(value: Estimate, *, is_share: bool) -> Estimate:
    """A share, or a difference of shares, in percent. Anything else on its own scale."""
    return value.within(-1, 1).percent if is_share else value


def _number(value: float, size: float) -> str:
    """`size` is the magnitude that decides how many decimals are shown."""
    if math.isnan(value):
        return "undefined"
    if size and not 0.002 <= size < 1e6:
        return f"{value:.2g}"
    return f"{value:z.{3 if 0 < size < 2 else 1}f}"
