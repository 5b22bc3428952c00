from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from flowbench import Adapter, BoxUnits, Clip, Encoding, Feed
from flowbench_plugins.models.qwen2_5_vl import Qwen25VL

DEEPSTACK = "deepstack_visual_embeds"


class Qwen3VL(Qwen25VL):
    """Qwen3-VL, dense or a mixture of experts."""

    name = "qwen3_vl"
    model_types: ClassVar[tuple[str, ...]] = ("qwen3_vl", "qwen3_vl_moe")

    def process(self, processor: Any, text: str, clips: Sequence[Clip]) -> Mapping[str, Any]:
        """This video processor needs two frames, and its sizes are budgets for all together."""
        if not (clips and clips[0].is_video):
            return super().process(processor, text, clips)
        [clip], size = clips, processor.video_processor.size
        if len(clip.frames) == 1:
            clip = replace(clip, frames=clip.frames * 2, times=(0.0, 0.0))
        count = len(clip.frames)
        by_default = min(size["longest_edge"], count * self._frame_pixels(processor))
        budgets = {
            "min_pixels": self.min_pixels and count * self.min_pixels,
            "max_pixels": count * self.max_pixels if self.max_pixels else by_default,
        }
        return Adapter.process(self.model_copy(update=budgets), processor, text, [clip])

    def unbatch(
        self, arguments: Mapping[str, Any], encodings: Sequence[Encoding]
    ) -> Sequence[Mapping[str, Any]]:
        counts = [len(encoding.placeholders) for encoding in encodings]
        by_layer = [features.split(counts) for features in arguments.get(DEEPSTACK, ())]
        return [{DEEPSTACK: [parts[n] for parts in by_layer]} for n in range(len(counts))]

    def feed(self, feed: Feed, arguments: Mapping[str, Any], encoding: Encoding) -> Feed:
        """DeepStack adds more of the vision tower's features after each of the first layers."""
        additions = {}
        for layer, features in enumerate(arguments.get(DEEPSTACK, ())):
            additions[layer] = feed.embeddings.new_zeros(feed.embeddings.shape)
            additions[layer][encoding.placeholders] = features.to(feed.embeddings)
        return replace(feed, additions=additions)

    def box_units(self, encoding: Encoding) -> BoxUnits:
        return BoxUnits.up_to(1000, encoding.clips[0].size)
