"""What the rivals have in common."""

from __future__ import annotations

from collections.abc import Sequence

import flowbench
from flowbench import NotApplicable, Probe, Sample, UsageError


class Rival(Probe):
    """Changes the answer to every sample."""

    keep = "all"
    changes_answer = True

    def refuse_candidates(self, samples: Sequence[Sample]) -> None:
        if any(sample.candidates for sample in samples):
            raise UsageError(
                f"{self.name} changes how a reply is decoded. Use it with -T scoring=reply."
            )

    def refuse_draws(self, samples: Sequence[Sample]) -> None:
        if any(sample.decoding.temperature for sample in samples):
            raise UsageError(f"{self.name} is a beam search, and cannot draw at a temperature.")


def require_picture(trace: flowbench.Trace) -> None:
    if not len(trace.patches):
        raise NotApplicable("The sample has no picture.")
