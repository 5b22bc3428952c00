"""A video's frames out of order, under the same time stamps."""

import random
from dataclasses import replace
from typing import Literal, get_args

from flowbench.errors import UsageError
from flowbench.inputs.media import Clip, Media
from flowbench.inputs.options import unknown
from flowbench.inputs.sample import Sample

FrameOrder = Literal["plain", "reversed", "shuffled", "swapped"]
"""With "swapped", two neighbouring frames change places."""


def reordered(sample: Sample, order: FrameOrder, n_frames: int) -> Sample:
    """The sample with its video's frames, and their boxes, in another order.

    Shuffling, and the choice of two to swap, depend on the sample's id alone.
    """
    if order not in get_args(FrameOrder):
        raise UsageError(unknown("frame order", order, get_args(FrameOrder)))
    if order == "plain" or not any(media.is_video for media in sample.media):
        return sample
    shown = _permutation(order, n_frames, sample.id)
    return replace(
        sample,
        media=tuple(_reordered_video(video, order, sample.id) for video in sample.media),
        counterfactual=tuple(_reordered_video(v, order, sample.id) for v in sample.counterfactual),
        regions=tuple(replace(box, frame=shown.index(box.frame)) for box in sample.regions),
        group=sample.group or sample.media[0].key,
    )


def _reordered_video(video: Media, order: FrameOrder, seed: str) -> Media:
    def load() -> Clip:
        clip = video.load()
        shown = _permutation(order, len(clip.frames), seed)
        return replace(clip, frames=tuple(clip.frames[frame] for frame in shown))

    return replace(video, key=f"{video.key}{order}{seed}", load=load)


def _permutation(order: FrameOrder, count: int, seed: str) -> list[int]:
    """The frame that stands in each place. Of two or more, they never all stay where they are."""
    frames, generator = list(range(count)), random.Random(seed)
    if order == "reversed" or count < 2:
        return frames[::-1]
    if order == "swapped":
        first = generator.randrange(count - 1)
        frames[first], frames[first + 1] = first + 1, first
    while frames == sorted(frames):
        generator.shuffle(frames)
    return frames
