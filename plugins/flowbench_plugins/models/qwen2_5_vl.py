from typing import Any, ClassVar

from pydantic import PositiveInt

from flowbench import Adapter, BoxUnits, Encoding, Layout, View

FRAME_PATCHES = 768
"""The most that Qwen's own code, qwen-vl-utils, gives a frame."""


class Qwen25VL(Adapter):
    """Qwen2.5-VL."""

    name = "qwen2_5_vl"
    model_types: ClassVar[tuple[str, ...]] = ("qwen2_5_vl",)
    batches_pictures = True
    packs_windows = True

    min_pixels: PositiveInt | None = None
    """Smaller pictures are scaled up to this area."""
    max_pixels: PositiveInt | None = None
    """Larger pictures are scaled down to this area. So are frames, by default to 768 patches."""

    def picture_settings(self, processor: Any) -> dict[str, Any]:
        return self._size(processor.image_processor.size)

    def video_settings(self, processor: Any) -> dict[str, Any]:
        size = dict(processor.video_processor.size)
        size["longest_edge"] = min(size["longest_edge"], self._frame_pixels(processor))
        return self._size(size) | {"cap_pixels_per_frame": not self.max_pixels}

    def locate(self, encoding: Encoding) -> Layout:
        """Stretched, row by row. A video's patch spans two frames, or the odd last one."""
        vision = encoding.config.vision_config
        merge, span = vision.spatial_merge_size, vision.temporal_patch_size
        grids = encoding.inputs[
            "video_grid_thw" if encoding.clips[0].is_video else "image_grid_thw"
        ]
        media = []
        for clip, (steps, rows, columns) in zip(encoding.clips, grids.tolist(), strict=True):
            frames = [(t * span, min((t + 1) * span, len(clip.frames)) - 1) for t in range(steps)]
            shape = rows // merge, columns // merge
            media.append([View.stretched(clip.size, *shape, frames=pair) for pair in frames])
        return Layout.of(encoding.placeholders, media)

    def box_units(self, encoding: Encoding) -> BoxUnits:
        """In pixels of the resized picture."""
        grids = encoding.inputs[
            "video_grid_thw" if encoding.clips[0].is_video else "image_grid_thw"
        ]
        _, rows, columns = (grids[0] * encoding.config.vision_config.patch_size).tolist()
        width, height = encoding.clips[0].size
        return BoxUnits(width / columns, height / rows)

    def _frame_pixels(self, processor: Any) -> int:
        videos = processor.video_processor
        return int(FRAME_PATCHES * (videos.patch_size * videos.merge_size) ** 2)

    def _size(self, default: Any) -> dict[str, Any]:
        least = self.min_pixels or default["shortest_edge"]
        most = self.max_pixels or default["longest_edge"]
        return {"size": {"shortest_edge": min(least, most), "longest_edge": most}}
