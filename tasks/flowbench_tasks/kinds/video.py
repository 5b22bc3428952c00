"""Options of tasks that show a video."""

import random
from dataclasses import replace
from typing import Literal

from pydantic import Field

from flowbench import Clip, Sample, Task


class Frames(Task):
    """A task that may show a video's frames out of order."""

    frames: int = Field(8, ge=1, le=512)
    """The most frames of a video."""
    order: Literal["plain", "reversed", "shuffled", "swapped"] = "plain"
    """Their order. Shuffling, and the choice of two to swap, depend on the sample's id alone."""

    def reordered(self, sample: Sample, n_frames: int) -> Sample:
        """The sample with its video's frames, and their boxes, in the order asked for."""
        if self.order == "plain" or not sample.media[0].is_video:
            return sample
        [video] = sample.media

        def load() -> Clip:
            clip = video.load()
            order = self._order(len(clip.frames), sample.id)
            return replace(clip, frames=tuple(clip.frames[frame] for frame in order))

        order = self._order(n_frames, sample.id)
        return replace(
            sample,
            media=(replace(video, key=f"{video.key}{self.order}{sample.id}", load=load),),
            regions=tuple(
                replace(region, frame=order.index(region.frame)) for region in sample.regions
            ),
            group=sample.group or video.key,
        )

    def _order(self, count: int, seed: str) -> list[int]:
        order, generator = list(range(count)), random.Random(seed)
        if self.order == "reversed" or count < 2:
            return order[::-1]
        if self.order == "swapped":
            first, second = generator.sample(order, 2)
            order[first], order[second] = second, first
        while order == sorted(order):
            generator.shuffle(order)
        return order
