"""Puts the samples' previews into the page, shrunk if they are many."""

import base64
import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from PIL import Image

from flowbench.errors import FlowbenchError
from flowbench.report.comparison.pairing import Match
from flowbench.report.page.store import Store
from flowbench.results.records import Preview
from flowbench.results.run import Run

SHRUNK_SIDE = 288
BASE64_GROWTH = 4 / 3


class Pictures:
    """The previews of `samples`. All are shrunk if they would take more than `budget` bytes."""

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
        size = 0
        for run, name in files:
            with suppress(FlowbenchError):
                size += runs[run].file(name).stat().st_size
        self._shrink = size * BASE64_GROWTH > budget

    @property
    def n_missing(self) -> int:
        """How many of the previews added so far could not be read."""
        return list(self._stored.values()).count(None)

    def add(self, sample: Match) -> list[dict[str, Any]]:
        """The sample's media, each with its frames' numbers in the store."""
        run, previews = _previews(sample)
        return [
            {
                "name": preview.name,
                "size": preview.size,
                "frames": [self._add_frame(run, name) for name in preview.files],
            }
            for preview in previews
        ]

    def _add_frame(self, run: int, name: str) -> int | None:
        if (run, name) not in self._stored:
            self._stored[run, name] = None
            with suppress(FlowbenchError, OSError):  # a folder may be passed on without its media
                content = self._runs[run].file(name).read_bytes()
                encoded = base64.b64encode(_shrunk(content) if self._shrink else content).decode()
                self._stored[run, name] = self._store.add(f"data:image/jpeg;base64,{encoded}")
        return self._stored[run, name]


def _previews(sample: Match) -> tuple[int, list[Preview]]:
    """The first run that has the sample's previews, and those. A failed sample has none."""
    run = max(sample, key=lambda run: len(sample[run].media))
    return run, sample[run].media


def _shrunk(jpeg: bytes) -> bytes:
    picture, small = Image.open(io.BytesIO(jpeg)), io.BytesIO()
    picture.thumbnail((SHRUNK_SIDE, SHRUNK_SIDE), reducing_gap=1)
    picture.save(small, "JPEG", quality=60)
    return small.getvalue()
