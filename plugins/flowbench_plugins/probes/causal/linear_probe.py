"""How well a linear classifier reads a label from saved states, layer by layer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowbench import (
    Curves,
    Estimate,
    Overview,
    Piece,
    Record,
    Run,
    Series,
    Table,
    in_words,
    statistics,
)

PENALTIES = np.logspace(0, 5, 6)
"""Each fold picks its ridge penalty among these, on its training samples."""


class Accuracies(NamedTuple):
    """One for each layer, on pictures that the classifier was not fitted on."""

    true: list[Estimate]
    shuffled: list[Estimate]
    """With the labels shuffled over the samples."""
    labels: Sequence[str]
    records: Sequence[Record]


def read_labels(
    run: Run, records: Sequence[Record], labels: Sequence[str], group: str, folds: int
) -> Accuracies | None:
    """None unless two labels each stand on as many pictures as there are folds.

    Samples with a rarer label are left out, since a fold might have no example to learn it from.
    """
    pictures = [record.group for record in records]
    spread = Counter(label for label, _ in set(zip(labels, pictures, strict=True)))
    usable = [index for index, label in enumerate(labels) if spread[label] >= folds]
    labels, pictures = ([values[index] for index in usable] for values in (labels, pictures))
    if len(set(labels)) < 2:
        return None
    name, seed = f"{group}.mean", run.manifest.seed
    states = np.stack([run.arrays(records[index], name)[name] for index in usable], axis=1)
    shuffled = np.random.default_rng(seed).permutation(labels)
    true, control = (
        [_accuracy(of_layer, given, pictures, folds, seed) for of_layer in states]
        for given in (np.array(labels), shuffled)
    )
    return Accuracies(true, control, labels, [records[index] for index in usable])


def shown(results: Mapping[str, Accuracies | None], layers: Sequence[int], target: str) -> Overview:
    """The summary's values, a panel for each group, and a table."""
    found = {name: result for name, result in results.items() if result}
    values: dict[str, Any] = {"layers": layers, "accuracy": {}, "shuffled": {}}
    pieces: list[Piece] = []
    rows: list[list[Any]] = []
    sentence, highest = "None could be fitted here: too few pictures share a label.", -1.0
    for name, (true, shuffled, labels, records) in found.items():
        values["accuracy"][name] = [point.value for point in true]
        values["shuffled"][name] = [point.value for point in shuffled]
        lines = {"true labels": true, "shuffled labels": shuffled}
        pieces.append(
            Curves(
                title=name,
                figure="Linear probe",
                caption="Where the true labels lie above the shuffled ones, the group's state "
                "holds the label. Each picture is predicted from others.",
                x=list(layers),
                series=[Series.of(key, [p.percent for p in line]) for key, line in lines.items()],
                x_label="Layer",
                y_label="Accuracy (%)",
            )
        )
        best = int(np.argmax(values["accuracy"][name]))
        commonest = 100 * max(Counter(labels).values()) / len(labels)
        accuracies = true[best].percent, shuffled[best].percent, commonest
        rows.append([name, layers[best], *accuracies, len(set(labels)), len(labels)])
        if true[best].value > highest:
            highest, accuracy = true[best].value, in_words(true[best].percent, records, "%")
            sentence = (
                f"It does best on “{name}” in layer {layers[best]}, at {accuracy}, where guessing "
                f"gets {commonest:.0f}%."
            )
    caption = f"The label is the sample's {target}. The best of many layers flatters a little."
    if lacking := [name for name in results if name not in found]:
        caption = (
            f"No linear probe for {', '.join(lacking)}: it takes two values of {target} that each "
            "stand on as many pictures as there are folds."
        )
    columns = ["best layer", "accuracy (%)", "shuffled (%)", "commonest (%)", "labels", "n"]
    table = Table(
        title="Best layers", caption=caption, columns=["group", *columns], rows=rows, headline=True
    )
    return Overview(values, [*pieces, table], sentence)


def _accuracy(
    states: NDArray[Any], labels: NDArray[Any], pictures: Sequence[str], folds: int, seed: int
) -> Estimate:
    """`states` is [samples, hidden]."""
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.model_selection import GroupKFold, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    classifier = make_pipeline(StandardScaler(), RidgeClassifierCV(PENALTIES))
    parts = GroupKFold(folds, shuffle=True, random_state=seed % 2**32)
    predicted = cross_val_predict(
        classifier, states.astype(float), labels, groups=pictures, cv=parts
    )
    return statistics.share(predicted == labels, pictures)
