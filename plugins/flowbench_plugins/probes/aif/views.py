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

NEARLY_ALL = 0.9
FEWEST_TO_TELL = 10
"""With fewer samples, one ratio for all of them says nothing about the rule."""
ORDERS = {
    "low_entropy": "the patches whose attention is least evenly spread over the layers",
    "low_attention": "the patches that get the least attention",
    "high_attention": "the patches that get the most attention",
    "random": "patches drawn at random",
}
"""What each control masks in place of AIF's patches."""
TERMS = {
    "aif": "adaptive information flow: the model with the mask",
    "ratio": "the share of the patches that is masked",
    "entropy": "how evenly attention is spread: a patch's over the layers, or all over the patches",
    "gain": "the rule that takes the ratio at which attention on the other patches is most even",
    "shift": "the rule that takes the ratio at which the evenness of that attention changes most",
    "normalised": "the rule shift, with the evenness scaled to the number of patches that stay",
    "pruning": "a control that hides the masked patches from the other patches too",
    "spare_sinks": "a control that never masks the tenth of the patches with the most attention",
    "no_picture": "a control that asks the question alone",
    "oracle": "the best ratio for each sample, chosen by looking at its right answer",
} | {name: f"a control that masks {patches}" for name, patches in ORDERS.items()}


def overview(run: Run, ratios: Sequence[float], rule: str | None) -> Overview:
    """`rule` is None where the user fixed the ratio."""
    chosen = [record.found["ratio"] for record in run.probed]
    counts = Counter(chosen)
    histogram = {f"{ratio:g}": counts[ratio] for ratio in sorted({*ratios, *chosen})}
    values: dict[str, Any] = {"ratios": histogram, "mean_ratio": sum(chosen) / len(chosen)}
    pieces: list[Piece] = [
        _ratio_of(run.probed[0])
        if len(chosen) == 1
        else Bars(
            title="Chosen ratios",
            caption="How many samples had each share of their patches masked. "
            f"Mean {values['mean_ratio']:.2f}.{_stuck(counts, ratios, rule)}",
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
                caption="The answers when every sample gets the same ratio; 0 is the plain model.",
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
    if boxed := [record for record in run.probed if "object" in record.found]:
        values["object"], table = _object_patches(boxed)
        pieces.append(table)
    return Overview(values, pieces)


def _ratio_of(record: Record) -> Table:
    """For a run of one sample, as after `ask`, which has nothing to count."""
    return Table(
        title="Chosen ratio",
        caption="The share of the picture's patches that the text could not see.",
        columns=["sample", "ratio"],
        rows=[[record.id, f"{record.found['ratio']:g}"]],
        headline=True,
    )


def _stuck(counts: Counter[float], ratios: Sequence[float], rule: str | None) -> str:
    """A sentence, if the rule gave nearly all samples the lowest ratio, or the highest."""
    total = counts.total()
    for ratio, end in ((ratios[0], "lowest"), (ratios[-1], "highest")):
        if rule and total >= FEWEST_TO_TELL and counts[ratio] >= NEARLY_ALL * total:
            return (
                f" {counts[ratio]} of {total} samples take {ratio:g}, the {end} ratio: "
                f"the rule {rule} does not adapt to the picture here."
            )
    return ""


def _object_patches(records: Sequence[Record]) -> tuple[dict[str, Any], Table]:
    """Whether low entropy finds the object better than high attention does."""
    by_size = sorted(records, key=lambda record: record.found["object"]["size"])
    first, second = len(by_size) // 3, 2 * len(by_size) // 3
    classes = {"small": by_size[:first], "medium": by_size[first:second], "large": by_size[second:]}
    values = {}
    rows: list[list[Any]] = []
    for name, members in ({"all": by_size} | (classes if first else {})).items():
        groups = [record.group for record in members]
        shares = {
            key: statistics.share([record.found["object"][key] for record in members], groups)
            for key in ("size", "low_entropy", "high_attention")
        }
        values[name] = {key: asdict(share) for key, share in shares.items()}
        size, *at_the_top = (share.percent for share in shares.values())
        rows.append([name, len(members), size.value, *at_the_top])
    return values, Table(
        title="Object patches",
        caption="The share of an object's patches that are among the fifth of lowest entropy, and "
        "among the fifth with the most attention. Chance is 20%. Small, medium and large are "
        "thirds of this run's objects.",
        columns=["objects", "n", "of the patches (%)", "low entropy (%)", "high attention (%)"],
        rows=rows,
        headline=True,
    )


def _share_by_ratio(flags: list[list[bool]], groups: list[str]) -> list[Estimate]:
    """In percent, from [samples, ratios]."""
    return [statistics.share(column, groups).percent for column in zip(*flags, strict=True)]


def sample(run: Run, record: Record, ratios: Sequence[float]) -> list[Piece]:
    arrays, found = run.arrays(record), record.found
    attention = {"attention": arrays["attention"]}
    if "attention_after" in arrays:
        attention = {
            "attention before": arrays["attention"],
            "attention after": arrays["attention_after"],
        }
    shadings = [Shading(name, heat.tolist(), scale="attention") for name, heat in attention.items()]
    shadings.append(Shading("entropy", arrays["entropy"].tolist()))
    return [
        Overlay(
            title="Mask and attention",
            caption=f"The text cannot see the masked patches. There are {found['patches']} patches "
            "in all. Attention is the text's to each patch, as a mean over the layers.",
            patches=arrays["patches"].tolist(),
            shadings=[Shading("mask", chosen=found["masked"], hide=True), *shadings],
        ),
        Curves(
            title="Entropy against ratio",
            caption="How evenly attention is spread over the patches that stay, as more are "
            "masked.",
            x=[0, *ratios],
            series=[Series("patches that stay", found["entropy_by_ratio"])],
            x_label="Share of patches masked",
            y_label="Entropy of attention (nats)",
            marks=[found["ratio"]],
            marks_label="chosen ratio",
        ),
    ]
