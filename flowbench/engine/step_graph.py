"""A whole decoding step as one CUDA graph, which serves a stretch of steps."""

from dataclasses import replace

from torch import Tensor
from torch.cuda import CUDAGraph

from flowbench.engine.batch import Batch
from flowbench.engine.devices import upload
from flowbench.engine.layer_graphs import has_hooks
from flowbench.engine.passes import Pass
from flowbench.engine.recording import recorder
from flowbench.engine.rows import Rows

FIRST_STEP = 4
"""Recording costs about four steps, so short replies go without."""
STRETCH = 128
"""Each step reads the keys' room for the whole stretch, so a long reply is recorded again."""


def can_record(batch: Batch) -> bool:
    """Cuts are tables on the device. Every other edit is worked out on the host at each step."""
    decoder = batch.decoder
    fits = len(batch.owners.indices) <= decoder.free_rows
    plain = batch.only_cuts and batch.cross is None
    stock_rotary = not decoder.rotary_waits and not has_hooks([decoder.stock.rotary_emb])
    return (
        fits
        and plain
        and stock_rotary
        and all(map(decoder.graphs.can_record, range(decoder.depth)))
    )


class StepGraph:
    """The next `n_steps` of a batch, the first of which has these rows."""

    def __init__(self, batch: Batch, rows: Rows, n_steps: int) -> None:
        self.steps_left, self._cache = n_steps, batch.cache
        decoder, places, first = batch.decoder, rows.places, batch.cache.length
        # The host decides which masks there are, so it is told of the latest position.
        latest = replace(places, at=places.at.clone(), host_at=places.host_at + n_steps - 1)
        self._rows = Rows(latest, rows.embeddings.clone(), rows.positions.clone())
        if rows.tokens is not None:
            self._rows = replace(self._rows, tokens=rows.tokens.clone())
        self._slots = upload([first, *[first + n_steps] * places.n_probes], decoder.device)
        self._graphs: list[CUDAGraph] = []
        decoder.graphs.paused = True
        try:
            with (
                batch.cache.writing_at(self._slots, n_steps),
                recorder(decoder.device).recording(self._graphs),
            ):
                self._states = Pass(batch, self._rows, store=True).run()[:, -1]
                for counter in (self._slots[:1], latest.at, self._rows.positions):
                    counter += 1
        finally:
            decoder.graphs.paused = False

    def step(self, rows: Rows) -> Tensor:
        """[branches, hidden]: the outputs that predict. They last until any graph is replayed."""
        self._rows.embeddings.copy_(rows.embeddings)
        if self._rows.tokens is not None and rows.tokens is not None:
            self._rows.tokens.copy_(rows.tokens)
        self._graphs[0].replay()
        self._cache.count_written(rows.places.host_at[:, 0])
        self.steps_left -= 1
        return self._states
