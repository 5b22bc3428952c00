from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

import flowbench
from flowbench import (
    At,
    Capability,
    Explanation,
    Finding,
    Grid,
    NotApplicable,
    Overview,
    Piece,
    Probe,
    Record,
    Run,
    Sample,
    Table,
    UsageError,
)
from flowbench_plugins.probes.circuits import setup, views
from flowbench_plugins.probes.options import LayerRange, check_below
from flowbench_plugins.probes.terms import CIRCUITPROBE

PAPERS_LAYERS, PAPERS_DEPTH = (20, 25), 28
CONTROL = "random heads"
Floats = NDArray[np.floating[Any]]


class Amplify(Probe):
    """Scale up the heads that attend to the video and spread over its frames (CircuitProbe)."""

    name = "amplify"
    keep = "all"
    changes_answer = True
    needs = (Capability.PATCH_STATES,)

    layers: LayerRange | None = None
    """The window, such as 20..25. By default that one, scaled from 28 layers to the model's."""
    factor: float = Field(1.75, ge=0)
    """What the temporal heads' output is multiplied by."""
    control: bool = True
    """Also answer with as many random heads of the window scaled."""

    @property
    def label(self) -> str:
        window = ", layers: {}..{}".format(*self.layers) if self.layers else ""
        return f"amplify (factor: {self.factor}{window})"

    def check(self, samples: Sequence[Sample]) -> None:
        if not any(len(s.media) > 1 or any(media.is_video for media in s.media) for s in samples):
            raise UsageError("amplify needs frames, and no sample has a video or several pictures.")

    def check_model(self, model: flowbench.Model) -> None:
        check_below(model.depth, "layer", *self.layers or ())

    def run(self, trace: flowbench.Trace) -> Finding:
        first, last = self.layers or setup.scaled(PAPERS_LAYERS, PAPERS_DEPTH, trace.model.depth)
        layers = [layer for layer in trace.model.attention_layers if first <= layer <= last]
        if not layers:
            raise UsageError(f"The layers {first}..{last} have linear attention, and no heads.")
        ratio, centre, spread = frame_attention(trace, layers)
        temporal = (ratio > np.median(ratio)) & (spread > np.median(spread))
        drawn = trace.random().permutation(temporal.ravel()).reshape(temporal.shape)
        after_video = range(trace.group("image").positions[-1] + 1, len(trace))
        rows = trace.rows(after_video, answer=True, last=True)

        def amplified(chosen: NDArray[np.bool_]) -> flowbench.Trace:
            sites = (
                At("head", rows, layer, np.flatnonzero(heads).tolist())
                for layer, heads in zip(layers, chosen, strict=True)
            )
            return trace.edited(*(at.scale(self.factor) for at in sites))

        return Finding(
            {"layers": layers, "heads": int(temporal.sum())},
            {"ratio": ratio, "centre": centre, "spread": spread}
            | {"temporal": temporal, "random": drawn},
            answer=amplified(temporal),
            conditions={CONTROL: amplified(drawn)} if self.control else {},
        )

    def explain(self) -> Explanation:
        return Explanation(
            "The model answered again with the output of its temporal heads multiplied by "
            f"{self.factor}.",
            paper=CIRCUITPROBE,
            terms={
                "temporal heads": "attention heads that look at the video more, and spread over "
                "its frames more widely, than the median head of those layers",
                CONTROL: "a control: as many heads of the same layers, drawn at random",
            },
        )

    def summarise(self, run: Run) -> Overview:
        records = run.probed
        count = float(np.mean([record.found["heads"] for record in records]))
        rows: list[list[Any]] = [
            ["none", 0, views.accuracy(records, None)],
            ["temporal heads", count, views.own_accuracy(records)],
        ]
        if self.control:
            rows.append([CONTROL, count, views.accuracy(records, CONTROL)])
        layers = records[0].found["layers"]
        table = Table(
            title="Amplification",
            caption=f"The accuracy with heads scaled by {self.factor}, in layers {layers[0]} to "
            f"{layers[-1]}. n = {len(records)}.",
            columns=["scaled", "heads", "accuracy (%)"],
            rows=rows,
            headline=True,
        )
        chosen = np.mean([run.arrays(record, "temporal")["temporal"] for record in records], axis=0)
        caption = "How often each head was chosen."
        grid = _grid("Temporal heads", caption, 100 * chosen, layers, "samples (%)")
        return Overview({"layers": layers, "heads": count}, [table, grid])

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        arrays, layers = run.arrays(record), record.found["layers"]
        grids = [
            ("Temporal heads", "The heads with a 1 were scaled.", "temporal", "chosen"),
            (
                "Video ratio",
                "The video's share of the attention on it and the question.",
                "ratio",
                "share",
            ),
            (
                "Spread over the frames",
                "The standard deviation of the frames attended to.",
                "spread",
                "frames",
            ),
        ]
        return [_grid(title, about, arrays[key], layers, unit) for title, about, key, unit in grids]


def frame_attention(trace: flowbench.Trace, layers: Sequence[int]) -> tuple[Floats, Floats, Floats]:
    """Of the last row's attention, each [layers, heads]: the video's share of that on video and
    question, and the mean and standard deviation of the frames that it falls on."""
    patches = trace.patches
    is_video = any(clip.is_video for clip in trace.clips)
    times = patches.frames.mean(axis=1) if is_video else patches.media.astype(float)
    if len(set(times)) < 2:
        raise NotApplicable("The model sees the sample as one frame, so no head is temporal.")
    keys = trace.group("patches") | trace.group("question")
    weights = trace.read(At("weights", "last", layers, keys=keys)).numpy()[:, 0].astype(float)
    on_patches = weights[..., np.searchsorted(keys.positions, patches.position)]
    on_video = on_patches.sum(axis=-1)
    # Behind a sliding window a head may see none of these keys. It then has 0 in all three.
    least = np.finfo(float).tiny
    shares = on_patches / np.maximum(on_video, least)[..., None]
    centre = shares @ times
    spread = np.sqrt((shares * (times - centre[..., None]) ** 2).sum(axis=-1))
    spread[spread < 1e-9] = 0  # of a head that sees one frame, rounding leaves a trace
    return on_video / np.maximum(weights.sum(axis=-1), least), centre, spread


def _grid(title: str, caption: str, values: Any, layers: Sequence[int], unit: str) -> Grid:
    rows = [str(layer) for layer in layers]
    labels = {"row_label": "Layer", "column_label": "Head"}
    return Grid.of(values, title, caption=caption, rows=rows, unit=unit, **labels)
