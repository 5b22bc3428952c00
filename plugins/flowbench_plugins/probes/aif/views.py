"""Tables and figures of an AIF run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from flowbench import (
    Bars,
    Curves,
    Estimate,
    Overlay,
    Overview,
    Piece,
    Record,
    Run,
    Series,
    Shading,
    Table,
    statistics,
)


def overview(run: Run, ratios: Sequence[float]) -> Overview:
    chosen = [record.found["ratio"] for record in run.probed]
    counts = Counter(chosen)
    histogram = {f"{ratio:g}": counts[ratio] for ratio in sorted({*ratios, *chosen})}
    values: dict[str, Any] = {"ratios": histogram, "mean_ratio": sum(chosen) / len(chosen)}
    pieces: list[Piece] = [
        Bars(
            title="Chosen ratios",
            caption=f"Mean {values['mean_ratio']:.2f}.",
            labels=list(histogram),
            values=[Estimate(count) for count in histogram.values()],
            x_label="Share of patches masked",
            y_label="Samples",
            headline=True,
        )
    ]
    names = [f"ratio {ratio}" for ratio in ratios]
    swept = [r for r in run.probed if names[0] in r.conditions and r.score is not None]
    if swept:
        groups = [record.group for record in swept]
        answers = [[r.baseline or r, *(r.conditions[name] for name in names)] for r in swept]
        right = [[bool(answer.correct) for answer in row] for row in answers]
        unread = [[answer.unreadable for answer in row] for row in answers]
        oracle = statistics.share([any(row[1:]) for row in right], groups)
        values["oracle"] = asdict(oracle)
        pieces += [
            Curves(
                title="Answers by mask ratio",
                x=[0, *ratios],
                series=[
                    Series.of("right", _share_by_ratio(right, groups)),
                    Series.of("unreadable", _share_by_ratio(unread, groups)),
                ],
                x_label="Share of patches masked",
                y_label="Samples (%)",
            ),
            Table(
                title="Oracle",
                caption="Right if any of the nine ratios is. It reads the labels: an upper bound.",
                columns=["", "accuracy (%)"],
                rows=[["oracle (upper bound)", oracle.percent]],
                headline=True,
            ),
        ]
    return Overview(values, pieces)


def _share_by_ratio(flags: list[list[bool]], groups: list[str]) -> list[Estimate]:
    """In percent, from [samples, ratios]."""
    return [statistics.share(column, groups).percent for column in zip(*flags, strict=True)]


def sample(run: Run, record: Record, ratios: Sequence[float]) -> list[Piece]:
    arrays, found = run.arrays(record), record.found
    maps = {"attention": "attention", "attention_after": "attention after", "entropy": "entropy"}
    shadings = [Shading(name, arrays[key].tolist()) for key, name in maps.items() if key in arrays]
    return [
        Overlay(
            title="Mask and attention",
            caption=f"The text cannot see the masked patches. There are {found['patches']} in all.",
            patches=arrays["patches"].tolist(),
            shadings=[Shading("mask", chosen=found["masked"], hide=True), *shadings],
        ),
        Curves(
            title="Entropy against ratio",
            x=[0, *ratios],
            series=[Series("patches that stay", found["entropy_by_ratio"])],
            x_label="Share of patches masked",
            y_label="Entropy of attention (nats)",
            marks=[found["ratio"]],
            marks_label="chosen ratio",
        ),
    ]
