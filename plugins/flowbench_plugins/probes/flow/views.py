"""FG-TRACER's analyses, all from the stored per-token log-probabilities."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowbench import (
    ColouredText,
    Curves,
    Estimate,
    Overview,
    Piece,
    Record,
    Run,
    Series,
    Table,
    in_words,
    parse_flow,
    statistics,
    without_reasoning,
)
from flowbench_plugins.probes.options import own_sources_note

Floats = NDArray[np.float64]
Y_LABEL = "Change in probability (%)"
FEWEST_USES, FEWEST_PICTURES = 10, 5
"""A word is ranked only if it is used so often, and on so many pictures."""
WORD_TABLES = {"image->text": "Words", "image->last": "Words by image->last"}
"""The flows that words are ranked by, each with its table's title."""
BY_LABEL = "Words by label"
CAPTIONS = {
    "": "A line A->B shows what happens when B cannot attend to A in a window of {window} layers "
    "around each layer. The deeper the dip, the more the answer needs that flow there.",
    "Chain of thought": "The same cuts, scored on the reasoning and on the final answer apart.",
    "Normalisation": "Normalised is the change for the mean token. Unnormalised is that for the "
    "whole answer, which grows with its length.",
    "Right and wrong": "The same cuts, on right and on wrong answers apart.",
    "Windows": "The same cuts, in windows of several sizes.",
    BY_LABEL: "The same cuts, scored on the words that the task marked, with n counting mentions.",
}
"""By figure, in the order in which they stand."""
PANELS = ("Whole response", "Reasoning", "Final answer", "Right answers", "Wrong answers")
"""The order of those panels that a sample may lack."""
Use = tuple[Floats, str]
"""Curves [flows, layers], and the cluster that they are from."""


def change(differences: NDArray[Any], *, normalised: bool = True) -> Floats:
    """Eq. 8, in percent, from log q - log p with the tokens on the last axis."""
    total = differences.sum(axis=-1, dtype=np.float64)
    exponent = total / differences.shape[-1] if normalised else total
    return np.asarray(100 * np.expm1(np.minimum(exponent, 100)))  # the cap keeps squares finite


def words(pieces: Sequence[str]) -> Iterator[tuple[str, slice]]:
    """Each word in lower case, and its tokens."""
    found = list(re.finditer(r"[^\W_]+(?:['’.,-][^\W_]+)*", "".join(pieces)))
    tokens = tokens_of(pieces, [word.span() for word in found])
    return zip((word[0].lower() for word in found), tokens, strict=True)


def marked(record: Record) -> Iterator[tuple[str, slice]]:
    """Each of the task's marks as its label and its tokens, if the reply is what was followed."""
    pieces = record.found["pieces"]
    text, reply = "".join(pieces), record.prediction or ""
    answer = without_reasoning(reply)  # the reasoning's marks may be spelt otherwise in the pieces
    offset, marks = text.rfind(answer) - reply.rfind(answer), record.marks * (answer in text)
    tokens = tokens_of(pieces, [(offset + mark.start, offset + mark.end) for mark in marks])
    return zip((mark.label for mark in marks), tokens, strict=True)


def tokens_of(pieces: Sequence[str], spans: Sequence[tuple[int, int]]) -> Iterator[slice]:
    """The tokens that hold each span of characters."""
    ends = np.cumsum([len(piece) for piece in pieces])
    for start, end in spans:
        first, final = np.searchsorted(ends, [start + 1, end]).tolist()
        yield slice(first, final + 1)


def _place(panel: tuple[str, str]) -> tuple[int, int, str]:
    """Where a panel, given as figure and title, stands. It must not depend on the first sample."""
    figure, title = panel
    within = PANELS.index(title) if title in PANELS else 0
    return list(CAPTIONS).index(figure), within, title * (figure == BY_LABEL)


@dataclass(frozen=True)
class _OnDemand(Sequence[Curves]):
    """A long reply has hundreds of tokens, and a page may show the curves of only a few."""

    length: int
    make: Callable[[int], Curves]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self.length)[index]
        return list(map(self.make, chosen)) if isinstance(chosen, range) else self.make(chosen)


@dataclass(frozen=True)
class FlowViews:
    run: Run
    flows: list[str]
    windows: list[int]

    def overview(self) -> Overview:
        panels: dict[tuple[str, str], list[Use]] = defaultdict(list)
        by_word: dict[str, list[Use]] = defaultdict(list)
        verdicts = {record.correct for record in self.run.probed}
        for record in self.run.probed:
            differences = self._differences(record)
            first, final = differences[0], record.found["final_answer_from"]
            curves = {
                ("", "Flow by layer"): change(first),
                ("Normalisation", "Normalised"): change(first),
                ("Normalisation", "Unnormalised"): change(first, normalised=False),
            }
            if final is not None:
                curves["Chain of thought", "Whole response"] = change(first)
                if final:
                    curves["Chain of thought", "Reasoning"] = change(first[..., :final])
                curves["Chain of thought", "Final answer"] = change(first[..., final:])
            if verdicts >= {True, False} and record.correct is not None:
                verdict = "Right answers" if record.correct else "Wrong answers"
                curves["Right and wrong", verdict] = change(first)
            if len(self.windows) > 1:
                for k, of_window in zip(self.windows, differences, strict=True):
                    curves["Windows", f"Window of {k}"] = change(of_window)
            for key, curve in curves.items():
                panels[key].append((curve, record.group))
            for word, tokens in words(record.found["pieces"]):
                by_word[word].append((np.minimum(change(first[..., tokens]), 0), record.group))
            for label, tokens in marked(record):
                panels[BY_LABEL, label].append((change(first[..., tokens]), record.group))

        pieces = [self._mean(*key, panels[key]) for key in sorted(panels, key=_place)]
        values: dict[str, Any] = {"delta": {series.name: series.y for series in pieces[0].series}}
        if labelled := [piece for piece in pieces if piece.figure == BY_LABEL]:
            values["by_label"] = {p.title: {s.name: s.y for s in p.series} for p in labelled}
        return Overview(values, [*pieces, *self._words(by_word)], self._result(pieces[0]))

    def sample(self, record: Record) -> list[Piece]:
        differences, pieces = self._differences(record)[0], record.found["pieces"]
        by_token = change(np.moveaxis(differences, -1, 0)[..., None])
        visual = self._visual_flows()
        flows, parts = visual or list(range(len(self.flows))), {}
        if final := record.found["final_answer_from"]:
            parts = {
                "Reasoning": differences[..., :final],
                "Final answer": differences[..., final:],
            }
        figure, caption = "Chain of thought", CAPTIONS["Chain of thought"]

        def token_curves(index: int) -> Curves:
            return self._curves(f"Token {pieces[index].strip()!r}", self._lines(by_token[index]))

        return [
            ColouredText(
                title="Dependence on the picture" if visual else "Dependence on the flows",
                caption="The stronger a token's colour, the more its probability drops when "
                f"{' or '.join(self.flows[i] for i in flows)} is cut, in the window of layers "
                "where it drops most. A rise counts as 0.",
                tokens=pieces,
                values=np.maximum(-by_token[:, flows].min(axis=(1, 2)), 0).tolist(),
                unit="drop in probability (%)",
                curves=_OnDemand(len(pieces), token_curves),
            ),
            self._curves("Whole answer", self._lines(change(differences)), caption=self._caption()),
            *(
                self._curves(title, self._lines(change(part)), figure=figure, caption=caption)
                for title, part in parts.items()
            ),
        ]

    def _visual_flows(self) -> list[int]:
        """The indices of the flows that start in the picture."""
        sources = [parse_flow(flow).source for flow in self.flows]
        return [index for index, source in enumerate(sources) if source in ("image", "patches")]

    def _result(self, overall: Curves) -> str:
        """The lowest point of the flows from the picture or, if there are none, of all flows."""
        lines = [overall.series[index] for index in self._visual_flows()] or overall.series
        line = min(lines, key=lambda line: min(line.y))
        layer = int(np.argmin(line.y))
        ends = (line.low[layer], line.high[layer]) if line.low and line.high else ()
        lowest = in_words(Estimate(line.y[layer], *ends), self.run.probed, "%")
        flows = "the flows from the picture" if self._visual_flows() else "these flows"
        return (
            f"Of {flows}, the answer needs {line.name} around layer {layer} most: cutting it "
            f"changes the probability by {lowest}."
        )

    def _caption(self, figure: str = "") -> str:
        return CAPTIONS[figure].format(window=self.windows[0])

    def _differences(self, record: Record) -> NDArray[Any]:
        """[windows, flows, layers, tokens]"""
        arrays = self.run.arrays(record)
        return np.asarray(arrays["cut"] - arrays["clean"])

    def _lines(self, curves: Floats) -> list[Series]:
        return [Series(*pair) for pair in zip(self.flows, curves.tolist(), strict=True)]

    def _mean(self, figure: str, title: str, samples: list[Use]) -> Curves:
        curves, groups = np.array([curve for curve, _ in samples]), [group for _, group in samples]
        series = [
            Series.of(flow, statistics.means(curves[:, index], groups), floor=-100)
            for index, flow in enumerate(self.flows)
        ]
        caption = f"{self._caption(figure)} n = {len(samples)}."
        caption += own_sources_note(self.run.probed[0])
        return self._curves(title, series, figure=figure, caption=caption, headline=not figure)

    def _words(self, by_word: dict[str, list[Use]]) -> list[Piece]:
        """Table 1: of the most frequent words, those that need the picture most and least."""
        often = np.percentile([len(uses) for uses in by_word.values()] or [0], 90)
        frequent = {
            word: uses
            for word, uses in by_word.items()
            if len(uses) > max(often, FEWEST_USES - 1)
            and len({group for _, group in uses}) >= FEWEST_PICTURES
        }
        curves = {word: np.mean([c for c, _ in uses], axis=0) for word, uses in frequent.items()}
        tables = [
            self._word_table(flow, curves, frequent)
            for flow in WORD_TABLES
            if flow in self.flows and len(curves) > 1
        ]
        listed = dict.fromkeys(str(row[0]) for table in tables for row in table.rows)
        figure = {
            "figure": "Word curves",
            "caption": "The same cuts, scored on one word. These curves are clipped: where a cut "
            "made a use of the word likelier, that use counts as 0.",
        }
        lines = [
            self._curves(f"Word {word!r}", self._lines(curves[word]), **figure) for word in listed
        ]
        return [*tables, *lines]

    def _word_table(
        self, flow: str, curves: dict[str, Floats], uses: dict[str, list[Use]]
    ) -> Table:
        drops = {word: float(own[self.flows.index(flow)].min()) for word, own in curves.items()}
        ranked = sorted(drops, key=lambda word: drops[word])
        shown = min(5, len(ranked) // 2)
        ends = {"most": ranked[:shown], "least": ranked[::-1][:shown]}
        return Table(
            title=WORD_TABLES[flow],
            caption=f"The largest and smallest drops under {flow}, among the most frequent tenth "
            f"of the words. Each has at least {FEWEST_USES} uses, on {FEWEST_PICTURES} pictures. "
            "A rise counts as 0.",
            columns=["word", "count", "drop (%)", "needs the picture"],
            rows=[[w, len(uses[w]), drops[w], end] for end, own in ends.items() for w in own],
            headline=True,
        )

    def _curves(self, title: str, series: list[Series], **more: Any) -> Curves:
        facts = self.run.manifest.checkpoint
        linear = facts and facts.linear_layers
        return Curves(
            title=title,
            x=list(range(len(series[0].y))),
            series=series,
            x_label="Layer",
            y_label=Y_LABEL,
            y_most=100,
            marks=list(linear or facts.cross_layers) if facts else [],
            marks_label="linear-attention layer" if linear else "cross-attention layer",
            **more,
        )
