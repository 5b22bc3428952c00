from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import flowbench
from flowbench import (
    Bars,
    Explanation,
    Finding,
    FrameOrder,
    NotApplicable,
    Overview,
    Piece,
    Probe,
    Record,
    Run,
    Sample,
    Table,
    UsageError,
    reordered,
)
from flowbench_plugins.probes.circuits import setup, views
from flowbench_plugins.probes.terms import CIRCUITPROBE

ORDERS: tuple[FrameOrder, ...] = ("reversed", "swapped", "shuffled")
PLAIN = "plain"


class FrameOrders(Probe):
    """Answer with a video reversed, with two neighbours swapped, and shuffled (CircuitProbe)."""

    name = "frame_order"

    def check(self, samples: Sequence[Sample]) -> None:
        if not any(media.is_video for sample in samples for media in sample.media):
            raise UsageError("frame_order needs videos: use star, or custom with a video column.")

    def run(self, trace: flowbench.Trace) -> Finding:
        if not trace.clips or len((clip := trace.clips[0]).frames) < 2:
            raise NotApplicable("The sample has no video of several frames.")
        video = replace(trace.sample.media[0], load=lambda: clip, outline=None)
        decoded = replace(trace.sample, media=(video,), regions=())
        answer = setup.right_answer(trace)
        replies: dict[str, flowbench.Trace | flowbench.Reply] = {}
        probability = {PLAIN: setup.probability(trace, answer)}
        for order in ORDERS:
            asked = trace.ask(media=reordered(decoded, order, len(clip.frames)).media)
            replies[order], probability[order] = asked.as_answer(), setup.probability(asked, answer)
            del asked  # a long video's keys are freed before the next are made
        return Finding({"probability": probability}, conditions=replies)

    def explain(self) -> Explanation:
        return Explanation(
            "To see whether the model uses the order of a video's frames, it answered again with "
            "the frames reordered.",
            paper=CIRCUITPROBE,
            terms={"swapped": "two neighbouring frames change places"} | views.P_ANSWER,
        )

    def summarise(self, run: Run) -> Overview:
        records = run.probed
        accuracy = {PLAIN: views.accuracy(records, None)}
        accuracy |= {order: views.accuracy(records, order) for order in ORDERS}
        chance = {order: views.probability(records, order) for order in accuracy}
        rows: list[list[Any]] = [[o, accuracy[o], chance[o], len(records)] for o in accuracy]
        columns = ["frames", "accuracy (%)", "P(answer) (%)", "n"]
        caption = "A model that ignores the order of the frames does alike on all of these."
        pieces: list[Piece] = [
            Table(title="Frame order", caption=caption, columns=columns, rows=rows, headline=True)
        ]
        if scored := {order: share for order, share in accuracy.items() if share}:
            pieces.append(
                Bars(
                    title="Accuracy by frame order",
                    caption=caption,
                    labels=list(scored),
                    values=list(scored.values()),
                    x_label="Frames",
                    y_label="Accuracy (%)",
                )
            )
        return Overview({"accuracy": {o: share.value / 100 for o, share in scored.items()}}, pieces)

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        rows = [[order, 100 * chance] for order, chance in record.found["probability"].items()]
        caption, columns = "Its probability under each order of the frames.", ["frames", "P (%)"]
        return [Table(title="The right answer", caption=caption, columns=columns, rows=rows)]
