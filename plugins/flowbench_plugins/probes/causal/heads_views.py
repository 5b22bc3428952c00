"""The grid and the tables of a `heads` run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flowbench import Bars, Estimate, Grid, Overview, Piece, Record, Table, in_words, statistics
from flowbench_plugins.probes.causal.charts import head_grid
from flowbench_plugins.probes.circuits.views import VERDICTS, accuracy, mean

CHANGE = "change in log P"


def overview(records: Sequence[Record], top: int, fewest_pictures: int) -> Overview:
    effect = np.mean([record.found["effect"] for record in records], axis=0)
    layers = _layers(records[0])
    values: dict[str, Any] = {"effect": effect, "chosen": records[0].found.get("chosen")}
    if tested := [record for record in records if "change" in record.found]:
        confirmation = _confirmation(tested)
        values["confirmation"] = confirmation.values
        caption = "Chosen on one half of the pictures, and measured here on the other."
        heads = _top_heads(tested, values["chosen"], caption)
        return Overview(
            values, [_grid(effect, layers), heads, *confirmation.pieces], confirmation.result
        )
    if values["chosen"]:
        why = "no probed sample lies in the half of the pictures that did not choose the heads"
    else:
        why = f"that takes {fewest_pictures} readable pictures, half to choose and half to test"
    values["unconfirmed"] = caption = f"Nothing was confirmed: {why}."
    lowest = np.argsort(effect, axis=None, kind="stable")[:top]
    places = (divmod(index, effect.shape[1]) for index in lowest.tolist())
    heads = _top_heads(records, [(layers[row], head) for row, head in places], caption)
    layer, head, change = heads.rows[0]
    assert isinstance(change, Estimate)
    result = (
        f"The loss of head {head} in layer {layer} costs most, {in_words(change, records)} in "
        "log-probability, but that was not confirmed on other pictures."
    )
    return Overview(values, [_grid(effect, layers), heads], result)


def of_sample(record: Record) -> list[Piece]:
    pieces: list[Piece] = [_grid(record.found["effect"], _layers(record))]
    if changes := record.found.get("change"):
        title = f"The first token, {record.found['token']!r}"
        rows = [list(change) for change in changes.items()]
        caption = "Its change when the run's top heads, or random ones, are edited together."
        pieces.append(Table(title=title, caption=caption, columns=["heads", CHANGE], rows=rows))
    return pieces


def _layers(record: Record) -> Sequence[int]:
    """Those that have heads: all, unless the record says otherwise."""
    return list(record.found.get("layers") or range(len(record.found["effect"])))


def _grid(effect: Any, layers: Sequence[int]) -> Grid:
    caption = (
        "A cell is one head. Its loss makes the reply less likely if orange, likelier if blue."
    )
    return head_grid("Ablating one head", effect, layers, unit=CHANGE, caption=caption)


def _top_heads(records: Sequence[Record], heads: Sequence[Sequence[int]], caption: str) -> Table:
    row_of = _layers(records[0]).index
    rows: list[list[Any]] = [
        [layer, head, mean(records, [r.found["effect"][row_of(layer)][head] for r in records])]
        for layer, head in heads
    ]
    columns = ["layer", "head", CHANGE]
    return Table(title="Top heads", caption=caption, columns=columns, rows=rows, headline=True)


def _confirmation(records: Sequence[Record]) -> Overview:
    """The top heads matter if ablating them costs more than ablating as many others."""
    names = list(records[0].found["change"])
    changes = {name: np.array([r.found["change"][name] for r in records]) for name in names}
    means = {name: mean(records, change) for name, change in changes.items()}
    excess = mean(records, changes["random ablated"] - changes["top ablated"])
    verdict = statistics.verdict(excess, [record.group for record in records])
    rows: list[list[Any]] = [["plain", 0.0, accuracy(records, None)]]
    rows += [[name, means[name], accuracy(records, name)] for name in names]
    rows.append(["random - top, ablated", excess, None])
    table = Table(
        title="On the other pictures",
        caption=f"n = {len(records)}. The top heads matter more than random ones: {verdict}.",
        columns=["heads", CHANGE, "accuracy (%)"],
        rows=rows,
        headline=True,
    )
    bars = Bars(
        title="Top and random heads",
        caption="If the top heads carry the answer, their bars are longer than the random ones'.",
        labels=names,
        values=list(means.values()),
        x_label="Heads",
        y_label="Change in log P of the first token",
    )
    found = {"verdict": verdict, "n": len(records), "change": {n: means[n].value for n in names}}
    result = (
        f"That the top heads matter more than random ones {VERDICTS[verdict]}: on pictures that "
        f"did not choose them, their loss costs a further {in_words(excess, records)} in "
        "log-probability."
    )
    return Overview(found, [table, bars], result)
