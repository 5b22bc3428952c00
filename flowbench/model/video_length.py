"""Tells from a few of a video's frames whether its prompt would be past the model's limit."""

import math
from collections.abc import Callable, Sequence

from PIL import Image

MARGIN = 1.05
"""An estimate must pass the limit by this factor. Nearer ones are left to the exact count."""


def length_if_too_long(
    frames: Sequence[Image.Image],
    count_tokens: Callable[[Sequence[Image.Image]], int],
    limit: int,
    *,
    as_pictures: bool,
) -> float | None:
    """The prompt's estimated length if it cannot fit, from the lengths with two and four frames.

    `count_tokens` runs the processor on the prompt with those frames.
    """
    if len(frames) <= 4:
        return None
    with_two = count_tokens(frames[:2])
    per_frame = (count_tokens(frames[:4]) - with_two) / 2
    estimate = with_two + per_frame * (len(frames) - 2)
    if estimate < MARGIN * limit:
        return None
    # A video processor whose tokens depend on the resolution may lower it as the frames grow many.
    # Only running it on enough frames to pass the limit tells.
    if not as_pictures and per_frame > 0:
        follows_resolution = count_tokens([frames[0].resize((32, 32))] * 2) != with_two
        enough = 2 + max(0, math.ceil((MARGIN * limit - with_two) / per_frame))
        if follows_resolution and count_tokens(frames[:enough]) < limit:
            return None
    return estimate
