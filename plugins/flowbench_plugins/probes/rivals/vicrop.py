from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveInt

import flowbench
from flowbench import (
    Box,
    Explanation,
    Finding,
    Media,
    NotApplicable,
    Overlay,
    Piece,
    Record,
    Region,
    Run,
    Shading,
)
from flowbench_plugins.probes.options import check_below
from flowbench_plugins.probes.rivals.method import Rival

SCALES = (1, 1.2, 1.4, 1.6, 1.8, 2)


class ViCrop(Rival):
    """ViCrop (Zhang et al., 2025): crop where the question draws attention, and ask again."""

    name = "vicrop"

    layer: NonNegativeInt | None = None
    """The layer that is read. By default the authors' for LLaVA, 14 of 32, scaled to the model."""
    size: PositiveInt = 336
    """The side of the smallest crop, in pixels of the original."""
    generic: str = (
        "Write a general description of the image. "
        "Answer the question using a single word or phrase."
    )
    """The prompt whose attention the question's is divided by."""

    def check_model(self, model: flowbench.Model) -> None:
        check_below(model.depth, "layer", self.layer or 0)

    def run(self, trace: flowbench.Trace) -> Finding:
        if len(trace.clips) != 1 or trace.clips[0].is_video:
            raise NotApplicable("ViCrop takes one picture.")
        asked, generic = self._attention(trace), self._attention(trace.ask(prompt=self.generic))
        relative = asked / np.where(generic > 0, generic, np.inf)  # 0 beyond a sliding window

        patches, picture = trace.patches, trace.clips[0].frames[0]
        finest = patches.cell[:, 0] == np.bincount(patches.cell[:, 0]).argmax()
        rows, columns = patches.cell[finest, 1:].T
        heat = np.zeros((rows.max() + 1, columns.max() + 1))
        heat[rows, columns] = relative[finest]
        area = (*patches.box[finest, :2].min(axis=0), *patches.box[finest, 2:].max(axis=0))
        box = crop_box(heat, area, picture.size, self.size)

        before = trace.sample.before and (*trace.sample.before, "")
        both = trace.ask(
            media=(*trace.sample.media, Media.picture(picture.crop(box))), before=before
        )
        arrays = {
            "patches": patches.table(),
            "relative": relative,
            "crop": patches.overlapping([Region(box)]),
        }
        return Finding({"box": list(box)}, arrays, answer=both)

    def explain(self) -> Explanation:
        return Explanation(
            "The model answered again with a second picture: a crop of the place to which the "
            "question draws its attention.",
            paper="ViCrop (Zhang et al., ICLR 2025)",
            terms={
                "relative attention": "attention under the question, over that under a generic one"
            },
        )

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        arrays = run.arrays(record)
        shadings = [
            Shading("relative attention", arrays["relative"].tolist()),
            Shading("crop", chosen=np.flatnonzero(arrays["crop"]).tolist()),
        ]
        caption = "Where the question draws attention, and the patches in the crop around that."
        patches = arrays["patches"].tolist()
        return [Overlay(title="Crop", caption=caption, patches=patches, shadings=shadings)]

    def _attention(self, trace: flowbench.Trace) -> NDArray[Any]:
        """[patches]: the last row's attention in the chosen layer, or the nearest with patches."""
        model = trace.model
        wanted = model.depth * 14 / 32 if self.layer is None else self.layer
        nearest = np.abs(np.array(model.picture_layers) - wanted).argmin()
        return np.asarray(trace.attention(trace.group("last"), trace.group("patches"))[nearest, 0])


def crop_box(heat: NDArray[Any], area: Sequence[float], size: tuple[int, int], side: int) -> Box:
    """The square, at one of `SCALES`, whose best place stands out most from the places beside it.

    `heat` [rows, columns] covers `area` of a picture of `size`.
    """
    cell = np.subtract(area[2:], area[:2]) / heat.shape[::-1]
    candidates = []
    for scale in SCALES:
        span = np.clip((side * scale / cell).astype(int), 1, heat.shape[::-1])
        sums = sliding_window_view(heat, (span[1], span[0])).sum(axis=(2, 3))
        if sums.size == 1:
            break
        y, x = divmod(int(sums.argmax()), sums.shape[1])
        beside = np.pad(sums, 1, constant_values=np.nan)[
            [y, y + 2, y + 1, y + 1], [x + 1, x + 1, x, x + 2]
        ]
        centre = (area[:2] + cell * ((x, y) + span / 2)).astype(int)
        candidates.append(
            ((sums[y, x] - np.nanmean(beside)) / span.prod(), centre, side * scale // 2)
        )
    if not candidates:
        return 0, 0, *size
    _, centre, half = max(candidates, key=lambda candidate: candidate[0])
    centre = np.minimum(np.maximum(centre, half), np.subtract(size, half))
    x1, y1, x2, y2 = np.clip([*(centre - half), *(centre + half)], 0, [*size, *size]).tolist()
    return x1, y1, x2, y2
