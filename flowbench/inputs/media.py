"""Pictures and videos, named cheaply and decoded only when a model needs them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from PIL import Image

from flowbench.inputs.frames import decode_picture, decode_video, upright_rgb


@dataclass(frozen=True)
class Clip:
    """Decoded media: RGB frames of one size, upright. A picture is one frame with no time."""

    frames: tuple[Image.Image, ...]
    times: tuple[float, ...] | None = None
    """In seconds, rising."""

    @property
    def is_video(self) -> bool:
        return self.times is not None

    @property
    def size(self) -> tuple[int, int]:
        return self.frames[0].size

    def metadata(self) -> dict[str, Any]:
        """For transformers' video processors: a clock in milliseconds from the first frame."""
        times = self.times or (0.0,)
        ticks = [round(1000 * (time - times[0])) for time in times]
        length = round(ticks[-1] * len(ticks) / (len(ticks) - 1)) if ticks[-1] else 1000
        return {
            "fps": 1000,
            "frames_indices": ticks,
            "total_num_frames": length,
            "duration": length / 1000,
        }


@dataclass(frozen=True)
class Media:
    """A picture or a video. Samples whose media have equal keys share the model's work on them."""

    key: str
    load: Callable[[], Clip] = field(compare=False, repr=False)
    is_video: bool = False
    file: Path | None = field(default=None, compare=False)
    """What it is read from, so that a resumed run notices a change."""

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
        """A video: so many evenly spread frames, or those of these indices, in the order given.

        Times rise whatever the order, so that they do not give it away.
        """
        file = Path(source).absolute()
        wanted = frames if isinstance(frames, int) else tuple(frames)
        return cls(f"{file}#{wanted}", lambda: Clip(*decode_video(file, wanted)), True, file)
