"""Reads a trace: `Values` whole or in chunks, and its attention in the mean."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from flowbench.engine import readouts
from flowbench.engine.changes import Leaving, Location, RowLabels
from flowbench.engine.devices import to_numpy
from flowbench.engine.groups import Group
from flowbench.engine.scanning import Reading, Scan
from flowbench.errors import UsageError
from flowbench.model.binding import without_own_copies
from flowbench.model.edits import At, Numbers
from flowbench.model.state import checksum
from flowbench.model.values import Origin, Values
from flowbench.results.display import PatchMap

if TYPE_CHECKING:
    from flowbench.model.trace import Trace


class Readout:
    """One location of one trace, for the prompt and these tokens of an answer."""

    def __init__(
        self, trace: Trace, at: Location, tokens: Sequence[int], contrast: int | None
    ) -> None:
        self._trace, self._decoder = trace, trace.model.decoder
        self._at, self._tokens, self._contrast = at, tuple(tokens), contrast
        self._rows = RowLabels.of(at.rows, len(tokens))
        if not len(self._rows) or at.heads == () or not self._width:
            raise UsageError(
                "There is nothing to read: no row, head or key. An answer's rows need `tokens`."
            )
        _require_present(trace, at.rows, max(at.layers))

    def chunks(self, *, gradient: bool = False) -> Iterator[Values]:
        """A layer at a time and, for attention weights, as many rows as fit the budget."""
        at = self._at
        return (
            Values(tensor[None], at.site, (layer,), at.heads, self._rows[rows])
            for layer, rows, tensor in self._readings(gradient)
        )

    def whole(self, *, gradient: bool = False) -> Values:
        at, decoder, trace = self._at, self._decoder, self._trace
        heads = [len(at.heads or range(decoder.heads))] * (at.site in ("head", "weights"))
        shape = len(at.layers), len(self._rows), *heads, self._width
        dtype = torch.float32 if at.site == "weights" else decoder.dtype
        if (size := int(np.prod(shape)) * dtype.itemsize) > decoder.budget.held:
            raise UsageError(
                f"These values take {size / 2**30:.2g} GiB, more than the memory budget holds. "
                "Read fewer, take them in chunks from `trace.scan`, or raise `memory`."
            )
        tensor = torch.empty(shape, dtype=dtype, device=decoder.device)
        for layer, rows, part in self._readings(gradient):
            tensor[at.layers.index(layer), rows] = part.to(tensor.device)
        values = Values(tensor, at.site, at.layers, at.heads, self._rows)
        if not gradient:
            prefill = weakref.ref(trace.prefill)
            values.origin = Origin(prefill, trace.edit, self._tokens, checksum(tensor))
        return values

    def attribution(self, targets: Mapping[int, torch.Tensor]) -> Values:
        """`targets` are another trace's values here, by layer."""
        at, readings = self._at, self._scan(gradient=True).attributions(self._contrast, targets)
        by_layer = {layer: part.to(self._decoder.device) for layer, _, part in readings}
        tensor = torch.stack([by_layer[layer] for layer in at.layers])
        return Values(tensor, at.site, at.layers, at.heads, self._rows)

    @property
    def _width(self) -> int:
        site, keys = self._at.site, self._at.keys
        if keys is None:
            return self._decoder.head_width if site == "head" else self._decoder.hidden_size
        return len(keys.cross) or len(keys.positions) + len(self._tokens) * keys.answer + keys.last

    def _readings(self, gradient: bool) -> Iterable[Reading]:
        scan = self._scan(gradient)
        return scan.gradients(self._contrast) if gradient else scan.values()

    def _scan(self, gradient: bool) -> Scan:
        if gradient and not self._tokens:
            raise UsageError("A gradient needs the `tokens` whose probability it is of.")
        if gradient and torch.is_inference_mode_enabled():
            raise UsageError("A gradient cannot be taken under torch.inference_mode().")
        on_gpu = self._decoder.device.type != "cpu"
        if gradient and on_gpu and getattr(self._decoder.model, "use_kernels", False):
            raise UsageError(
                "The hub's kernels need not pass a gradient on. Load the module with "
                "`use_kernels=False`."
            )
        if self._contrast is not None and not gradient:
            raise UsageError("Only a gradient has a `contrast`.")
        prompt, edit = self._trace.prefill, self._trace.edit
        if not gradient:  # a copy, even of a trace's own values, stops a gradient
            edit = tuple(without_own_copies(edit, prompt, self._tokens))
        return Scan(self._decoder, prompt, edit, self._at, self._tokens, for_gradient=gradient)


def mean_attention(trace: Trace, rows: Group, keys: Group) -> NDArray[np.float32]:
    """As `Trace.attention`."""
    has_rows = rows.last or (rows.positions < len(trace) - 1).any()
    if not has_rows or not (len(keys.positions) or len(keys.cross) or keys.last):
        raise UsageError(
            'There is no attention to read: no row or no key. The prompt\'s final row is "last".'
        )
    _require_present(trace, rows, trace.model.depth - 1)
    return to_numpy(readouts.mean_attention(trace.model.decoder, trace.branch, rows, keys))


def attention_map(trace: Trace, rows: Group | str, layers: Numbers) -> PatchMap:
    """As `Trace.attention_map`."""
    possible, chosen = (
        trace.binder.location(At("weights", rows, own)).layers for own in (None, layers)
    )
    weights = trace.attention(rows, "patches")[np.isin(possible, chosen)]
    title = f"Attention from {rows}" if isinstance(rows, str) else "Attention"
    return trace.patch_map(weights.mean(axis=(0, 1)), title)


def in_the_prompt(group: Group) -> Group:
    """The group in a pass over the prompt alone, whose final position is last."""
    slots, final = group.slots.copy(), group.length - 1
    slots[final : final + 3] = False, False, group.last or slots[final]
    return replace(group, slots=slots)


def _require_present(trace: Trace, rows: Group, layer: int) -> None:
    for change in trace.edit:
        is_drop = isinstance(change, Leaving) and change.layers[0] <= layer
        if is_drop and len((change.groups[0] & rows).positions):
            raise UsageError(f"Some of these rows are dropped from layer {change.layers[0]} on.")
