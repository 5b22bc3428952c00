"""From a video file to some of its frames: upright, with square pixels, and shrunk if many."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from flowbench.errors import SampleError
from flowbench.inputs.clip import Clip
from flowbench.inputs.timeline import Timeline

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video import VideoFrame, VideoStream

MAX_FRAMES = 512
MAX_CLIP_PIXELS = 2**27
"""A clip's frames are shrunk to have no more pixels than this in all: 64 frames of 1080p."""

Wanted = int | Sequence[int]
"""A number of frames to spread over the video's time, or the indices of the frames."""


def decode_video(file: Path, wanted: Wanted) -> Clip:
    """The frames in the order asked for. Several threads may call this at once."""
    indices, timeline = _choose_frames(file, wanted)
    with _opened(file) as (container, stream):
        stream.thread_type = "AUTO"
        if timeline is not None and len(timeline.keyframes):
            decoded = _frames_by_seeking(container, stream, timeline, indices)
        else:
            decoded = _frames_by_counting(container, stream, set(indices))
        images, times, shape = {}, {}, None
        for index, frame in decoded:
            shape = shape or _Shape.of(stream, frame, len(indices))
            images[index] = shape.render(frame)
            times[index] = frame.time or index / float(stream.average_rate or 25)
    if shape is None or len(images) < len(set(indices)):
        missing = min(set(indices) - set(images))
        raise SampleError(f"{file} ends before frame {missing + 1}, which the sample needs.")
    rising = sorted(times[index] for index in indices)
    return Clip(tuple(images[index] for index in indices), tuple(rising), shape.upright_size)


def outline_video(file: Path, wanted: Wanted) -> Clip:
    """A clip of the length and size that `decode_video` gives, with only one frame decoded."""
    count = len(_choose_frames(file, wanted)[0])
    with _opened(file) as (container, stream):
        for frame in container.decode(stream):
            shape = _Shape.of(stream, frame, count)
            seconds = tuple(map(float, range(count)))
            return Clip((shape.render(frame),) * count, seconds, shape.upright_size)
    raise SampleError(f"{file} has no pictures.")


def _choose_frames(file: Path, wanted: Wanted) -> tuple[Sequence[int], Timeline | None]:
    """The frames' indices, and the timeline if they were chosen by time."""
    count = wanted if isinstance(wanted, int) else len(wanted)
    if not 0 < count <= MAX_FRAMES:
        raise SampleError(
            f"{count} frames of {file} were asked for. The limits are 1 to {MAX_FRAMES}."
        )
    if not isinstance(wanted, int):
        if min(wanted) < 0:
            raise SampleError(f"Frame {min(wanted)} of {file} was asked for. The first is 0.")
        return wanted, None
    with _opened(file) as (container, stream):
        timeline = Timeline.read(container, stream)
    return timeline.spread(wanted), timeline


@contextmanager
def _opened(file: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    import av

    if not file.is_file():
        raise SampleError(f"There is no video at {file}.")
    try:
        with av.open(file, metadata_errors="replace") as container:
            cover_art = av.stream.Disposition.attached_pic
            streams = [s for s in container.streams.video if not s.disposition & cover_art]
            if not streams:
                raise SampleError(f"{file} has no pictures. Is it a sound file?")
            yield container, streams[0]
    except av.FFmpegError as error:
        raise SampleError(f"{file} is cut off, or is not a video: {error}") from None


def _frames_by_counting(
    container: InputContainer, stream: VideoStream, indices: set[int]
) -> Iterator[tuple[int, VideoFrame]]:
    """Decode from the start, so that an index means what it does to a tool that dumps frames."""
    last = max(indices)
    for index, frame in enumerate(container.decode(stream)):
        if index in indices:
            yield index, frame
        if index == last:
            return


def _frames_by_seeking(
    container: InputContainer, stream: VideoStream, timeline: Timeline, indices: Sequence[int]
) -> Iterator[tuple[int, VideoFrame]]:
    """Decode only from the keyframe before each frame. `indices` rise."""
    wanted = {int(timeline.timestamps[index]) for index in indices}

    def decode_from(keyframe: int) -> Iterator[VideoFrame]:
        # Some containers land after the time asked for, so aim one keyframe early and read on.
        if keyframe > 1:
            container.seek(int(timeline.keyframes[keyframe - 1]), stream=stream)
        stream.codec_context.flush_buffers()
        start = timeline.keyframes[keyframe]
        for packet in dropwhile(lambda packet: packet.pts != start, container.demux(stream)):
            # A frame that is not wanted is decoded only if others are predicted from it.
            stream.codec_context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            yield from stream.decode(packet)

    frames, reached = decode_from(0), timeline.keyframes[0]
    for index in indices:
        timestamp = timeline.timestamps[index]
        keyframe = int(timeline.keyframes.searchsorted(timestamp, side="right")) - 1
        if keyframe > 1 and timeline.keyframes[keyframe] > reached:
            frames = decode_from(keyframe)
        frame = next((f for f in frames if f.pts is not None and f.pts >= timestamp), None)
        if frame is None:
            return
        yield index, frame
        reached = frame.pts


@dataclass(frozen=True)
class _Shape:
    """How a clip's frames become pictures. Both sizes are before the rotation."""

    shown_size: tuple[int, int]
    kept_size: tuple[int, int]
    degrees: int

    @classmethod
    def of(cls, stream: VideoStream, frame: VideoFrame, n_frames: int) -> _Shape:
        # Encoders note a pixel aspect such as 1280:1281 when they round a size. It is no stretch.
        aspect = float(stream.sample_aspect_ratio or 1)
        width = frame.width if abs(aspect - 1) < 0.01 else max(1, round(frame.width * aspect))
        scale = min(1.0, math.sqrt(MAX_CLIP_PIXELS / (n_frames * width * frame.height)))
        kept_size = max(1, int(width * scale)), max(1, int(frame.height * scale))
        return cls((width, frame.height), kept_size, 90 * round(frame.rotation / 90))

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.shown_size[::-1] if self.degrees % 180 else self.shown_size

    def render(self, frame: VideoFrame) -> Image.Image:
        pixels = frame.reformat(*self.kept_size, format="rgb24").to_ndarray()
        return Image.fromarray(pixels).rotate(self.degrees, expand=True)
