"""The pictures of a model that reads them through cross-attention layers."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from flowbench.engine.cache import Slab, Span, shared_keys
from flowbench.engine.devices import upload
from flowbench.engine.feed import CrossFeed
from flowbench.engine.kernels import KeyValues


class CrossPictures:
    """One picture for each branch of a batch.

    Their keys are `spans`, or else are projected by the batch's first pass, into a new slab.
    """

    def __init__(self, feeds: Sequence[CrossFeed], spans: Sequence[Span]) -> None:
        self._arguments, self._device = feeds[0].arguments, feeds[0].states.device
        self._placeholder = feeds[0].states[:1]
        self._states = None
        if not spans:
            self._states = pad_sequence([feed.states for feed in feeds], batch_first=True)
            slab = Slab()
            spans = [Span(slab, slot, 0, len(feed.states)) for slot, feed in enumerate(feeds)]
        self.spans = spans
        self.shared = shared_keys(spans, self._device)
        n_keys = max(len(feed.states) for feed in feeds)
        visible = [pad(feed.visible, (0, n_keys - len(feed.states))) for feed in feeds]
        self._visible = pad_sequence(visible, batch_first=True)
        self._gate = pad_sequence([feed.gate for feed in feeds], batch_first=True)
        self._final_row = upload([[len(feed.gate) - 1] for feed in feeds], self._device)

    def arguments(self, at: Tensor, n_branches: int) -> Mapping[str, Any]:
        """A cross-attention layer's keywords, for the rows at these positions."""
        states = self._states
        if states is None:  # the stock layer skips itself when it gets no states
            states = self._placeholder.expand(n_branches, -1, -1)
        return self._arguments(states, self._at_rows(self._gate, at))

    def visible(self, at: Tensor) -> Tensor:
        """[branches, rows, keys]: what the rows at these positions attend to, before any cut."""
        return self._at_rows(self._visible, at)

    def store(self, layer: int, projected: KeyValues) -> None:
        """Keep the keys that a layer has projected, unless they are the placeholder's."""
        if self._states is not None:
            self.spans[0].slab.layers[layer] = KeyValues(*(t.contiguous() for t in projected))

    def select(self, branches: Sequence[int]) -> None:
        self.spans = [self.spans[branch] for branch in branches]
        self.shared = shared_keys(self.spans, self._device)
        index = upload(branches, self._device)
        self._visible, self._gate, self._final_row = (
            table[index] for table in (self._visible, self._gate, self._final_row)
        )

    def _at_rows(self, table: Tensor, at: Tensor) -> Tensor:
        branches = torch.arange(len(table), device=self._device)[:, None]
        return table[branches, torch.minimum(at, self._final_row)]
