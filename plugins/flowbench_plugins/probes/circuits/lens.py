from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import flowbench
from flowbench import (
    Capability,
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
    Series,
    Shading,
    statistics,
)
from flowbench_plugins.probes.circuits import views
from flowbench_plugins.probes.terms import CIRCUITPROBE


class Lens(Probe):
    """Read each layer's hidden states as words, through the output head (CircuitProbe)."""

    name = "lens"
    needs = (Capability.PATCH_STATES,)

    tokens: Literal["all", "object"] = "all"
    """Whose words are kept for the token-by-layer table. The object's alone are quicker."""

    def run(self, trace: flowbench.Trace) -> Finding:
        model, sample, patches = trace.model, trace.sample, trace.patches
        has_object = bool(sample.regions and sample.names)
        if self.tokens == "object" and not has_object:
            raise NotApplicable("The sample has no box, or its object no name.")
        on_object = trace.object_patches() if has_object else np.zeros(len(patches), dtype=bool)
        rows = np.arange(len(trace)) if self.tokens == "all" else patches.position[on_object]
        is_object = np.isin(rows, patches.position[on_object])
        name_tokens = first_tokens(model, sample.names)
        name = model.embedding(sample.names[0]) if has_object else None

        top, confidence = [], []
        curves: dict[str, list[float]] = {"correspondence": [], "probability": [], "cosine": []}
        for states in trace.hidden_states(rows.tolist()):
            words, chance, chance_of_name = model.lens(states, name_tokens)
            top.append(words)
            confidence.append(chance)
            if name is not None:
                norms = np.linalg.norm(states[is_object], axis=1) * np.linalg.norm(name)
                curves["correspondence"].append(
                    float(np.isin(words[is_object], name_tokens).mean())
                )
                curves["probability"].append(float(chance_of_name[is_object].sum(axis=1).mean()))
                curves["cosine"].append(float((states[is_object] @ name / norms).mean()))

        table = np.stack(top, axis=1).astype(np.int32)
        inputs = np.array(trace.ids, dtype=np.int32)[rows]
        spelling = {t: model.pieces([t])[0] or "\ufffd" for t in np.union1d(table, inputs).tolist()}
        arrays = {
            "rows": rows,
            "input": inputs,
            "top": table,
            "confidence": np.stack(confidence, axis=1).astype(np.float16),
            "spelling": np.frombuffer(json.dumps(spelling).encode(), dtype=np.uint8),
            "patches": patches.table(),
            "position": patches.position,
            "object": on_object,
        }
        return Finding(curves if has_object else {}, arrays)

    def explain(self) -> Explanation:
        return Explanation(
            "To see when a patch comes to mean a word, each layer's states were read as words "
            "through the model's own output head.",
            paper=CIRCUITPROBE,
            terms={
                "correspondence rate": "the share of the object's patches whose top word is its "
                "name",
                "answer probability": "the mean probability that those patches give the name",
                "cosine": "how alike two vectors are in direction, from -1 to 1",
                "critical layer": "that of the lowest cosine, chosen on half of the pictures",
            },
        )

    def summarise(self, run: Run) -> Overview:
        records = [record for record in run.probed if record.found]
        if not records:
            return Overview(result="No sample names an object, so only the samples have results.")
        groups = [record.group for record in records]
        by_measure = {key: np.array([r.found[key] for r in records]) for key in records[0].found}

        # Eq. 7. The layer is chosen on every other picture, and the rise tested on the rest.
        choosers = set(sorted(set(groups), key=groups.index)[::2])
        chooses = np.array([group in choosers for group in groups])
        critical = int(by_measure["cosine"][chooses, :-1].mean(axis=0).argmin())
        rise = by_measure["cosine"][~chooses, -1] - by_measure["cosine"][~chooses, critical]
        tested = [record for record in records if record.group not in choosers]
        words = "the object's patches grow more like its name after a critical layer"
        claim = views.Claim(words, f"cosine: last layer - layer {critical}", tested, rise)
        claims = views.claims({"Eq. 7": claim}, main=["Eq. 7"])
        means = {key: rows.mean(axis=0).tolist() for key, rows in by_measure.items()}
        values = {**claims.values, **means, "critical_layer": critical}
        curves = _curves(by_measure, groups, critical)
        return Overview(values, [*curves, *claims.pieces], claims.result)

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        arrays = run.arrays(record)
        spelling = json.loads(arrays["spelling"].tobytes())
        words = np.vectorize(lambda token: spelling[str(token)], otypes=[object])(arrays["top"])
        chance = arrays["confidence"].astype(float)
        is_patch = np.isin(arrays["rows"], arrays["position"])
        shown = np.isin(arrays["position"], arrays["rows"])
        pieces: list[Piece] = []
        if is_patch.any():
            marked = Shading("object", chosen=np.flatnonzero(arrays["object"][shown]).tolist())
            heat = Shading("confidence in the last layer", chance[is_patch, -1].tolist())
            pieces.append(
                Overlay(
                    title="Words of each patch",
                    caption="The list has one patch's likeliest word in each layer.",
                    patches=arrays["patches"][shown].tolist(),
                    shadings=[marked, heat] if marked.chosen else [heat],
                    words=words[is_patch].tolist(),
                    word_weights=chance[is_patch].tolist(),
                )
            )
        if not is_patch.all():
            pieces.append(
                Grid(
                    title="Words of the text tokens",
                    caption="The likeliest next word after each token of the text, in each layer.",
                    rows=[spelling[str(token)] for token in arrays["input"][~is_patch]],
                    columns=[str(layer) for layer in range(chance.shape[1])],
                    values=(100 * chance[~is_patch]).tolist(),
                    text=words[~is_patch].tolist(),
                    unit="probability (%)",
                    row_label="Token",
                    column_label="Layer",
                )
            )
        as_a_run = {key: np.array([curve]) for key, curve in record.found.items()}
        return [*pieces, *_curves(as_a_run, [record.group])] if as_a_run else pieces


def first_tokens(model: flowbench.Model, names: Sequence[str]) -> list[int]:
    """The first token of each name in any case, with and without a space before it."""
    forms = {
        form for name in names for form in (name, name.lower(), name.capitalize(), name.upper())
    }
    name_tokens = {spell(form)[0] for form in forms for spell in (model.tokens, model.word_tokens)}
    return sorted(token for token in name_tokens if model.spell([token]).strip())


def _curves(
    by_measure: dict[str, Any], groups: list[str], critical: int | None = None
) -> list[Piece]:
    def shares(name: str, rows: Any) -> Series:
        by_layer = np.clip(rows, 0, 1).T  # a sum of probabilities may round to above 1
        return Series.of(name, [statistics.share(layer, groups).percent for layer in by_layer])

    cosines = [mean.within(-1, 1) for mean in statistics.means(by_measure["cosine"], groups)]
    layers = [float(layer) for layer in range(by_measure["cosine"].shape[1])]
    return [
        Curves(
            title="Semantic tracing",
            caption="Where the lines rise, the object's patches begin to read as its name.",
            x=layers,
            series=[
                shares("correspondence rate", by_measure["correspondence"]),
                shares("answer probability", by_measure["probability"]),
            ],
            x_label="Layer",
            y_label="Over the object's tokens (%)",
            headline=True,
        ),
        Curves(
            title="Alignment with the name",
            caption="The higher the line, the more the object's patches resemble its name.",
            x=layers,
            series=[Series.of("object tokens", cosines)],
            x_label="Layer",
            y_label="Cosine with the name's embedding",
            marks=[] if critical is None else [critical],
            marks_label="critical layer",
        ),
    ]
