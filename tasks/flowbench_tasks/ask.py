"""The task behind `flowbench ask`."""

import mimetypes
from pathlib import Path

from pydantic import Field

from flowbench import Box, Media, Region, Sample, Task


class Ask(Task):
    """One question on one picture or video."""

    name = "ask"
    is_benchmark = False

    file: Path
    question: str
    answer: str | None = None
    box: Box | None = None
    object: str | None = None
    frames: int = Field(8, ge=1, le=512)
    max_new_tokens: int = Field(64, ge=1)

    def samples(self, data: Path | None) -> list[Sample]:
        is_video = (mimetypes.guess_type(self.file)[0] or "").startswith("video/")
        media = Media.video(self.file, self.frames) if is_video else Media.picture(self.file)
        # A bad file is refused here, before the model loads.
        frames = range(len((media.outline or media.load)().frames))
        name = self.object or self.answer
        sample = Sample(
            "1",
            (media,),
            self.prompt(question=self.question),
            references=(self.answer,) if self.answer else (),
            regions=tuple(Region(self.box, frame=frame) for frame in frames if self.box),
            names=(name,) if name else (),
        )
        return [sample]
