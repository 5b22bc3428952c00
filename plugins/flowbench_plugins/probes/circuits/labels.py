"""The words that are injected in place of an object: its name, its position and the action."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

import flowbench
from flowbench import Sample

Label = Literal["name", "position", "action", "both"]
POSITIONS = (
    ("top left", "top", "top right"),
    ("left", "middle", "right"),
    ("bottom left", "bottom", "bottom right"),
)
SPARE_NAMES, SPARE_ACTIONS = ("lamp", "horse", "guitar"), ("thrown", "washed", "opened")
"""For a task in which all samples have the same."""
_ACTION = re.compile(r"\bwas (.+) by the person\b")


class Description(NamedTuple):
    """What can be said of an object."""

    name: str
    position: str
    action: str | None

    def words(self, label: Label) -> str | None:
        """Such as "cup left put down". None if it lacks the action.

        Their embeddings are averaged, so each filler word would dilute the name.
        """
        words = f"{self.name} {self.position}" if label in ("position", "both") else self.name
        if label in ("action", "both"):
            return self.action and f"{words} {self.action}"
        return words


def action_of(sample: Sample) -> str | None:
    """The one that the task gives, or that of STAR's "Which object was ... by the person?"."""
    asked = _ACTION.search(sample.bare_question)
    return sample.extra.get("action") or (asked[1] if asked else None)


def right_description(trace: flowbench.Trace) -> Description:
    """The position is the cell of a 3 by 3 grid that holds the mean of the boxes' centres."""
    sample = trace.sample
    centres = [
        np.reshape(region.box, (2, 2)).mean(axis=0) / trace.clips[region.media].size
        for region in sample.regions
    ]
    column, row = (3 * np.mean(centres, axis=0)).astype(int).clip(0, 2)
    return Description(sample.names[0], POSITIONS[row][column], action_of(sample))


def wrong_description(
    trace: flowbench.Trace, right: Description, names: Sequence[str], actions: Sequence[str]
) -> Description:
    """Each part is another one, drawn by the seed from those of the task."""

    def other(purpose: str, own: Iterable[str | None], *pools: Sequence[str]) -> str:
        options = ([words for words in pool if words not in own] for pool in pools)
        return str(trace.random(purpose).choice(next(filter(None, options))))

    return Description(
        other("", trace.sample.names, names, SPARE_NAMES),
        other("position", [right.position], [cell for row in POSITIONS for cell in row]),
        right.action and other("action", [right.action], actions, SPARE_ACTIONS),
    )
