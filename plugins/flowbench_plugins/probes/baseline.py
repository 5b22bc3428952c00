from __future__ import annotations

import flowbench
from flowbench import Explanation, Finding, Probe


class Baseline(Probe):
    """No probe: the plain model's answers."""

    name = "baseline"
    keep = "all"

    def run(self, trace: flowbench.Trace) -> Finding:
        return Finding()

    def explain(self) -> Explanation:
        return Explanation("The model answered each question as it is, with no change.")
