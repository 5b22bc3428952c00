from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from flowbench import Adapter, BoxUnits, Encoding, Feed, Layout, View


class Gemma4(Adapter):
    """Gemma 4, for pictures and video."""

    name = "gemma4"
    model_types = ("gemma4",)
    batches_pictures = True
    reasoning_marks = ("<|channel>", "<channel|>")

    max_soft_tokens: Literal[70, 140, 280, 560, 1120] | None = None
    """The most patches of a picture, or of a frame."""

    def video_settings(self, processor: Any) -> dict[str, Any]:
        return self.picture_settings(processor)

    def locate(self, encoding: Encoding) -> Layout:
        """Scaled with its shape kept, and pooled row by row."""
        kind = "video" if encoding.clips[0].is_video else "image"
        pooling = encoding.config.vision_config.pooling_kernel_size
        places = encoding.inputs[f"{kind}_position_ids"].flatten(0, -3)
        grids = iter(((places.amax(dim=1) + 1) // pooling).tolist())
        media = [
            [
                View.stretched(clip.size, *next(grids)[::-1], frames=(frame, frame))
                for frame in range(len(clip.frames))
            ]
            for clip in encoding.clips
        ]
        return Layout.of(encoding.placeholders, media)

    def feed(self, feed: Feed, arguments: Mapping[str, Any], encoding: Encoding) -> Feed:
        """In the larger models, a picture's patches see each other both ways in local layers."""
        if encoding.config.text_config.use_bidirectional_attention != "vision":
            return feed
        patch = encoding.inputs["mm_token_type_ids"][0].to(feed.positions.device) > 0
        blocks = (~patch).cumsum(0).masked_fill(~patch, -1)
        return replace(feed, blocks=blocks, blocks_in_windows_only=True)

    def box_units(self, encoding: Encoding) -> BoxUnits:
        return BoxUnits.up_to(1000, encoding.clips[0].size, y_first=True)
