from flowbench import Adapter, Encoding, Layout, View


class Mistral3(Adapter):
    """Mistral Small 3.1, whose vision tower is Pixtral's."""

    name = "mistral3"
    model_types = ("mistral3",)

    def locate(self, encoding: Encoding) -> Layout:
        """The picture is stretched, and its patches merged 2 by 2 and sent row by row."""
        side = encoding.config.vision_config.patch_size * encoding.config.spatial_merge_size
        sizes = encoding.inputs["image_sizes"].tolist()
        views = [
            [View.stretched(clip.size, height // side, width // side)]
            for clip, (height, width) in zip(encoding.clips, sizes, strict=True)
        ]
        return Layout.of(encoding.placeholders, views)
