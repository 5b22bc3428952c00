"""Records a GPU's work as CUDA graphs. Replaying one costs the host about as much as one kernel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch.cuda import CUDAGraph

from flowbench.engine.collector import collector_paused

SPARE_BYTES = 2**30
"""With less free, torch's cache is emptied before a recording, during which it cannot be."""


class Recorder:
    """A device's graphs share their working memory, so a graph's results must be copied out."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._first: CUDAGraph | None = None
        """Kept for good: torch frees the memory with its last graph, but cuBLAS may use it."""

    @contextmanager
    def recording(self, graphs: list[CUDAGraph]) -> Iterator[Callable[[], None]]:
        """Add the block's work to `graphs`, without doing it. The given function starts another.

        The block must not wait for the device, or upload to it.
        """

        def begin() -> None:
            graphs.append(torch.cuda.CUDAGraph())
            pool = self._first.pool() if self._first else None
            graphs[-1].capture_begin(pool=pool, capture_error_mode="thread_local")

        def end() -> None:
            graphs[-1].capture_end()
            self._first = self._first or graphs[-1]

        def split() -> None:
            end()
            begin()

        if torch.cuda.mem_get_info(self._device)[0] < SPARE_BYTES:
            torch.cuda.empty_cache()
        # Freeing an old graph would spoil the one that is being recorded.
        with collector_paused(), torch.cuda.stream(self._stream):
            with torch.inference_mode(False):  # torch's random state must stay writable
                begin()
            try:
                yield split
            finally:
                end()


@cache
def recorder(device: torch.device) -> Recorder:
    return Recorder(device)
