from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import flowbench
from flowbench import (
    Capability,
    Finding,
    NotApplicable,
    Overview,
    Piece,
    Probe,
    Record,
    Run,
    Sample,
    Table,
)
from flowbench_plugins.probes.circuits import setup, views

RUNS = ("plain", "right name", "wrong name")
SPARE_NAMES = ("lamp", "horse", "guitar")
"""For a task in which all samples name the same object."""


class Injection(Probe):
    """Replace the object's patches by the text embedding of its name (CircuitProbe, Eq. 6)."""

    name = "injection"
    keep = "all"
    changes_answer = True
    needs = (Capability.PATCH_STATES,)

    wrong_name: str | None = None
    """The control. By default, the name of another sample's object, drawn by the seed."""

    _names: list[str]

    def check(self, samples: Sequence[Sample]) -> None:
        setup.require_boxes(self.name, samples)

    def prepare(self, model: flowbench.Model, samples: Sequence[Sample], seed: int) -> None:
        self._names = sorted({sample.names[0] for sample in samples if sample.names})

    def run(self, trace: flowbench.Trace) -> Finding:
        patches, names = trace.object_patches(), trace.sample.names
        if not names:
            raise NotApplicable("The sample's object has no name.")
        others, spare = ([n for n in pool if n not in names] for pool in (self._names, SPARE_NAMES))
        wrong_name = self.wrong_name or str(trace.random().choice(others or spare))
        answer = setup.right_answer(trace)

        right, wrong = (
            trace.replace_patches(patches, trace.model.embedding(name))
            for name in (names[0], wrong_name)
        )
        probability = {
            name: float(np.exp(edited.logprobs(answer).sum()))
            for name, edited in zip(RUNS, (trace, right, wrong), strict=True)
        }
        return Finding(
            {"name": names[0], "wrong_name": wrong_name, "probability": probability},
            {"patches": trace.patches.table(), "object": patches},
            answer=right,
            conditions={"wrong name": wrong},
        )

    def summarise(self, run: Run) -> Overview:
        records = run.probed
        chance = {name: np.array([r.found["probability"][name] for r in records]) for name in RUNS}
        injected = [record.model_copy(update={"baseline": None}) for record in records]
        accuracies = [
            views.accuracy(records, None),
            views.accuracy(injected, None),
            views.accuracy(records, "wrong name"),
        ]
        rows: list[list[Any]] = [
            [
                name,
                accuracy,
                views.mean(records, chance[name]).within(0, 1).percent,
                len(records),
            ]
            for name, accuracy in zip(RUNS, accuracies, strict=True)
        ]
        gain = chance["right name"] - chance["plain"]
        values, claims = views.claims({"Eq. 6": ("P(answer): name - plain", records, gain)})
        columns = ["object tokens", "accuracy (%)", "P(answer) (%)", "n"]
        return Overview(
            values, [Table(title="Injection", columns=columns, rows=rows, headline=True), claims]
        )

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        found = record.found
        names = ("", found["name"], found["wrong_name"])
        rows = [
            [condition, name, 100 * found["probability"][condition]]
            for condition, name in zip(RUNS, names, strict=True)
        ]
        return [
            views.chosen_tokens(run, record, "Replaced tokens"),
            Table(title="The right answer", columns=["object tokens", "name", "P (%)"], rows=rows),
        ]
