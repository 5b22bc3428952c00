"""Prompts as the processor encodes them. Those on one picture share a scene. No model runs here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from flowbench.errors import NotApplicable
from flowbench.inputs.geometry import Layout
from flowbench.inputs.media import Clip
from flowbench.inputs.sample import BoxUnits, Region, Sample
from flowbench.model.adapter import Encoding
from flowbench.model.prompts import Prompter

PixelChange = Callable[[NDArray[np.float32]], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Scene:
    """What the questions on one picture share: the prompt up to the end of the media."""

    clips: Sequence[Clip]
    text: str
    """The whole prompt that it was made from. `ids` and `encoding` are that prompt's too."""
    ids: list[int]
    encoding: Encoding
    length: int
    """The number of tokens that are shared."""
    layout: Layout
    first_reader: int
    """The row after the first picture or, under cross-attention, its placeholder."""
    box_units: BoxUnits | None

    @property
    def nbytes(self) -> int:
        """The size of its decoded frames, at Pillow's four bytes a pixel, and of its tensors."""
        frames = sum(4 * frame.width * frame.height for clip in self.clips for frame in clip.frames)
        return frames + sum(getattr(value, "nbytes", 0) for value in self.encoding.inputs.values())

    def patches_on(self, regions: Sequence[Region], rings: int) -> NDArray[np.bool_]:
        """[patches]: those that show one of the regions, and so many rings around them."""
        if not regions:
            raise NotApplicable("The sample has no box.")
        patches = self.layout.patches
        showing = patches.overlapping(map(self._within_picture, regions))
        if not showing.any():
            raise NotApplicable("No patch shows the box: it is empty, outside or cropped away.")
        return patches.grown(showing, rings)

    def _within_picture(self, region: Region) -> Region:
        (x1, y1, x2, y2), (width, height) = region.box, self.clips[region.media].size
        return replace(region, box=(max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)))


class Prompt(NamedTuple):
    """A sample, ready for the model."""

    sample: Sample
    scene: Scene
    text: str
    ids: list[int]

    def with_pixels(self, change: PixelChange) -> "Prompt":
        """On a scene of its own, in which the processor's pixel values are changed."""
        encoding = self.scene.encoding
        inputs = {
            key: torch.from_numpy(change(value.float().numpy().copy())).float()
            if "pixel_values" in key
            else value
            for key, value in encoding.inputs.items()
        }
        return self._replace(scene=replace(self.scene, encoding=replace(encoding, inputs=inputs)))


def encode_prompt(prompter: Prompter, sample: Sample, scene: Scene | None = None) -> Prompt:
    """`scene` is that of an earlier sample with the same `scene_key`. It is reused if it fits."""
    clips = scene.clips if scene else prompter.load(sample)
    text = prompter.text(sample, clips)
    if scene and clips:
        tail = prompter.retokenize_tail(scene.ids[scene.length - 1 :], scene.text, text)
        if tail is not None:
            prompter.check_length(scene.length - 1 + len(tail))
            return Prompt(sample, scene, text, scene.ids[: scene.length - 1] + tail)
    encoding = prompter.encode(text, clips)
    ids = encoding.ids.tolist()
    if scene is None or scene.ids[: scene.length] != ids[: scene.length]:
        layout, placeholders = prompter.locate(encoding, clips), encoding.placeholders
        scene = Scene(
            clips,
            text,
            ids,
            encoding,
            length=int(placeholders[-1]) + 1 if clips else 1,
            layout=layout,
            first_reader=layout.spans[0].stop
            if layout.spans
            else int(min(placeholders, default=0)),
            box_units=prompter.box_units(encoding, clips),
        )
    return Prompt(sample, scene, text, ids)
