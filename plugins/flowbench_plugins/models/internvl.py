import math
from typing import Any

from pydantic import PositiveInt

from flowbench import Adapter, BoxUnits, Encoding, Layout, View


class InternVL(Adapter):
    """InternVL 2.5, 3 and 3.5, in transformers' own format (the -hf checkpoints)."""

    name = "internvl"
    model_types = ("internvl",)
    batches_pictures = True

    crop_to_patches: bool = True
    """Whether a picture is cut into tiles."""
    max_patches: PositiveInt | None = None
    """The most tiles."""

    def video_settings(self, processor: Any) -> dict[str, Any]:
        # The video processor's own default, 384 pixels, is not the vision tower's size.
        size = processor.image_processor.size
        return {"size": {"height": size["height"], "width": size["width"]}}

    def locate(self, encoding: Encoding) -> Layout:
        """Stretched tiles, one by one, then a thumbnail. A video's frames are thumbnails."""
        from transformers.models.got_ocr2.image_processing_got_ocr2 import get_optimal_tiled_canvas

        side, images = (
            math.isqrt(encoding.processor.image_seq_length),
            encoding.processor.image_processor,
        )
        tile, most = (images.size["height"], images.size["width"]), self.max_patches
        media = []
        for clip in encoding.clips:
            frames = range(len(clip.frames))
            views = [View.stretched(clip.size, side, side, frames=(f, f)) for f in frames]
            columns, rows = get_optimal_tiled_canvas(
                clip.size[::-1], tile, images.min_patches, most or images.max_patches
            )
            if self.crop_to_patches and not clip.is_video and rows * columns > 1:
                views.insert(0, View.stretched(clip.size, rows * side, columns * side, tile=side))
            media.append(views)
        return Layout.of(encoding.placeholders, media)

    def box_units(self, encoding: Encoding) -> BoxUnits:
        return BoxUnits.up_to(1000, encoding.clips[0].size)
