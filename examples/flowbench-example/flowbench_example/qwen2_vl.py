from flowbench import Adapter, Encoding, Layout, View


class Qwen2VL(Adapter):
    """Qwen2-VL."""

    name = "qwen2_vl"
    model_types = ("qwen2_vl",)

    video_as_pictures: bool = True
    """This adapter knows pictures only."""

    def locate(self, encoding: Encoding) -> Layout:
        """The picture is stretched, and its patches merged 2 by 2 and sent row by row."""
        grids = encoding.inputs["image_grid_thw"].tolist()
        views = [
            [View.stretched(clip.size, rows // 2, columns // 2)]
            for clip, (_, rows, columns) in zip(encoding.clips, grids, strict=True)
        ]
        return Layout.of(encoding.placeholders, views)
