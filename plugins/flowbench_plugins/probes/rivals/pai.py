from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt

import flowbench
from flowbench import Explanation, Finding, Reweigh, Sample
from flowbench_plugins.probes.options import check_below
from flowbench_plugins.probes.rivals.method import Rival, require_picture

CUTOFF = 0.1
"""A token must have this share of the top token's probability."""


class Pai(Rival):
    """PAI (Liu et al., 2024): attend more to the picture, and decode away from the text alone."""

    name = "pai"

    alpha: NonNegativeFloat = 0.5
    """A patch's score s becomes s + alpha * |s|. 0 leaves attention as it is."""
    gamma: float = Field(1.1, ge=1)
    """The weight of the contrast with the model that has no picture. 1 is none."""
    from_layer: NonNegativeInt = 2
    """The first layer that is changed."""

    def check(self, samples: Sequence[Sample]) -> None:
        if self.gamma > 1:
            self.refuse_candidates(samples)

    def check_model(self, model: flowbench.Model) -> None:
        check_below(model.depth, "layer", self.from_layer)

    def run(self, trace: flowbench.Trace) -> Finding:
        require_picture(trace)
        answering = trace.rows([len(trace) - 1], answer=True, last=True)
        louder = Reweigh("patches", answering, self._amplify, f"{self.from_layer}..-1")
        amplified = trace.edited(louder) if self.alpha else trace
        if self.gamma == 1:
            return Finding(answer=amplified)
        return Finding(answer=amplified.contrast(trace.blind(), self.gamma - 1, CUTOFF))

    def explain(self) -> Explanation:
        contrast = ", favouring tokens that are likelier with it than without" * (self.gamma > 1)
        return Explanation(
            f"The model answered again with more attention on the picture{contrast}.",
            paper="PAI (Liu et al., ECCV 2024)",
        )

    def _amplify(self, scores: Any) -> Any:
        return scores + self.alpha * scores.abs()
