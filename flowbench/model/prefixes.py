"""Computes each scene's keys once, and keeps them while a trace uses them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowbench.engine.branch import Branch, Prefill
from flowbench.engine.decoder import Decoder
from flowbench.engine.devices import upload
from flowbench.engine.feed import Feed
from flowbench.engine.prefill import prefill
from flowbench.errors import UsageError
from flowbench.model import vision
from flowbench.model.adapter import Adapter
from flowbench.model.clock import Clock
from flowbench.model.scenes import Scene
from flowbench.model.tiles import Tiles


class Prefixes:
    """The latest scene is kept even with no trace, for a caller who asks one question at a time."""

    def __init__(self, decoder: Decoder, adapter: Adapter, clock: Clock) -> None:
        self._decoder, self._adapter, self._clock = decoder, adapter, clock
        self.scenes: WeakValueDictionary[Hashable, Scene] = WeakValueDictionary()
        """By `scene_key`."""
        self._computed: WeakValueDictionary[Scene, Prefill] = WeakValueDictionary()
        self._ranked: WeakValueDictionary[Hashable, Prefill] = WeakValueDictionary()
        self._latest: Prefill | None = None
        self._tiles = Tiles(decoder.budget.ahead)

    def of(self, scenes: Sequence[Scene]) -> list[Prefill]:
        """Those that are new go through the vision tower and the decoder together."""
        known = {scene: self._computed.get(scene) for scene in scenes}
        if new := [scene for scene, prefix in known.items() if prefix is None]:
            self._latest = None  # frees its keys before the new ones are made
            with self._clock("vision"):
                feeds = self.feeds(new)
            with self._clock("prompt"):
                shared = (feed.first_rows(s.length) for feed, s in zip(feeds, new, strict=True))
                prefixes = prefill(self._decoder, [Branch(feed, None) for feed in shared])
            self._computed.update(zip(new, prefixes, strict=True))
            self._latest = prefixes[-1]
        return [self._computed[scene] for scene in scenes]

    def feeds(self, scenes: Sequence[Scene]) -> list[Feed]:
        with self._tiles.one_at_a_time(self._decoder.model):
            return vision.feeds(self._decoder, self._adapter, [s.encoding for s in scenes])

    def ranked(self, feed: Feed, positions: NDArray[Any], given: ArrayLike) -> Prefill:
        """The keys of the feed's scene, with these ranks for the patches at these positions."""
        ranks = np.asarray(given)
        if ranks.shape != positions.shape or ranks.dtype.kind not in "iu" or (ranks < 0).any():
            raise UsageError(f"Give a whole number from 0 for each of {len(positions)} patches.")
        key = id(feed.embeddings), tuple(ranks.tolist())  # the entry keeps the embeddings alive
        if (prefix := self._ranked.get(key)) is None:
            [prefix] = prefill(self._decoder, [Branch(_with_ranks(feed, positions, ranks), None)])
            self._ranked[key] = prefix
        return prefix


def _with_ranks(feed: Feed, patches: NDArray[Any], ranks: NDArray[Any]) -> Feed:
    """The feed without its `text`. If positions have several axes, all get the same."""
    n_rows, device = len(feed.embeddings), feed.embeddings.device
    is_patch = np.isin(np.arange(n_rows), patches)
    by_row = np.zeros(n_rows, dtype=np.int64)
    by_row[patches] = ranks
    # Any row but a patch is a run by itself.
    opens_run = ~(is_patch & np.append(False, is_patch[:-1]))
    run = opens_run.cumsum() - 1
    lengths = np.maximum.reduceat(by_row, np.flatnonzero(opens_run)) + 1
    positions = upload((lengths.cumsum() - lengths)[run] + by_row, device)
    return replace(
        feed,
        positions=positions.to(feed.positions.dtype).expand_as(feed.positions),
        blocks=upload(np.where(is_patch, run, -1), device),
        ranks=upload(by_row, device),
        blocks_in_windows_only=False,
        text=None,
        text_start=None,
    )
