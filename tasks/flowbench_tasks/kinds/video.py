"""Options of tasks that show a video."""

from pydantic import Field

from flowbench import FrameOrder, Sample, Task, reordered


class Frames(Task):
    """A task that may show a video's frames out of order."""

    frames: int = Field(8, ge=1, le=512)
    """The most frames of a video."""
    order: FrameOrder = "plain"
    """Their order. Shuffling, and the two neighbours to swap, depend on the sample's id alone."""

    def reordered(self, sample: Sample, n_frames: int) -> Sample:
        """The sample with its video's frames, and their boxes, in the order asked for."""
        return reordered(sample, self.order, n_frames)
