"""Pictures and videos, named cheaply and decoded only when a model needs them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from PIL import Image


@dataclass(frozen=True)
class Clip:
    """Decoded media: RGB frames of one size, upright. A picture is one frame with no time."""

    frames: tuple[Image.Image, ...]
    times: tuple[float, ...] | None = None
    """Seconds from the start of the video."""
    fps: float | None = None

    @property
    def is_video(self) -> bool:
        return self.times is not None

    @property
    def size(self) -> tuple[int, int]:
        return self.frames[0].size


@dataclass(frozen=True)
class Media:
    """A picture or a video. Samples whose media have equal keys share the model's work on them."""

    key: str
    load: Callable[[], Clip] = field(compare=False, repr=False)
    is_video: bool = False
    files: tuple[Path, ...] = field(default=(), compare=False)
    """What it is read from, so that a resumed run notices a change."""

    @classmethod
    def picture(cls, source: Path | str | bytes | Image.Image) -> Self:
        """A picture from a file, a file's bytes, or memory."""
        import hashlib

        if isinstance(source, Image.Image):
            return cls(hashlib.sha1(source.tobytes()).hexdigest(), partial(Clip, (source,)))
        path = Path(str(source))
        return cls(str(path), lambda: Clip((Image.open(path).convert("RGB"),)), files=(path,))
