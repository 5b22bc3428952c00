"""Hidden states, saved for other tools and read by a linear probe."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

import flowbench
from flowbench import (
    At,
    Curves,
    Explanation,
    Finding,
    Group,
    NotApplicable,
    Overview,
    Piece,
    Probe,
    Record,
    Run,
    Series,
    Table,
    Values,
)
from flowbench_plugins.probes.causal import linear_probe
from flowbench_plugins.probes.circuits.setup import plain_text
from flowbench_plugins.probes.options import GroupNames, Layers, check_below, is_empty, with_rows
from flowbench_plugins.probes.terms import group_terms

DEFAULT_GROUPS = "image", "question", "last", "answer"


class Activations(Probe):
    """Save hidden states, and test in each layer whether a linear probe can read a label there."""

    name = "activations"
    keep = "all"

    groups: GroupNames | None = None
    """Token groups. By default image, question, last, and answer, which is the reply's tokens."""
    layers: Layers | None = None
    """Such as 0,8..12. By default all."""
    site: Literal["residual", "attention", "mlp"] = "residual"
    """The output of the layer, of its attention or of its MLP."""
    rows: bool = False
    """Save each token's state too, and not only each group's mean."""
    target: Literal["answer", "category", "reply", "correct"] | None = "answer"
    """The label that the linear probe predicts. With null, the states are only saved."""
    folds: int = Field(5, ge=2)
    """How many parts the pictures are split into. Each is predicted from the others."""
    most_samples: int = Field(1000, ge=10)
    """The most samples that the linear probe takes, drawn by the seed."""

    def check_model(self, model: flowbench.Model) -> None:
        check_below(model.depth, "layer", *self.layers or ())

    def run(self, trace: flowbench.Trace) -> Finding:
        groups = self._groups(trace)
        rows = reduce(or_, groups.values())
        tokens = trace.reply.tokens if rows.answer else ()
        means: dict[str, list[NDArray[Any]]] = defaultdict(list)
        states: dict[str, list[NDArray[Any]]] = defaultdict(list)
        arrays: dict[str, NDArray[Any]] = {}
        layers: list[int] = []
        for chunk in trace.scan(At(self.site, rows, self.layers), tokens):
            layers += chunk.layers
            [of_layer] = chunk.numpy()
            for name, group in groups.items():
                members = _members(chunk, group)
                means[name].append(of_layer[members].mean(axis=0))
                if self.rows:
                    states[name].append(of_layer[members])
                    arrays[f"{name}.positions"] = chunk.positions[members]
        arrays |= {f"{name}.mean": np.stack(by_layer) for name, by_layer in means.items()}
        arrays |= {name: np.stack(by_layer) for name, by_layer in states.items()}
        arrays |= {"layers": np.array(layers), "tokens": np.array([*trace.ids, *tokens])}
        if self.rows:
            arrays["patches"] = trace.patches.table()
        norms = {name: np.linalg.norm(arrays[f"{name}.mean"], axis=-1) for name in groups}
        file = flowbench.arrays_file(trace.sample.id)
        return Finding({"file": file, "layers": layers, "norm": norms}, arrays)

    def explain(self) -> Explanation:
        terms = group_terms(self.groups or DEFAULT_GROUPS) | {
            "shuffled": "a control: the same classifier, on labels that are dealt out at random",
            "commonest": "the accuracy of always guessing the commonest label",
        }
        if self.target is None:
            return Explanation("The model's hidden states were saved.", terms=terms)
        return Explanation(
            "The model's hidden states were saved, to test in each layer whether a linear "
            f"classifier can read the sample's {self.target} from them.",
            terms=terms,
        )

    def summarise(self, run: Run) -> Overview:
        records = sorted(run.probed, key=lambda record: record.id)
        names = list(dict.fromkeys(name for record in records for name in record.found["norm"]))
        if self.target is None:
            return Overview(pieces=[_norms(records, names)])
        random.Random(run.manifest.seed).shuffle(records)
        results = {}
        for name in names:
            labelled = [r for r in records if name in r.found["norm"] and self._label(r)]
            chosen = labelled[: self.most_samples]
            labels = [self._label(record) for record in chosen]
            results[name] = linear_probe.read_labels(run, chosen, labels, name, self.folds)
        probed = linear_probe.shown(results, records[0].found["layers"], self.target)
        return replace(probed, pieces=[*probed.pieces, _norms(records, names)])

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        found = record.found
        saved = Table(
            title="Saved states",
            caption="The file in the run folder that has this sample's states.",
            columns=["file", "groups"],
            rows=[[found["file"], ", ".join(found["norm"])]],
        )
        return [_norms([record], list(found["norm"])), saved]

    def _groups(self, trace: flowbench.Trace) -> dict[str, Group]:
        """Those that have a token in this sample."""
        names = self.groups or with_rows(trace.model, DEFAULT_GROUPS)
        groups = {name: trace.group(name) for name in names}
        absent = trace.rows((), answer=not trace.reply.tokens)
        if present := {n: group for n, group in groups.items() if not is_empty(group - absent)}:
            return present
        raise NotApplicable("None of the groups has a token in this sample.")

    def _label(self, record: Record) -> str:
        """Empty for a sample that has none."""
        labels = {
            "answer": next(iter(record.references), None),
            "category": record.category,
            "reply": record.reading or record.prediction,
            "correct": None if record.correct is None else str(record.correct),
        }
        return plain_text(labels[str(self.target)] or "")


def _members(chunk: Values, group: Group) -> NDArray[np.intp]:
    """The group's rows in a readout, each position once. Last is the prompt's final position.

    With no edit a row is the same whether or not it is last, so the later lasts are the answer's.
    """
    is_later_last = chunk.is_last & (chunk.positions >= group.length)
    rows = np.flatnonzero(group.holds(chunk.positions, chunk.is_last) & ~is_later_last)
    return rows[np.unique(chunk.positions[rows], return_index=True)[1]]


def _norms(records: Sequence[Record], names: Sequence[str]) -> Curves:
    series = []
    for name in names:
        having = [record for record in records if name in record.found["norm"]]
        norms = [record.found["norm"][name] for record in having]
        means = flowbench.statistics.means(norms, [record.group for record in having])
        series.append(Series.of(name, means, floor=0))
    return Curves(
        title="Norms",
        caption="The length of each group's mean state, which shows how the states grow.",
        x=records[0].found["layers"],
        series=series,
        x_label="Layer",
        y_label="Norm of the group's mean state",
    )
