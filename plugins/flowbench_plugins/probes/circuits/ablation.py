from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

import flowbench
from flowbench import (
    Explanation,
    Finding,
    Overview,
    Piece,
    Probe,
    Record,
    Run,
    Sample,
    Table,
)
from flowbench_plugins.probes.circuits import setup, views
from flowbench_plugins.probes.options import Several
from flowbench_plugins.probes.terms import CIRCUITPROBE, group_terms

MATCHED = "random (object's count)"


class Ablation(Probe):
    """Replace the object's patches, and others for comparison, by the mean patch (CircuitProbe)."""

    name = "ablation"

    counts: Several[PositiveInt] = Field([100, 350, 500, 900])
    """Numbers of random patches to replace."""
    reference: PositiveInt = 16
    """How many of the task's pictures or videos, drawn by the seed, make the mean patch."""

    _mean: NDArray[np.float32]

    def check(self, samples: Sequence[Sample]) -> None:
        setup.require_boxes(self.name, samples)

    def prepare(self, model: flowbench.Model, samples: Sequence[Sample], seed: int) -> None:
        self._mean = setup.mean_patch(model, samples, seed, self.reference)

    def run(self, trace: flowbench.Trace) -> Finding:
        chosen, left_out = self._choose(trace)
        answer = setup.right_answer(trace)
        replies, divergence = {}, {}
        for name, patches in chosen.items():
            ablated = trace.replace_patches(patches, self._mean)
            replies[name] = ablated.as_answer()
            divergence[name] = float(trace.divergence(ablated, answer).sum())  # Eq. 4
        replaced = {name: int(patches.sum()) for name, patches in chosen.items()}
        values = {"kl": divergence, "replaced": replaced, "left_out": left_out}
        return Finding(values, {"patches": trace.patches.table(), **chosen}, conditions=replies)

    def explain(self) -> Explanation:
        return Explanation(
            "To find where the model keeps an object, the object's patches were replaced by an "
            "average patch, and so were other patches for comparison.",
            paper=CIRCUITPROBE,
            terms=group_terms(setup.OBJECT)
            | {
                "register": "patches with an unusually long vector, two standard deviations above "
                "the mean",
                "random": "patches drawn at random: as many as the object has, or a fixed number",
                "KL": "how far the answer's distribution moves from the plain model's; 0 is not "
                "at all",
            },
        )

    def summarise(self, run: Run) -> Overview:
        records = run.probed
        rows: list[list[Any]] = [["plain", 0, views.accuracy(records, None), 0.0, len(records)]]
        for name in dict.fromkeys(name for record in records for name in record.conditions):
            ablated = [record for record in records if name in record.conditions]
            tokens = round(views.mean(ablated, [r.found["replaced"][name] for r in ablated]).value)
            divergence = views.mean(ablated, [r.found["kl"][name] for r in ablated]).within(0)
            rows.append([name, tokens, views.accuracy(ablated, name), divergence, len(ablated)])
        left_out = sorted({name for record in records for name in record.found["left_out"]})
        excess = [r.found["kl"]["object"] - r.found["kl"][MATCHED] for r in records]
        words = "the answer needs the object's patches more than as many random ones"
        claim = views.Claim(words, "KL: object - as many random", records, excess)
        claims = views.claims({"Eq. 5": claim}, main=["Eq. 5"])
        caption = "The lower the accuracy and the higher the KL, the more those patches matter."
        table = Table(
            title="Ablation",
            caption=caption + f" Left out on some samples: {', '.join(left_out)}." * bool(left_out),
            columns=["replaced", "tokens", "accuracy (%)", "KL (nats)", "n"],
            rows=rows,
            headline=True,
        )
        return Overview(claims.values, [table, *claims.pieces], claims.result)

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        found = record.found
        rows = [[name, found["replaced"][name], kl] for name, kl in found["kl"].items()]
        reasons = "".join(f" Not run: {name}. {why}" for name, why in found["left_out"].items())
        return [
            views.chosen_tokens(run, record, "Replaced tokens"),
            Table(
                title="Divergence",
                caption=f"The higher the KL, the more the answer needs those patches.{reasons}",
                columns=["replaced", "tokens", "KL (nats)"],
                rows=rows,
            ),
        ]

    def _choose(
        self, trace: flowbench.Trace
    ) -> tuple[dict[str, NDArray[np.bool_]], dict[str, str]]:
        """Each condition's patches, and the reason for each condition that has none."""
        total, left_out = len(trace.patches), {}
        chosen = {name: trace.object_patches(rings) for rings, name in enumerate(setup.OBJECT)}
        norms = np.linalg.norm(trace.patch_features()[:, 0], axis=-1)
        if (register := norms > norms.mean() + 2 * norms.std()).any():
            chosen["register"] = register
        else:
            left_out["register"] = "No patch's norm is 2 SD above the mean."
        counts = {MATCHED: int(chosen["object"].sum())} | {f"random {n}": n for n in self.counts}
        for name, count in counts.items():
            if count > total:
                left_out[name] = f"The sample has only {total} patches."
            else:
                chosen[name] = trace.random(name).permutation(total) < count
        return chosen, left_out
