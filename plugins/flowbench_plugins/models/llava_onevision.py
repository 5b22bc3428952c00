import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from flowbench import Adapter, BoxUnits, Clip, Encoding, View, strip
from flowbench_plugins.models.llava import covered, padded_square, patches_a_side
from flowbench_plugins.models.llava_next import LlavaNext


class LlavaOnevision(LlavaNext):
    """LLaVA-OneVision."""

    name = "llava_onevision"
    model_types = ("llava_onevision",)

    def most_frames(self, config: Mapping[str, Any]) -> int | None:
        return super().most_frames(config) if self.video_as_pictures else None

    def views(self, encoding: Encoding, clip: Clip) -> list[View]:
        config = encoding.config
        side, share = patches_a_side(config), covered(config)
        if clip.is_video:
            strips = (strip(side, length * share) for length in clip.size)
            xs, ys = (_resampled(cells, math.ceil(side / 2)) for cells in strips)
            final = len(clip.frames) - 1
            return [View(xs, ys, (f, f), after=int(f == final)) for f in range(final + 1)]
        if len(encoding.clips) > 1:
            return [padded_square(clip.size, side, share, after=1)]
        thumbnail, tiles = super().views(encoding, clip)
        most = int(config.vision_aspect_ratio.removeprefix("anyres_max_")) * side**2
        excess = math.sqrt(len(tiles.xs) * len(tiles.ys) / most)
        if excess > 1.1:
            xs, ys = (
                _resampled(cells, int(len(cells) // excess)) for cells in (tiles.xs, tiles.ys)
            )
            tiles = replace(tiles, xs=xs, ys=ys)
        return [thumbnail, tiles]

    def box_units(self, encoding: Encoding) -> BoxUnits:
        return Adapter.box_units(self, encoding)


def _resampled(cells: Any, count: int) -> Any:
    """Bilinear resampling reads the two cells on either side of each new centre."""
    centres = np.clip(strip(count, len(cells)).mean(axis=1) - 0.5, 0, len(cells) - 1).round(6)
    first, last = np.floor(centres).astype(int), np.ceil(centres).astype(int)
    return np.column_stack([cells[first, 0], cells[last, 1]])
