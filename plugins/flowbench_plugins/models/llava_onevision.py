import math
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

    def views(self, encoding: Encoding, clip: Clip) -> list[View]:
        config = encoding.config
        side, share = patches_a_side(config), covered(config)
        if clip.is_video:
            xs, ys = (strip(math.ceil(side / 2), length * share) for length in clip.size)
            final = len(clip.frames) - 1
            return [View(xs, ys, (f, f), after=int(f == final)) for f in range(final + 1)]
        if len(encoding.clips) > 1:
            return [padded_square(clip.size, side, share, after=1)]
        thumbnail, tiles = super().views(encoding, clip)
        most = int(config.vision_aspect_ratio.removeprefix("anyres_max_")) * side**2
        excess = math.sqrt(len(tiles.xs) * len(tiles.ys) / most)
        if excess > 1.1:
            tiles = replace(tiles, xs=_resampled(tiles.xs, excess), ys=_resampled(tiles.ys, excess))
        return [thumbnail, tiles]

    def box_units(self, encoding: Encoding) -> BoxUnits:
        return Adapter.box_units(self, encoding)

    def stop_tokens(self, processor: Any) -> set[int]:
        return {processor.tokenizer.convert_tokens_to_ids("<|im_end|>")}


def _resampled(cells: Any, excess: float) -> Any:
    edges = np.append(cells[:, 0], cells[-1, 1])
    return np.interp(strip(int(len(cells) // excess), len(cells)), range(len(edges)), edges)
