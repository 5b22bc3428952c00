from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import flowbench
from flowbench import (
    Curves,
    Explanation,
    Finding,
    Grid,
    NotApplicable,
    Overlay,
    Overview,
    Piece,
    Probe,
    Record,
    Run,
    Sample,
    Series,
    Shading,
    statistics,
)
from flowbench_plugins.probes.circuits import setup, views
from flowbench_plugins.probes.terms import CIRCUITPROBE, group_terms

KEYS = ("object", "context")
MEASURES = {"norm": "L2 norm", "rms": "root mean square"}


class Sensitivity(Probe):
    """Gradients of the answer by the last row's attention to object and context (CircuitProbe)."""

    name = "sensitivity"

    def check(self, samples: Sequence[Sample]) -> None:
        setup.require_boxes(self.name, samples)

    def run(self, trace: flowbench.Trace) -> Finding:
        on_object, model = trace.object_patches(), trace.model
        if on_object.all():
            raise NotApplicable("The object covers every patch, so there is no context.")
        token = setup.right_answer(trace)[0]
        squares = trace.attention_gradients(token, trace.group("patches")).astype(float) ** 2
        parts = {"object": squares[..., on_object], "context": squares[..., ~on_object]}
        values = {
            "layers": model.picture_layers,
            "norm": {keys: np.sqrt(part.sum(axis=(1, 2))).tolist() for keys, part in parts.items()},
            "rms": {keys: np.sqrt(part.mean(axis=(1, 2))).tolist() for keys, part in parts.items()},
        }
        by_patch = np.sqrt(squares.sum(axis=(0, 1)))
        return Finding(
            values, {"patches": trace.patches.table(), "object": on_object, "gradient": by_patch}
        )

    def explain(self) -> Explanation:
        return Explanation(
            "Gradients were taken to measure, in each layer, how much the answer would change with "
            "the last position's attention to the object and to the rest of the picture.",
            paper=CIRCUITPROBE,
            terms=group_terms(KEYS)
            | {
                "L2 norm": "the size of the gradient on all of a group's patches together",
                "root mean square": "its size for one patch, which is fair to the smaller group",
            }
            | views.P_ANSWER,
        )

    def summarise(self, run: Run) -> Overview:
        records, facts = run.probed, run.manifest.checkpoint
        layers = np.array(records[0].found["layers"])
        stages = setup.stages(facts.depth if facts else len(layers))
        differences = {}
        for measure, suffix in (("norm", ""), ("rms", ", per key")):
            on_object, context = (
                np.array([r.found[measure][keys] for r in records]) for keys in KEYS
            )
            for equation, stage, (more, less), excess in (
                ("Eq. 8", "early", ("context", "object"), context - on_object),
                ("Eq. 9", "late", ("object", "context"), on_object - context),
            ):
                inside = (stages[stage][0] <= layers) & (layers <= stages[stage][1])
                differences[equation + suffix] = views.Claim(
                    f"{stage} layers rely on the {more} more than on the {less}",
                    f"{MEASURES[measure]}: {more} - {less}",
                    records,
                    excess[:, inside].sum(axis=1),
                )
        claims = views.claims(differences, main=["Eq. 8", "Eq. 9"])
        groups = [record.group for record in records]
        curves = [
            Curves(
                title=f"Gradient, {name}",
                figure="Sensitivity",
                caption="The higher a line, the more the answer hangs on attention to that group.",
                x=layers.tolist(),
                series=[
                    Series.of(
                        keys,
                        statistics.means([r.found[measure][keys] for r in records], groups),
                        floor=0,
                    )
                    for keys in KEYS
                ],
                x_label="Layer",
                y_label=f"Gradient of log P(answer), {name}",
                headline=measure == "norm",
            )
            for measure, name in MEASURES.items()
        ]
        return Overview(claims.values, [*curves, *claims.pieces], claims.result)

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        arrays, found = run.arrays(record), record.found
        grids: list[Any] = [
            Grid(
                title=f"Gradient, {name}",
                caption="The darker a cell, the more the answer hangs on attention to that group.",
                rows=list(KEYS),
                columns=[str(layer) for layer in found["layers"]],
                values=[found[measure][keys] for keys in KEYS],
                unit=name,
                row_label="Keys",
                column_label="Layer",
            )
            for measure, name in MEASURES.items()
        ]
        shadings = [
            Shading("gradient", arrays["gradient"].tolist()),
            Shading("object", chosen=np.flatnonzero(arrays["object"]).tolist()),
        ]
        overlay = Overlay(
            title="Gradient by patch",
            caption="The brighter a patch, the more the answer hangs on attention to it.",
            patches=arrays["patches"].tolist(),
            shadings=shadings,
        )
        return [overlay, *grids]
