"""A decoded picture or video."""

from dataclasses import dataclass
from typing import Any

from PIL import Image


@dataclass(frozen=True)
class Clip:
    """Decoded media: RGB frames of one size, upright. A picture is one frame with no time."""

    frames: tuple[Image.Image, ...]
    times: tuple[float, ...] | None = None
    """In seconds, rising."""
    original_size: tuple[int, int] | None = None
    """The frames' size before they were shrunk. By default, the size that they have."""

    @property
    def is_video(self) -> bool:
        return self.times is not None

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the upright original, in whose pixels all boxes are."""
        return self.original_size or self.frames[0].size

    @property
    def scale(self) -> tuple[float, float]:
        """How many of the original's pixels one pixel of a frame is, across and down."""
        return self.size[0] / self.frames[0].width, self.size[1] / self.frames[0].height

    def metadata(self) -> dict[str, Any]:
        """The times as transformers' video processors take them: frames of a 1,000 fps video."""
        times = self.times or (0.0,)
        ticks = [round(1000 * (time - times[0])) for time in times]
        length = round(ticks[-1] * len(ticks) / (len(ticks) - 1)) if ticks[-1] else 1000
        return {
            "fps": 1000,
            "frames_indices": ticks,
            "total_num_frames": length,
            "duration": length / 1000,
        }
