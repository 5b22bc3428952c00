from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import flowbench
from flowbench import (
    Capability,
    Explanation,
    Finding,
    NotApplicable,
    Overlay,
    Patches,
    Piece,
    Record,
    Run,
    Shading,
)
from flowbench_plugins.probes.rivals.method import Rival, require_picture

log = logging.getLogger("flowbench")


class Cca(Rival):
    """Concentric causal attention (Xing et al., 2024): patches go in rings, from the edge in."""

    name = "cca"
    needs = (Capability.PATCH_STATES, Capability.FREE_ORDER)

    trained: bool = False
    """Whether the weights were trained with it, as cca-llava's. On others it is only a control."""

    @property
    def label(self) -> str:
        return self.name if self.trained else f"{self.name} (untrained control)"

    def check_model(self, model: flowbench.Model) -> None:
        if not self.trained:
            log.warning(
                "cca is only a control on weights that were not trained with it. If these were, "
                "give the option trained=true."
            )

    def run(self, trace: flowbench.Trace) -> Finding:
        require_picture(trace)
        ranks = rings(trace.patches)
        arrays = {"patches": trace.patches.table(), "rings": ranks}
        return Finding(arrays=arrays, answer=trace.with_ranks(ranks))

    def explain(self) -> Explanation:
        control = "" if self.trained else "; it was not trained so, and this is only a control"
        return Explanation(
            "The model answered again with its patches ordered in rings, from the picture's edge "
            f"inwards{control}.",
            paper="Concentric Causal Attention (Xing et al., NeurIPS 2024)",
        )

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        arrays = run.arrays(record)
        shadings = [Shading("ring", arrays["rings"].tolist())]
        caption = "Each patch's ring, from 0 at the edge. It sees its own and those outside it."
        patches = arrays["patches"].tolist()
        return [Overlay(title="Rings", caption=caption, patches=patches, shadings=shadings)]


def rings(patches: Patches) -> NDArray[Any]:
    """[patches]: the distance from the edge of its picture, or of a tile that stands apart."""
    distances = []
    for run in np.split(patches.cell, np.flatnonzero(np.diff(patches.position) > 1) + 1):
        grids, cells = run[:, 0], run[:, 1:]
        first, final = cells.min(axis=0), cells.max(axis=0)
        if np.ptp(grids) or (first == final).any() or len(cells) != (final - first + 1).prod():
            raise NotApplicable("CCA needs each grid of patches in one piece, and by itself.")
        distances.append(np.minimum(cells - first, final - cells).min(axis=1))
    return np.concatenate(distances)
