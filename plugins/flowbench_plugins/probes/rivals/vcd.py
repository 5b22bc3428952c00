from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

import flowbench
from flowbench import Explanation, Finding, Sample, UsageError
from flowbench_plugins.probes.rivals.method import Rival, require_picture

Floats = NDArray[np.float32]


class Vcd(Rival):
    """Visual contrastive decoding (Leng et al., 2024): decode away from a noised picture."""

    name = "vcd"

    a: float = Field(1.0, ge=0)
    """The weight of the contrast. 0 is the plain model."""
    b: float = Field(0.1, gt=0, le=1)
    """A token must have at least this share of the top token's clean probability."""
    step: int = Field(500, ge=0, le=999)
    """The noise, as a step of forward diffusion out of 1000. The paper uses 999 on POPE."""
    sample: bool = False
    """Draw each token at a temperature of 1, as the authors' code does."""

    def check(self, samples: Sequence[Sample]) -> None:
        self.refuse_candidates(samples)
        if self.sample and any(sample.decoding.num_beams > 1 for sample in samples):
            raise UsageError("vcd cannot draw its tokens in a beam search.")

    def run(self, trace: flowbench.Trace) -> Finding:
        require_picture(trace)
        noised = trace.with_pixels(lambda pixels: diffuse(pixels, self.step, trace.random()))
        if self.sample and not trace.sample.decoding.temperature:
            trace = trace.decoded(temperature=1.0)
        return Finding(answer=trace.contrast(noised, strength=self.a, cutoff=self.b))

    def explain(self) -> Explanation:
        return Explanation(
            "The model answered again, favouring tokens that are likelier with the picture than "
            "with a noised copy of it.",
            paper="Visual Contrastive Decoding (Leng et al., CVPR 2024)",
        )


def diffuse(pixels: Floats, step: int, random: np.random.Generator) -> NDArray[Any]:
    """Add the noise of so many steps. The authors' schedule is a sigmoid from 1e-5 to 5e-3."""
    betas = 1e-5 + (5e-3 - 1e-5) / (1 + np.exp(-np.linspace(-6, 6, 1000)))
    signal = float(np.prod(1 - betas[: step + 1]))
    noise = random.standard_normal(pixels.shape, dtype=np.float32)
    return np.asarray(signal**0.5 * pixels + (1 - signal) ** 0.5 * noise)
