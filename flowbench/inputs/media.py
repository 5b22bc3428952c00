"""Pictures and videos, named cheaply and decoded only when a model needs them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from PIL import Image

from flowbench.inputs.clip import Clip
from flowbench.inputs.pictures import decode_picture, upright_rgb
from flowbench.inputs.videos import decode_video, outline_video

__all__ = ["Clip", "Media"]

FEW_FRAMES = 16
"""A video of up to this many frames is quick enough to decode that it needs no outline."""


@dataclass(frozen=True)
class Media:
    """A picture or a video. Samples whose media have equal keys share the model's work on them."""

    key: str
    load: Callable[[], Clip] = field(compare=False, repr=False)
    """Decodes it. Several threads may call this at once."""
    is_video: bool = False
    file: Path | None = field(default=None, compare=False)
    """What it is read from, so that a resumed run notices a change."""
    outline: Callable[[], Clip] | None = field(default=None, compare=False, repr=False)
    """For a long video, quickly gives a stand-in clip with the same number and size of frames."""

    @classmethod
    def picture(cls, source: Path | str | bytes | Image.Image) -> Self:
        """A picture from a file, a file's bytes, or memory."""
        if isinstance(source, Image.Image):
            image = upright_rgb(source)
            key = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
            return cls(key, partial(Clip, (image,)))
        if isinstance(source, bytes):
            return cls(hashlib.sha256(source).hexdigest(), lambda: Clip((decode_picture(source),)))
        file = Path(source).absolute()
        return cls(str(file), lambda: Clip((decode_picture(file),)), file=file)

    @classmethod
    def video(cls, source: Path | str, frames: int | Sequence[int] = 8) -> Self:
        """A video: so many frames at even steps in time, or those of these indices, in that order.

        Times rise whatever the order, so that they do not give it away.
        """
        file = Path(source).absolute()
        wanted = frames if isinstance(frames, int) else tuple(frames)
        count = wanted if isinstance(wanted, int) else len(wanted)
        outline = partial(outline_video, file, wanted) if count > FEW_FRAMES else None
        return cls(f"{file}#{wanted}", partial(decode_video, file, wanted), True, file, outline)
