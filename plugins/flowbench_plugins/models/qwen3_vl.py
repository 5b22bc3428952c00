from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from flowbench import BoxUnits, Encoding, Feed
from flowbench_plugins.models.qwen2_5_vl import Qwen25VL


class Qwen3VL(Qwen25VL):
    """Qwen3-VL."""

    name = "qwen3_vl"
    model_types = ("qwen3_vl",)

    def unbatch(
        self, arguments: Mapping[str, Any], encodings: Sequence[Encoding]
    ) -> Sequence[Mapping[str, Any]]:
        counts = [len(encoding.placeholders) for encoding in encodings]
        by_layer = (features.split(counts) for features in arguments["deepstack_visual_embeds"])
        return [{"deepstack_visual_embeds": own} for own in zip(*by_layer, strict=True)]

    def feed(self, feed: Feed, arguments: Mapping[str, Any], encoding: Encoding) -> Feed:
        """DeepStack adds more of the vision tower's features after each of the first layers."""
        additions = {}
        for layer, features in enumerate(arguments["deepstack_visual_embeds"]):
            additions[layer] = feed.embeddings.new_zeros(feed.embeddings.shape)
            additions[layer][encoding.placeholders] = features.to(feed.embeddings)
        return replace(feed, additions=additions)

    def box_units(self, encoding: Encoding) -> BoxUnits:
        return BoxUnits.up_to(1000, encoding.clips[0].size)
