"""Computes each scene's keys once, and keeps them while a trace uses them."""

from collections.abc import Hashable, Sequence
from weakref import WeakValueDictionary

from flowbench.engine.branch import Branch, Prefill
from flowbench.engine.decoder import Decoder
from flowbench.engine.prefill import prefill
from flowbench.model import vision
from flowbench.model.adapter import Adapter
from flowbench.model.clock import Clock
from flowbench.model.scenes import Scene


class Prefixes:
    """The latest scene is kept even with no trace, for a caller who asks one question at a time."""

    def __init__(self, decoder: Decoder, adapter: Adapter, clock: Clock) -> None:
        self._decoder, self._adapter, self._clock = decoder, adapter, clock
        self.scenes: WeakValueDictionary[Hashable, Scene] = WeakValueDictionary()
        """By `scene_key`."""
        self._computed: WeakValueDictionary[Scene, Prefill] = WeakValueDictionary()
        self._latest: Prefill | None = None

    def of(self, scenes: Sequence[Scene]) -> list[Prefill]:
        """Those that are new go through the vision tower and the decoder together."""
        known = {scene: self._computed.get(scene) for scene in scenes}
        if new := [scene for scene, prefix in known.items() if prefix is None]:
            self._latest = None  # frees its keys before the new ones are made
            with self._clock("vision"):
                feeds = vision.feeds(self._decoder, self._adapter, [s.encoding for s in new])
            with self._clock("prompt"):
                shared = (feed.first_rows(s.length) for feed, s in zip(feeds, new, strict=True))
                prefixes = prefill(self._decoder, [Branch(feed, None) for feed in shared])
            self._computed.update(zip(new, prefixes, strict=True))
            self._latest = prefixes[-1]
        return [self._computed[scene] for scene in scenes]
