from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field, PositiveInt

import flowbench
from flowbench import Capability, Drop, Explanation, Finding, Overlay, Piece, Record, Run, Shading
from flowbench_plugins.probes.options import check_below
from flowbench_plugins.probes.rivals.method import Rival, require_picture


class FastV(Rival):
    """FastV (Chen et al., 2024): after a few layers, drop the patches that get least attention."""

    name = "fastv"
    needs = (Capability.PATCH_STATES, Capability.FREE_ORDER)

    layer: PositiveInt = 2
    """The first layer without them. They are ranked in the one before."""
    ratio: float = Field(0.5, ge=0, le=1)
    """The share of the patches that is dropped."""

    def check_model(self, model: flowbench.Model) -> None:
        check_below(model.depth, "layer", self.layer)

    def run(self, trace: flowbench.Trace) -> Finding:
        require_picture(trace)
        attention = trace.attention("last", "patches")[self.layer - 1, 0]
        count = math.floor(round(self.ratio * len(attention), 6))  # 0.29 * 100 falls short of 29
        dropped = np.sort(np.argsort(attention, kind="stable")[:count])
        pruned = trace.edited(Drop(trace.patch_group(dropped), self.layer))
        arrays = {"patches": trace.patches.table(), "attention": attention, "dropped": dropped}
        return Finding({"n_dropped": count}, arrays, answer=pruned if count else trace)

    def explain(self) -> Explanation:
        return Explanation(
            f"The model answered again without the {self.ratio:.0%} of the patches that get the "
            f"least attention, from layer {self.layer} on.",
            paper="FastV (Chen et al., ECCV 2024)",
        )

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        arrays = run.arrays(record)
        shadings = [
            Shading("dropped", chosen=arrays["dropped"].tolist(), hide=True),
            Shading(f"attention in layer {self.layer - 1}", arrays["attention"].tolist()),
        ]
        caption = "The patches that were dropped, and the attention that they were ranked by."
        patches = arrays["patches"].tolist()
        return [Overlay(title="Patches", caption=caption, patches=patches, shadings=shadings)]
