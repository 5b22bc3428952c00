"""Reads a box: four numbers, named edges, or two corners."""

import re
from collections.abc import Sequence

from flowbench import Box, BoxUnits, without_reasoning
from flowbench_tasks.answers.statement import find_statement

_NUMBER = r"(-?[0-9]{1,9}(?:\.[0-9]+)?)"
_FOUR = r"[\s,()\[\]]+".join([_NUMBER] * 4)
_FOUR_IN_BRACKETS = re.compile(rf"(?:[(\[]|<box>)\s*{_FOUR}")
_FOUR_BARE = re.compile(rf"(?<![\w.]){_FOUR}")
_POINT = re.compile(rf"[(\[]\s*(?:x\s*[=:]\s*)?{_NUMBER}\s*,\s*(?:y\s*[=:]\s*)?{_NUMBER}\s*[)\]]")
_NAMED = re.compile(rf"""(?<![\w-])([a-z_]+[0-2]?)["']?\s*[=:]\s*["']?{_NUMBER}""", re.I)
_EDGE_NAMES = (
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("left", "top", "right", "bottom"),
)


def read_box(reply: str, units: BoxUnits, *, cut_off: bool = False) -> Box | None:
    """The box that the reply marks as its answer or else gives first, in pixels of the original."""
    if cut_off:  # the last number may have lost its last digits
        reply = reply.rstrip("0123456789.")
    edges = _edges(find_statement(reply).text, units) or _edges(without_reasoning(reply), units)
    if edges is None:
        return None
    x1, y1, x2, y2 = edges
    left, top = units.left, units.top
    return left + x1 * units.x, top + y1 * units.y, left + x2 * units.x, top + y2 * units.y


def _edges(text: str, units: BoxUnits) -> Sequence[float] | None:
    """x1, y1, x2, y2 in the model's units. Named numbers say their own order."""
    named = {
        name.lower().replace("_", ""): float(number)
        for name, number in reversed(_NAMED.findall(text))
    }
    for names in _EDGE_NAMES:
        if named.keys() >= set(names):
            return [named[name] for name in names]
    if named.keys() >= {"x", "y", "width", "height"}:
        return named["x"], named["y"], named["x"] + named["width"], named["y"] + named["height"]
    points = list(_POINT.finditer(text))
    if four := _FOUR_IN_BRACKETS.search(text) or _FOUR_BARE.search(text):
        a, b, c, d = map(float, four.groups())
    elif len(points) == 2:
        a, b, c, d = map(float, points[0].groups() + points[1].groups())
        if c <= a or d <= b:  # not the top left and the bottom right
            return None
        if "x" in points[0][0]:
            return a, b, c, d
    else:
        return None
    return (b, a, d, c) if units.y_first else (a, b, c, d)
