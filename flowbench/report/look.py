"""What the figures for a paper and the page's charts have in common."""

import re

COLUMN, TWO_COLUMNS = 3.25, 6.875
"""The width of a paper's column and of its text, in inches."""
DIVERGING = "#b35806", "#f7f7f7", "#2166ac"
TOP_PERCENTILE = 98
"""Where the colours over a picture end, since a few sinks would take the whole scale."""
ARROW = re.compile(r"(?<=\w)->(?=\w)")

FOR_THE_PAGE = {
    "inches": [COLUMN, TWO_COLUMNS],
    "diverging": DIVERGING,
    "topShare": TOP_PERCENTILE / 100,
    "arrow": ARROW.pattern,
}


def with_arrows(text: str) -> str:
    return ARROW.sub("→", text)
