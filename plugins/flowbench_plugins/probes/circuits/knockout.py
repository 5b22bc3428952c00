from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt

import flowbench
from flowbench import (
    Cut,
    Explanation,
    Finding,
    Grid,
    Overview,
    Piece,
    Probe,
    Record,
    Run,
    Sample,
    in_words,
    parse_flow,
)
from flowbench_plugins.probes.circuits import setup, views
from flowbench_plugins.probes.options import (
    Flows,
    LayerRange,
    Several,
    check_below,
    own_sources,
    own_sources_note,
    refuse_linear,
)
from flowbench_plugins.probes.terms import CIRCUITPROBE, flow_terms


class Knockout(Probe):
    """Cut the attention between groups of tokens over ranges of layers (CircuitProbe)."""

    name = "knockout"

    flows: Flows = Field([f"{group}->last" for group in (*setup.OBJECT, "context")])
    """Each is SOURCE->TARGET, between groups of tokens."""
    layers: Annotated[Several[LayerRange], Field(min_length=1)] | None = None
    """Ranges, such as 0..9,10..19. By default the paper's six, scaled to the model."""
    heads: Several[NonNegativeInt] | None = None
    """Cut in these heads only."""

    def check(self, samples: Sequence[Sample]) -> None:
        named = {name for flow in self.flows for name in parse_flow(flow)}
        if named & {*setup.OBJECT, "context"}:
            setup.require_boxes(self.name, samples)

    def check_model(self, model: flowbench.Model) -> None:
        check_below(model.depth, "layer", *(last for _, last in self.layers or ()))
        check_below(model.heads, "head", *self.heads or ())
        for first, last in self._ranges(model.depth).values() if self.heads else ():
            refuse_linear(model, "A cut of single heads", range(first, last + 1))

    def run(self, trace: flowbench.Trace) -> Finding:
        ranges = self._ranges(trace.model.depth)
        cuts = {}
        for flow in self.flows:
            source, target = trace.flow(flow)
            for stage, (first, last) in ranges.items():
                cuts[f"{flow} in {stage}"] = Cut(source, target, range(first, last + 1), self.heads)
        edits = [[], *([cut] for cut in cuts.values())]
        logprobs = trace.logprobs_under(edits, setup.right_answer(trace))
        plain, *cut = np.exp(logprobs.sum(axis=1)).tolist()
        return Finding(
            {"plain": plain, "probability": dict(zip(cuts, cut, strict=True)), "layers": ranges}
            | own_sources(trace, self.flows),
            conditions={name: trace.cut(cut) for name, cut in cuts.items()},
        )

    def explain(self) -> Explanation:
        return Explanation(
            "To find where the model reads an object, one group of tokens was kept from attending "
            "to another over a range of layers.",
            paper=CIRCUITPROBE,
            terms=flow_terms(self.flows),
        )

    def summarise(self, run: Run) -> Overview:
        records = run.probed
        pieces = [self._probability(records)]
        if plain := views.accuracy(records, None):

            def accuracy(name: str) -> float | None:
                estimate = views.accuracy(records, name)
                return estimate.value if estimate else None

            pieces.insert(0, self._grid("Accuracy", "accuracy (%)", records, accuracy, plain.value))
        names = records[0].found["probability"]
        means = {name: np.mean([r.found["probability"][name] for r in records]) for name in names}
        lowest = min(means, key=lambda name: means[name])
        change = [r.found["probability"][lowest] - r.found["plain"] for r in records]
        result = (
            f"The right answer is least likely under the cut “{lowest}”, which changes its "
            f"probability by {in_words(views.mean(records, change).percent, records, ' points')}."
        )
        return Overview({"probability": means}, pieces, result)

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        return [self._probability([record])]

    def _ranges(self, depth: int) -> dict[str, tuple[int, int]]:
        if self.layers is None:
            return setup.stages(depth)
        return {f"{first}-{last}": (first, last) for first, last in self.layers}

    def _probability(self, records: Sequence[Record]) -> Grid:
        def mean(name: str) -> float:
            return 100 * float(np.mean([record.found["probability"][name] for record in records]))

        plain = 100 * float(np.mean([record.found["plain"] for record in records]))
        return self._grid("Probability of the answer", "probability (%)", records, mean, plain)

    def _grid(
        self,
        title: str,
        unit: str,
        records: Sequence[Record],
        cell: Callable[[str], float | None],
        plain: float,
    ) -> Grid:
        ranges = records[0].found["layers"]
        return Grid(
            title=title,
            caption="In the row A->B, B cannot attend to A in the column's layers. Orange is below "
            f"the uncut {plain:.1f}%, and blue above. n = {len(records)}."
            + own_sources_note(records[0]),
            rows=self.flows,
            columns=[s if self.layers else f"{s} {a}-{b}" for s, (a, b) in ranges.items()],
            values=[[cell(f"{flow} in {stage}") for stage in ranges] for flow in self.flows],
            unit=unit,
            row_label="Cut",
            column_label="Layers",
            centre=plain,
            headline=True,
        )
