import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flowbench import Adapter, BoxUnits, Clip, Encoding, Feed, Layout, View, strip


class Gemma3(Adapter):
    """Gemma 3."""

    name = "gemma3"
    model_types = ("gemma3",)
    batches_pictures = True

    do_pan_and_scan: bool | None = None
    """Add crops of a wide or tall picture."""

    def locate(self, encoding: Encoding) -> Layout:
        """The stretched picture, then any crops along its longer edge."""
        side = math.isqrt(encoding.config.mm_tokens_per_image)
        media = []
        for clip in encoding.clips:
            views = [View.stretched(clip.size, side, side)]
            crops = self._crops(encoding, clip)
            length, axis = max(clip.size), "xs" if clip.size[0] >= clip.size[1] else "ys"
            for crop in range(crops):
                step = math.ceil(length / crops)
                extent = strip(side, min((crop + 1) * step, length), crop * step)
                views.append(replace(views[0], **{axis: extent}))  # type: ignore[arg-type]
            media.append(views)
        return Layout.of(encoding.placeholders, media)

    def feed(self, feed: Feed, arguments: Mapping[str, Any], encoding: Encoding) -> Feed:
        """The patches of one picture see each other both ways."""
        patch = encoding.inputs["token_type_ids"][0].to(feed.positions.device) == 1
        return replace(feed, blocks=(~patch).cumsum(0).masked_fill(~patch, -1))

    def box_units(self, encoding: Encoding) -> BoxUnits:
        return BoxUnits.up_to(1000, encoding.clips[0].size, y_first=True)

    def _crops(self, encoding: Encoding, clip: Clip) -> int:
        """The processor's output does not say whose crops are whose, so ask about this picture."""
        if len(encoding.inputs["pixel_values"]) == len(encoding.clips):
            return 0
        alone = self.process(encoding.processor, encoding.processor.boi_token, [clip])
        return len(alone["pixel_values"]) - 1
