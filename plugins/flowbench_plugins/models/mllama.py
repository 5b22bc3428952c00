from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from flowbench import Adapter, Capability, CrossFeed, Encoding, Feed, Layout, View, strip


class Mllama(Adapter):
    """Llama 3.2 Vision, which reads the picture through cross-attention."""

    name = "mllama"
    model_types = ("mllama",)
    batches_pictures = True
    lacks: ClassVar[Mapping[Capability, str]] = {
        Capability.PATCH_STATES: (
            "its patches are keys of the cross-attention layers, with no hidden states"
        )
    }

    def cross_layers(self, config: Any) -> Sequence[int]:
        return list(config.text_config.cross_attention_layers)

    def locate(self, encoding: Encoding) -> Layout:
        """Padded right and bottom; tile by tile, a class token first; then the unused tiles."""
        from transformers.models.mllama import image_processing_mllama as stock

        vision = encoding.config.vision_config
        tile, most = vision.image_size, vision.max_num_tiles
        side = tile // vision.patch_size
        media = []
        for clip in encoding.clips:
            width, height = clip.size
            canvas = stock.get_optimal_tiled_canvas(height, width, most, tile)
            fitted = stock.get_image_size_fit_to_canvas(height, width, *canvas, tile)
            ys, xs = (
                strip(room // tile * side, room * length / scaled)
                for room, scaled, length in zip(canvas, fitted, (height, width), strict=True)
            )
            unused = (most - canvas[0] * canvas[1] // tile**2) * (side**2 + 1)
            media.append([View(xs, ys, tile=side, before_tile=1, after=unused)])
        keys = np.arange(len(media) * most * (side**2 + 1))
        return replace(Layout.of(keys, media), spans=())

    def unbatch(
        self, arguments: Mapping[str, Any], encodings: Sequence[Encoding]
    ) -> Sequence[Mapping[str, Any]]:
        keys = "cross_attention_states", "cross_attention_mask", "full_text_row_masked_out_mask"
        by_prompt = zip(*(arguments[key].chunk(len(encodings)) for key in keys), strict=True)
        return [dict(zip(keys, values, strict=True)) for values in by_prompt]

    def feed(self, feed: Feed, arguments: Mapping[str, Any], encoding: Encoding) -> Feed:
        """Rows before the first placeholder see every key, and their gate shuts the layer's MLP."""
        cross = CrossFeed(
            states=arguments["cross_attention_states"].flatten(0, -2).to(feed.embeddings),
            visible=arguments["cross_attention_mask"][0, 0].to(feed.embeddings) == 0,
            gate=arguments["full_text_row_masked_out_mask"][0, 0, :, 0].to(feed.embeddings),
            arguments=lambda states, gates: {
                "cross_attention_states": states,
                "cross_attention_mask": None,
                "full_text_row_masked_out_mask": gates[:, None, :, None],
            },
        )
        return replace(feed, cross=cross)
