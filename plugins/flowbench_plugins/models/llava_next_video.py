from collections.abc import Mapping
from typing import Any

from flowbench import Clip, Encoding, View
from flowbench_plugins.models.llava import centre_crop, patches_a_side
from flowbench_plugins.models.llava_next import LlavaNext


class LlavaNextVideo(LlavaNext):
    """LLaVA-NeXT-Video."""

    name = "llava_next_video"
    model_types = ("llava_next_video",)

    def most_frames(self, config: Mapping[str, Any]) -> int | None:
        return super().most_frames(config) if self.video_as_pictures else None

    def views(self, encoding: Encoding, clip: Clip) -> list[View]:
        """A video's frames are cropped to their centre and pooled. Pictures are as in NeXT."""
        if not clip.is_video:
            return super().views(encoding, clip)
        side = patches_a_side(encoding.config) // encoding.config.spatial_pool_stride
        processor = encoding.processor.video_processor
        frames = range(len(clip.frames))
        return [centre_crop(clip.size, side, processor, frames=(f, f)) for f in frames]
