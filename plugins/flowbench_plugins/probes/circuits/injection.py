from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

import flowbench
from flowbench import (
    Bars,
    Capability,
    Estimate,
    Explanation,
    Finding,
    NotApplicable,
    Overview,
    Piece,
    Probe,
    Record,
    Run,
    Sample,
    Table,
)
from flowbench_plugins.probes.circuits import setup, views
from flowbench_plugins.probes.circuits.labels import (
    Label,
    action_of,
    right_description,
    wrong_description,
)
from flowbench_plugins.probes.options import Several
from flowbench_plugins.probes.terms import CIRCUITPROBE

PLAIN, ABLATED, RIGHT_NAME = "plain", "ablated", "right name"
LABELS: dict[Label, str] = {
    "name": "name",
    "position": "name and position",
    "action": "name and action",
    "both": "name, position and action",
}
RUNS = (
    PLAIN,
    ABLATED,
    *(f"{side} {text}" for text in LABELS.values() for side in ("right", "wrong")),
)


class Injection(Probe):
    """Replace the object's patches by the text embedding of its name (CircuitProbe, Eq. 6)."""

    name = "injection"
    keep = "all"
    changes_answer = True
    needs = (Capability.PATCH_STATES,)

    labels: Several[Label] = Field(list(get_args(Label)))
    """What is injected beside the name alone: the name with its position, the action, or both."""
    wrong_name: str | None = None
    """The control. By default, the name of another sample's object, drawn by the seed."""
    reference: PositiveInt = 16
    """How many of the task's pictures or videos make the mean patch of the ablated run."""

    _names: list[str]
    _actions: list[str]
    _mean: NDArray[np.float32]

    def check(self, samples: Sequence[Sample]) -> None:
        setup.require_boxes(self.name, samples)

    def prepare(self, model: flowbench.Model, samples: Sequence[Sample], seed: int) -> None:
        self._names = sorted({sample.names[0] for sample in samples if sample.names})
        self._actions = sorted(set(filter(None, map(action_of, samples))))
        self._mean = setup.mean_patch(model, samples, seed, self.reference)

    def run(self, trace: flowbench.Trace) -> Finding:
        patches = trace.object_patches()
        if not trace.sample.names:
            raise NotApplicable("The sample's object has no name.")
        right = right_description(trace)
        wrong = wrong_description(trace, right, self._names, self._actions)
        wrong = wrong._replace(name=self.wrong_name or wrong.name)
        injected = {
            f"{side} {text}": words
            for label, text in LABELS.items()
            for side, description in (("right", right), ("wrong", wrong))
            if label in ("name", *self.labels) and (words := description.words(label))
        }
        features = {ABLATED: self._mean} | {
            run: trace.model.embedding(words) for run, words in injected.items()
        }

        answer = setup.right_answer(trace)
        probability = {PLAIN: setup.probability(trace, answer)}
        replies: dict[str, flowbench.Trace | flowbench.Reply] = {}
        for run, vector in features.items():
            edited = trace.replace_patches(patches, vector)
            probability[run] = setup.probability(edited, answer)
            replies[run] = edited if run == RIGHT_NAME else edited.as_answer()
        names = {"name": right.name, "wrong_name": wrong.name}
        return Finding(
            names | {"injected": injected, "probability": probability},
            {"patches": trace.patches.table(), "object": patches},
            answer=replies.pop(RIGHT_NAME),
            conditions=replies,
        )

    def explain(self) -> Explanation:
        return Explanation(
            "To see whether an object's patches act as a word would, they were replaced by the "
            "text embedding of the object's name.",
            paper=CIRCUITPROBE,
            terms={
                ABLATED: "the object's patches are replaced by an average patch",
                RIGHT_NAME: "they are replaced by the object's name, alone or with where it is and "
                "what is done to it",
                "wrong name": "a control: the same, with the words of other samples",
            }
            | views.P_ANSWER,
        )

    def summarise(self, run: Run) -> Overview:
        rows: list[list[Any]] = []
        bars: dict[str, Estimate] = {}
        for name in RUNS:
            if records := _having(run.probed, name):
                answered = [r for r in records if r.baseline and r.baseline.correct]
                if share := _accuracy(answered, name):
                    bars[name] = share
                overall = _accuracy(records, name), views.probability(records, name)
                rows.append([name, *overall, len(records), share, len(answered)])
        caption = (
            "A row for each thing that took the place of the object's patches. The last two "
            "columns are of the samples that the plain model answers rightly."
        )
        if {"action", "both"} & set(self.labels) and not any("action" in row[0] for row in rows):
            caption += " No sample names an action."
        columns = ["object tokens", "accuracy (%)", "P(answer) (%)", "n", "still right (%)", "of"]
        pieces: list[Piece] = [
            Table(title="Injection", caption=caption, columns=columns, rows=rows, headline=True)
        ]
        if bars:
            pieces.append(
                Bars(
                    title="Injection, on rightly answered samples",
                    caption="The share of the plain model's right answers that stay right.",
                    labels=list(bars),
                    values=list(bars.values()),
                    x_label="Object tokens",
                    y_label="Accuracy (%)",
                )
            )
        gains = {}
        for equation, base, rival in (
            ("Eq. 6", PLAIN, "its own patches do"),
            ("Eq. 6, ablated", ABLATED, "an average patch does"),
        ):
            records = _having(run.probed, base)
            chances = (record.found["probability"] for record in records)
            gain = [chance[RIGHT_NAME] - chance[base] for chance in chances]
            words = f"the object's name makes the right answer likelier than {rival}"
            gains[equation] = views.Claim(words, f"P(answer): name - {base}", records, gain)
        claims = views.claims(gains, main=["Eq. 6"])
        return Overview(claims.values, [*pieces, *claims.pieces], claims.result)

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        found = record.found
        names = {RIGHT_NAME: found["name"], "wrong name": found["wrong_name"]}
        words = found.get("injected", names)
        rows = [[name, words.get(name, ""), 100 * p] for name, p in found["probability"].items()]
        return [
            views.chosen_tokens(run, record, "Replaced tokens"),
            Table(
                title="The right answer",
                caption="Its probability with each thing in place of the object's patches.",
                columns=["object tokens", "words", "P (%)"],
                rows=rows,
            ),
        ]


def _having(records: Sequence[Record], name: str) -> list[Record]:
    return [record for record in records if name in record.found["probability"]]


def _accuracy(records: Sequence[Record], name: str) -> Estimate | None:
    """The answer under the right name is the record's own, and the plain one its baseline."""
    if name == RIGHT_NAME:
        return views.own_accuracy(records)
    return views.accuracy(records, None if name == PLAIN else name)
