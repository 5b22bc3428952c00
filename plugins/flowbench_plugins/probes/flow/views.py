"""FG-TRACER's analyses, all from the stored per-token log-probabilities."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowbench import (
    ColouredText,
    Curves,
    Overview,
    Piece,
    Record,
    Run,
    Series,
    Table,
    parse_flow,
    statistics,
)

Floats = NDArray[np.float64]
Y_LABEL = "Change in probability (%)"


def change(differences: NDArray[Any], *, normalised: bool = True) -> Floats:
    """Eq. 8, in percent, from log q - log p with the tokens on the last axis."""
    total = differences.sum(axis=-1, dtype=np.float64)
    exponent = total / differences.shape[-1] if normalised else total
    return np.asarray(100 * np.expm1(np.minimum(exponent, 100)))  # the cap keeps squares finite


def words(pieces: Sequence[str]) -> Iterator[tuple[str, slice]]:
    """Each word in lower case, and its tokens."""
    ends = np.cumsum([len(piece) for piece in pieces])
    for word in re.finditer(r"[^\W_]+(?:['’.,-][^\W_]+)*", "".join(pieces)):
        first, final = np.searchsorted(ends, [word.start() + 1, word.end()]).tolist()
        yield word[0].lower(), slice(first, final + 1)


@dataclass(frozen=True)
class FlowViews:
    run: Run
    flows: list[str]
    windows: list[int]

    def overview(self) -> Overview:
        panels: dict[tuple[str, str], list[tuple[Floats, str]]] = defaultdict(list)
        by_word: dict[str, list[Floats]] = defaultdict(list)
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
                by_word[word].append(np.minimum(change(first[..., tokens]), 0))

        pieces = [self._mean(*key, samples) for key, samples in panels.items()]
        pieces.sort(key=lambda piece: piece.figure)
        values = {"delta": {series.name: series.y for series in pieces[0].series}}
        return Overview(values, [*pieces, *self._words(by_word)])

    def sample(self, record: Record) -> list[Piece]:
        differences, pieces = self._differences(record)[0], record.found["pieces"]
        by_token = [change(differences[..., [index]]) for index in range(len(pieces))]
        sources = [parse_flow(flow).source for flow in self.flows]
        visual = [index for index, source in enumerate(sources) if source in ("image", "patches")]
        flows = visual or list(range(len(self.flows)))
        return [
            ColouredText(
                title="Dependence on the picture" if visual else "Dependence on the flows",
                caption="Each token's largest drop in any window, under "
                f"{' or '.join(self.flows[i] for i in flows)}. Choose a token to see its curves.",
                tokens=pieces,
                values=[max(0.0, -curves[flows].min()) for curves in by_token],
                unit="drop in probability (%)",
                curves=[
                    self._curves(f"Token {piece.strip()!r}", self._lines(curves))
                    for piece, curves in zip(pieces, by_token, strict=True)
                ],
            ),
            self._curves("Whole answer", self._lines(change(differences))),
        ]

    def _differences(self, record: Record) -> NDArray[Any]:
        """[windows, flows, layers, tokens]"""
        arrays = self.run.arrays(record)
        return np.asarray(arrays["cut"] - arrays["clean"])

    def _lines(self, curves: Floats) -> list[Series]:
        return [Series(*pair) for pair in zip(self.flows, curves.tolist(), strict=True)]

    def _mean(self, figure: str, title: str, samples: list[tuple[Floats, str]]) -> Curves:
        curves, groups = np.array([curve for curve, _ in samples]), [group for _, group in samples]
        series = [
            Series.of(flow, statistics.means(curves[:, index], groups), floor=-100)
            for index, flow in enumerate(self.flows)
        ]
        has_bands = any(line.low for line in series)
        caption = f"n = {len(samples)}{'; bands are 95% intervals' if has_bands else ''}."
        return self._curves(title, series, figure=figure, caption=caption, headline=not figure)

    def _words(self, by_word: dict[str, list[Floats]]) -> list[Piece]:
        """Table 1: of the most frequent words, those that need the picture most and least."""
        if "image->text" not in self.flows or not by_word:
            return []
        often = np.percentile([len(seen) for seen in by_word.values()], 90)
        curves = {w: np.mean(seen, axis=0) for w, seen in by_word.items() if len(seen) > often}
        drops = {
            w: float(curve[self.flows.index("image->text")].min()) for w, curve in curves.items()
        }
        ranked = sorted(drops, key=lambda word: drops[word])
        shown = min(5, len(ranked) // 2)
        most, least = ranked[:shown], ranked[::-1][:shown]
        if not most:
            return []
        table = Table(
            title="Words",
            caption="Of the most frequent tenth of the words: the largest and smallest drops under "
            "image->text.",
            columns=["word", "count", "drop (%)", "needs the picture"],
            rows=[
                [w, len(by_word[w]), drops[w], "most" if w in most else "least"]
                for w in most + least
            ],
            headline=True,
        )
        lines = [
            self._curves(f"Word {w!r}", self._lines(curves[w]), figure="Word curves")
            for w in most + least
        ]
        return [table, *lines]

    def _curves(self, title: str, series: list[Series], **more: Any) -> Curves:
        facts = self.run.manifest.checkpoint
        return Curves(
            title=title,
            x=list(range(len(series[0].y))),
            series=series,
            x_label="Layer",
            y_label=Y_LABEL,
            marks=list(facts.cross_layers) if facts else [],
            marks_label="cross-attention layer",
            **more,
        )
