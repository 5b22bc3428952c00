"""Puts the samples' previews into the page, shrunk if they are many."""

import io
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from PIL import Image

from flowbench.errors import FlowbenchError
from flowbench.report.comparison.pairing import Match
from flowbench.report.page.store import Store
from flowbench.results.records import Preview
from flowbench.results.run import Run

SMALLEST_SIDE = 160
BASE64_GROWTH = 4 / 3
QUALITY, QUALITY_SAVING = 60, 0.6
"""The JPEG quality of a shrunk preview, and the share of the bytes that this alone leaves."""


class Pictures:
    """The previews of `samples`, shrunk so that they take about `budget` bytes at most."""

    def __init__(
        self, runs: Sequence[Run], store: Store, samples: Iterable[Match], budget: float
    ) -> None:
        self._runs, self._store = runs, store
        self._stored: dict[tuple[int, str], int | None] = {}
        files = {
            (run, name)
            for run, previews in map(_previews, samples)
            for preview in previews
            for name in preview.files
        }
        self._room = budget / BASE64_GROWTH
        self._waiting = 0
        """The bytes of the previews that are not added yet."""
        for run, name in files:
            with suppress(FlowbenchError):
                self._waiting += runs[run].file(name).stat().st_size

    @property
    def n_missing(self) -> int:
        """How many of the previews added so far could not be read."""
        return list(self._stored.values()).count(None)

    def add(self, sample: Match, *, in_full: bool) -> list[dict[str, Any]]:
        """The sample's media, each with its frames' numbers in the store."""
        run, previews = _previews(sample)
        return [
            {
                "name": preview.name,
                "size": preview.size,
                "frames": [self._add_frame(run, name, in_full) for name in preview.files],
            }
            for preview in previews
        ]

    def _add_frame(self, run: int, name: str, in_full: bool) -> int | None:
        if (run, name) not in self._stored:
            self._stored[run, name] = None
            with suppress(FlowbenchError, OSError):  # a folder may be passed on without its media
                jpeg = self._runs[run].file(name).read_bytes()
                share = self._room / max(self._waiting, 1)
                self._waiting -= len(jpeg)
                jpeg = jpeg if in_full or share >= 1 else _shrunk(jpeg, max(share, 0))
                self._room -= len(jpeg)
                self._stored[run, name] = self._store.add_bytes(jpeg)
        return self._stored[run, name]


def _previews(sample: Match) -> tuple[int, list[Preview]]:
    """The first run that has the sample's previews, and those. A failed sample has none."""
    run = max(sample, key=lambda run: len(sample[run].media))
    return run, sample[run].media


def _shrunk(jpeg: bytes, share: float) -> bytes:
    """To about this share of its bytes."""
    picture, small = Image.open(io.BytesIO(jpeg)), io.BytesIO()
    side = max(int(max(picture.size) * math.sqrt(share / QUALITY_SAVING)), SMALLEST_SIDE)
    picture.thumbnail((side, side), reducing_gap=1)
    picture.save(small, "JPEG", quality=QUALITY, optimize=True)
    return small.getvalue()
