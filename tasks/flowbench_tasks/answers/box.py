"""Reads a box."""

import re

from flowbench import Box, BoxUnits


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
