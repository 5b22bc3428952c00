"""The curves, grids and overlays of a patching run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowbench import (
    Curves,
    Estimate,
    Grid,
    Overlay,
    Overview,
    Piece,
    Record,
    Run,
    Series,
    Shading,
    Table,
    in_words,
)
from flowbench_plugins.probes.causal import logit_gaps
from flowbench_plugins.probes.causal.agreement import N_TOP, agreement
from flowbench_plugins.probes.causal.charts import by_category, head_grid

Floats = NDArray[np.float64]
MOST_SHADINGS = 5
TERMS = {
    "share restored": "how much of the real picture's answer comes back: 0 is none, and 1 is all",
    "share lost": "how much of the real picture's answer is lost: 0 is none, and 1 is all",
    "counterfactual": "the other picture, under the same question",
    "contrast": "the wrong answer that the right one is weighed against",
    "gap": "how much more the real picture favours the right answer than the other does",
}


@dataclass(frozen=True)
class Views:
    """The charts show exact values or, in a screening, the estimates, which cover every site."""

    run: Run
    by: str
    direction: str
    method: str

    def overview(self) -> Overview:
        records = self.run.probed
        found = self._heads(records) if self.by == "head" else self._layers(records)
        values, pieces = dict(found.values), list(found.pieces)
        if self.method == "attribution":
            values["agreement"], table = agreement(records, self._at_all_sites)
            pieces.append(table)
        return Overview(values, [*pieces, logit_gaps.of_run(records)], found.result)

    def of_sample(self, record: Record) -> list[Piece]:
        layers, tables = record.found["layers"], self._tables(record, self._shown)
        pieces: list[Piece]
        if self.by == "patch":
            pieces = [self._overlay(record, tables["patches"])]
        elif self.by == "head":
            pieces = [*self._grids(tables, layers)]
        else:
            lines = [Series(name, table.tolist()) for name, table in tables.items()]
            pieces = [self._curves("Patching", layers, lines)]
        if self.method == "attribution":
            pieces.append(self._top_sites(record))
        return [*pieces, logit_gaps.of_sample(record)]

    @property
    def _shown(self) -> str:
        return "estimated" if self.method == "attribution" else "restored"

    @property
    def _unit(self) -> str:
        unit = "Share restored" if self.direction == "restore" else "Share lost"
        return f"{unit}, estimated" if self.method == "attribution" else unit

    def _tables(self, record: Record, key: str) -> dict[str, Floats]:
        """By group: [layers], [layers, heads] or [layers, patches]. NaN is a site not patched."""
        saved = (
            {"patches": self.run.arrays(record)[key]} if self.by == "patch" else record.found[key]
        )
        return {name: np.array(table, dtype=float) for name, table in saved.items()}

    def _at_all_sites(self, record: Record, key: str) -> Floats:
        return np.concatenate([table.ravel() for table in self._tables(record, key).values()])

    def _lines(self, record: Record) -> dict[str, Floats]:
        """A value a layer. Samples have different patches, so those are summed up first."""
        tables = self._tables(record, self._shown)
        if self.by == "group":
            return tables
        table, on_object = tables["patches"], self.run.arrays(record).get("object")
        lines = {"best patch": table.max(axis=1), "all patches, summed": table.sum(axis=1)}
        if on_object is not None:
            lines["object's patches, summed"] = table[:, on_object].sum(axis=1)
        return lines

    def _layers(self, records: Sequence[Record]) -> Overview:
        layers, lines = records[0].found["layers"], {r.id: self._lines(r) for r in records}
        names = dict.fromkeys(name for own in lines.values() for name in own)

        def pooled_lines(some: Sequence[Record]) -> dict[str, list[Estimate]]:
            having = {name: [r for r in some if name in lines[r.id]] for name in names}
            return {
                name: logit_gaps.pooled(own, [lines[r.id][name] for r in own])
                for name, own in having.items()
                if own
            }

        def curves(title: str, pooled: Mapping[str, list[Estimate]], **more: Any) -> Curves:
            return self._curves(
                title, layers, [Series.of(*line) for line in pooled.items()], **more
            )

        overall, categories = pooled_lines(records), by_category(records)
        pooled = {category: pooled_lines(own) for category, own in categories.items()}
        pieces: list[Piece] = [curves("Patching", overall, headline=True)]
        pieces += [curves(name, own, figure="Patching by category") for name, own in pooled.items()]
        means = {name: [point.value for point in line] for name, line in overall.items()}
        values: dict[str, Any] = {"layers": layers, self._shown: means}
        if len(layers) == 1:
            rows: list[list[Any]] = [[name, line[0]] for name, line in overall.items()]
            title, columns = f"Patching in layer {layers[0]}", ["", self._unit.lower()]
            caption = "The higher the value, the more of the answer those tokens carry."
            pieces = [
                Table(title=title, caption=caption, columns=columns, rows=rows, headline=True)
            ]
        elif {"image", "last"} <= set(overall):
            values["handover"] = _handover(layers, overall)
            rows = [["all", values["handover"], len(records)]]
            rows += [[c, _handover(layers, pooled[c]), len(own)] for c, own in categories.items()]
            pieces.append(
                Table(
                    title="From the picture to the last row",
                    caption="The layer from which on patching last does more than patching image.",
                    columns=["samples", "layer", "n"],
                    rows=rows,
                    headline=True,
                )
            )
        name, line = next(iter(overall.items()))
        row = max(range(len(layers)), key=lambda row: line[row].value)
        result = self._largest(f"“{name}” in layer {layers[row]}", line[row], records)
        if values.get("handover") is not None:
            result = (
                f"{result[:-1]}; from layer {values['handover']} on, “last” does more than “image”."
            )
        return Overview(values, pieces, result)

    def _largest(self, place: str, share: Estimate, records: Sequence[Record]) -> str:
        verb = "restores" if self.direction == "restore" else "takes away"
        return f"Patching {place} {verb} {in_words(share.percent, records, '% of the answer')}."

    def _heads(self, records: Sequence[Record]) -> Overview:
        layers, tables = records[0].found["layers"], [self._tables(r, self._shown) for r in records]
        means, rows = {}, list[list[Any]]()
        for name, first in tables[0].items():
            pooled = logit_gaps.pooled(records, [own[name].ravel() for own in tables])
            means[name] = np.reshape([cell.value for cell in pooled], first.shape)
            for (row, head), cell in zip(np.ndindex(first.shape), pooled, strict=True):
                rows.append([name, layers[row], head, cell])
        rows.sort(key=lambda row: -abs(row[-1].value))
        top = Table(
            title="Top heads",
            caption="The largest of many, so on other pictures expect a little less.",
            columns=["rows", "layer", "head", self._unit.lower()],
            rows=rows[:N_TOP],
            headline=True,
        )
        grids = self._grids(means, layers)
        _, layer, head, share = rows[0]
        result = self._largest(f"the top head, {head} of layer {layer},", share, records)
        return Overview({"layers": layers, self._shown: means}, [*grids, top], result)

    def _top_sites(self, record: Record) -> Table:
        layers, estimates = record.found["layers"], self._tables(record, "estimated")
        rows: list[list[Any]] = []
        for name, exact in self._tables(record, "restored").items():
            for place in map(tuple, np.argwhere(~np.isnan(exact)).tolist()):
                site = f"{name}, {self.by} {place[1]}" if place[1:] else name
                rows.append([site, layers[place[0]], estimates[name][place], exact[place]])
        return Table(
            title="Top sites",
            caption="The places with the largest estimates, and what patching them really gave.",
            columns=["site", "layer", "estimated", "exact"],
            rows=sorted(rows, key=lambda row: -abs(row[2]))[: 5 * N_TOP],
        )

    def _overlay(self, record: Record, table: Floats) -> Overlay:
        """A few of the layers, evenly spread."""
        layers = record.found["layers"]
        shown = np.unique(np.linspace(0, len(layers), MOST_SHADINGS, endpoint=False, dtype=int))
        return Overlay(
            title=f"{self._unit}, by patch",
            caption="The brighter a patch, the more of the answer it carries in that layer.",
            patches=self.run.arrays(record)["patches"].tolist(),
            shadings=[
                Shading(f"layer {layers[row]}", table[row].tolist(), scale=self._unit.lower())
                for row in shown
            ],
        )

    def _curves(self, title: str, layers: list[float], lines: list[Series], **more: Any) -> Curves:
        caption = "The higher a line, the more of the answer those tokens carry in that layer."
        return Curves(
            title=title,
            caption=caption,
            x=layers,
            series=lines,
            x_label="Layer",
            y_label=self._unit,
            **more,
        )

    def _grids(self, tables: Mapping[str, Floats], layers: Sequence[int]) -> list[Grid]:
        caption = "A cell is one head. Blue ones carry the answer, and orange ones work against it."
        shared = {"unit": self._unit.lower(), "caption": caption}
        shared["figure"] = "Patching by head" if len(tables) > 1 else ""
        return [
            head_grid(f"Patching by head, at {name}", table, layers, **shared)
            for name, table in tables.items()
        ]


def _handover(layers: Sequence[int], lines: Mapping[str, Sequence[Estimate]]) -> int | None:
    first = None
    for layer, image, last in zip(layers, lines["image"], lines["last"], strict=True):
        if last.value <= image.value:
            first = None
        elif first is None:
            first = layer
    return first
