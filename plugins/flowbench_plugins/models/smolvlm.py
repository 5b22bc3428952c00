import math
import re
from typing import Literal

from pydantic import PositiveInt

from flowbench import Adapter, Encoding, Layout, View


class SmolVLM(Adapter):
    """SmolVLM and Idefics3; SmolVLM2, with video."""

    name = "smolvlm"
    model_types = ("idefics3", "smolvlm")
    batches_pictures = True

    do_image_splitting: bool | None = None
    """Whether a picture is cut into tiles."""
    size: dict[Literal["longest_edge"], PositiveInt] | None = None
    """What a picture is scaled to before it is cut, such as {"longest_edge": 1024}."""

    def locate(self, encoding: Encoding) -> Layout:
        """Stretched tiles, one by one, then a thumbnail. A video's frames are thumbnails."""
        side = math.isqrt(encoding.processor.image_seq_len)
        prompt = encoding.processor.tokenizer.decode(encoding.ids)
        media = []
        for clip, tiles in zip(encoding.clips, prompt.split("<global-img>"), strict=False):
            frames = range(len(clip.frames))
            views = [View.stretched(clip.size, side, side, frames=(f, f)) for f in frames]
            if markers := re.findall(r"<row_(\d+)_col_(\d+)>", tiles):
                rows, columns = (int(count) * side for count in markers[-1])
                views.insert(0, View.stretched(clip.size, rows, columns, tile=side))
            media.append(views)
        return Layout.of(encoding.placeholders, media)
