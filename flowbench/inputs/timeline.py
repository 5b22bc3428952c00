"""When a video's frames are shown, read from its packets without decoding them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from flowbench.errors import SampleError

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video import VideoStream

SLACK_SECONDS = 0.25
"""A whole file may end this much, and two frames, before the length that its header states."""


@dataclass(frozen=True)
class Timeline:
    """Timestamps are in ticks of the stream's time base."""

    timestamps: NDArray[np.int64]
    """[frames], rising. Where the file has none, the frames' numbers."""
    keyframes: NDArray[np.int64]
    """The timestamps at which decoding can start. Empty if frames can only be found by counting."""

    @classmethod
    def read(cls, container: InputContainer, stream: VideoStream) -> Self:
        """Go through the whole file, and refuse it if it is cut off."""
        shown: list[Any] = []
        keyframes: list[Any] = []
        n_packets, end, ends_in_a_packet = 0, 0.0, False
        for packet in container.demux():
            if packet.pts is not None:  # of any stream, since the sound may outlast the pictures
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index != stream.index or not packet.size:
                continue
            n_packets, ends_in_a_packet = n_packets + 1, packet.is_corrupt
            if packet.is_keyframe:
                keyframes.append(packet.pts)
            # A trimmed file keeps packets that it hides, or that nothing can decode.
            if keyframes and not packet.is_discard:
                shown.append(packet.pts)
        if not shown or (stream.frames and ends_in_a_packet):
            raise SampleError(f"{container.name} is cut off.")
        # An MPEG program stream stamps only some frames, and FFmpeg guesses the others' times.
        if None in shown or None in keyframes or container.format.name == "mpeg":
            return cls(np.arange(len(shown)), np.array([], dtype=np.int64))

        timestamps = np.unique([timestamp for timestamp in shown if timestamp >= keyframes[0]])
        if not 0 < stream.frames <= n_packets:
            _check_length(container, stream, timestamps, end)
        # AVI stamps packets in the order of decoding, which says little if frames are reordered.
        misleading = container.format.name == "avi" and stream.codec_context.has_b_frames
        return cls(timestamps, np.array([] if misleading else sorted(keyframes), dtype=np.int64))

    def spread(self, count: int) -> list[int]:
        """The indices of the frames nearest to `count` even steps in time, each of them once."""
        total, steps = len(self.timestamps), np.diff(self.timestamps)
        # At a steady rate only rounding makes the steps differ, and it must not decide a tie.
        if count >= total or np.ptp(steps) <= (1 if steps.min() > 1 else 0):
            places = np.linspace(0, total - 1, count)
        else:
            moments = np.linspace(self.timestamps[0], self.timestamps[-1], count)
            places = np.interp(moments, self.timestamps, np.arange(total))
        return sorted(set(places.round().astype(int).tolist()))


def _check_length(
    container: InputContainer, stream: VideoStream, timestamps: NDArray[np.int64], end: float
) -> None:
    """Refuse a file whose packets `end`, in seconds, well before its header says."""
    tick = float(stream.time_base or 0)
    # FFmpeg shortens a cut-off AVI's duration, but keeps its count of frames, one to a tick.
    stated = max((container.duration or 0) / 1e6, stream.frames * tick)
    longest_step = int(np.diff(timestamps).max(initial=0)) * tick
    if end + 2 * longest_step + SLACK_SECONDS < stated:
        raise SampleError(f"{container.name} is cut off: it has {end:.1f} s of {stated:.1f} s.")
