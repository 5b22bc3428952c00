"""How a value is printed, which is the same in the terminal, the page and the exports."""

import re
from typing import Any

from flowbench.results.statistics import Estimate
from flowbench.results.words import rounded


def cell_text(cell: Any) -> str:
    if isinstance(cell, Estimate | float):
        value, *ends = rounded(cell if isinstance(cell, Estimate) else Estimate(cell))
        return f"{value} [{', '.join(ends)}]" if ends else value
    return "" if cell is None else str(cell)


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a reply cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda control: ascii(control[0])[1:-1], text)


def heading(metric: str, *, is_share: bool) -> str:
    return f"{metric} (%)" if is_share else metric


def in_shown_units(value: Estimate, *, is_share: bool) -> Estimate:
    """A share, or a difference of shares, in percent. Anything else on its own scale."""
    return value.within(-1, 1).percent if is_share else value
