import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from flowbench import Adapter, BoxUnits, Clip, Encoding, Layout, View, strip
from flowbench_plugins.models.llava import covered, frames_that_fit, patches_a_side


class LlavaNext(Adapter):
    """LLaVA-NeXT (1.6)."""

    name = "llava_next"
    model_types: ClassVar[tuple[str, ...]] = ("llava_next",)
    batches_pictures = True

    def most_frames(self, config: Mapping[str, Any]) -> int | None:
        return frames_that_fit(config, n_tiles=2)

    def frame_side(self, config: Any) -> int | None:
        """A frame then takes its thumbnail and about one tile, where it could take four."""
        return int(config.vision_config.image_size)

    def locate(self, encoding: Encoding) -> Layout:
        media = [self.views(encoding, clip) for clip in encoding.clips]
        return Layout.of(encoding.placeholders, media)

    def views(self, encoding: Encoding, clip: Clip) -> list[View]:
        """A stretched thumbnail, then rows across all tiles, each ending in a newline."""
        config = encoding.config
        side, share = patches_a_side(config), covered(config)
        xs, ys = (strip(side, length * share) for length in clip.size)
        return [View(xs, ys), View(*_canvas(config, clip.size), after_row=1)]

    def box_units(self, encoding: Encoding) -> BoxUnits:
        """From 0 to 1 over the picture padded to a square, as in LLaVA's training data."""
        width, height = encoding.clips[0].size
        side = max(width, height)
        return BoxUnits(side, side, (width - side) / 2, (height - side) / 2)


def _canvas(config: Any, size: tuple[int, int]) -> tuple[Any, Any]:
    """Columns and rows of the tiled canvas, less those that the model drops as padding."""
    from transformers.image_processing_utils import select_best_resolution

    canvas = select_best_resolution(size[::-1], config.image_grid_pinpoints)[::-1]
    tile, side = config.vision_config.image_size, patches_a_side(config)
    scale = min(room / length for room, length in zip(canvas, size, strict=True))
    strips = []
    for room, length in zip(canvas, size, strict=True):
        starts = range(0, room, tile)
        cells = np.concatenate([strip(side, tile * covered(config)) + start for start in starts])
        scaled = min(math.ceil(length * scale), room)
        dropped = (len(cells) - int(round(length * scale * side / tile, 7))) // 2
        kept = cells[dropped : len(cells) - dropped]
        strips.append((kept - (room - scaled) // 2) * length / scaled)
    return strips[0], strips[1]
