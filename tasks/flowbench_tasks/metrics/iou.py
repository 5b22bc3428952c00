"""The overlap of two boxes."""

from flowbench import Box


def iou(first: Box, second: Box) -> float:
    """The area of the intersection over that of the union."""

    def area(x1: float, y1: float, x2: float, y2: float) -> float:
        return max(x2 - x1, 0) * max(y2 - y1, 0)

    shared = area(*map(max, first[:2], second[:2]), *map(min, first[2:], second[2:]))
    return shared and shared / (area(*first) + area(*second) - shared)
