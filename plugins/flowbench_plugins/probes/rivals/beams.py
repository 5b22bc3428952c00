from __future__ import annotations

from collections.abc import Sequence

from pydantic import Field

import flowbench
from flowbench import Explanation, Finding, Sample
from flowbench_plugins.probes.rivals.method import Rival


class Beams(Rival):
    """Beam search, beside the plain reply: the control for OPERA."""

    name = "beams"

    beams: int = Field(5, ge=2, le=64)
    """How many replies are kept at each step."""

    def check(self, samples: Sequence[Sample]) -> None:
        self.refuse_candidates(samples)
        self.refuse_draws(samples)

    def run(self, trace: flowbench.Trace) -> Finding:
        return Finding(answer=trace.decoded(num_beams=self.beams))

    def explain(self) -> Explanation:
        return Explanation(
            f"The model answered again by beam search, which keeps the {self.beams} likeliest "
            "replies at each step."
        )
