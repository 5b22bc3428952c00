"""Replays the stock layers on a GPU, which runs a few rows faster than Python can launch them.

A layer is two graphs, before its attention and after it. They treat every row alike, so they serve
any batch and any edit that has about so many rows in all.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.cuda import CUDAGraph
from torch.nn.modules import module as torch_modules

from flowbench.engine.kernels import KeyValues
from flowbench.engine.precision import MixedLinear
from flowbench.engine.recording import recorder

AttentionFunction = Callable[[Tensor, KeyValues, Mapping[str, Any]], Tensor]
"""From a layer's queries, new keys and attention settings to [branches, rows, heads, width]."""
RunLayer = Callable[[int, Tensor, Any, AttentionFunction], Tensor]

MOST_ROWS = 1024
"""With more, the GPU is the slower of the two."""
ROW_STEP = 128
"""Rows are padded to a multiple of this, or below it to a power of two, so that graphs are few."""


class _Recorded(NamedTuple):
    before: CUDAGraph
    after: CUDAGraph
    heads: int
    key_shape: tuple[int, int]
    """Key heads and their width."""
    settings: Mapping[str, Any]


class LayerGraphs:
    """A layer is recorded at its first use, so that a result never depends on what ran before."""

    def __init__(self, layers: Sequence[nn.Module], device: torch.device) -> None:
        self._layers, self._device = layers, device
        self._outline: Hashable = None
        self.refresh()

    def refresh(self) -> None:
        """Forget the graphs if they are no longer what the layers would do."""
        layers = self._layers if self._device.type == "cuda" else ()
        outline = tuple(_outline(part) for layer in layers for part in layer.modules())
        if outline != self._outline:
            self._outline = outline
            self.forget()

    def forget(self) -> None:
        self._parts = [_recordable_parts(layer, self._device) for layer in self._layers]
        self._recorded: dict[tuple[int, int], _Recorded] = {}
        self._rehearsed: set[tuple[int, int]] = set()
        self._buffers: dict[Hashable, Tensor] = {}
        self._views: dict[Hashable, Tensor] = {}
        self._loaded: tuple[Hashable, Sequence[Tensor]] = None, ()
        self.paused = False
        """Set while a replay or a recording is under way, inside which layers run plainly."""

    def can_record(self, layer: int) -> bool:
        """Whether a graph would leave nothing out: it runs no hook, and keeps no gradient."""
        parts = self._parts[layer]
        if not parts or self.paused or torch.is_grad_enabled() or torch.is_autocast_enabled():
            return False
        return not has_hooks(parts)

    def run(
        self,
        plainly: RunLayer,
        layer: int,
        states: Tensor,
        rotary: Sequence[Tensor],
        attend: AttentionFunction,
    ) -> Tensor:
        """What `plainly` would give for the other arguments."""
        rows = states.shape[:2]
        if rows.numel() > MOST_ROWS or not self.can_record(layer):
            return plainly(layer, states, rotary, attend)
        key = layer, _padded(rows.numel())
        if key not in self._recorded:
            if not self._recorded:  # the others then fit into the working memory that this takes
                self._record(plainly, layer, MOST_ROWS, states, rotary)
            self._recorded[key] = self._record(plainly, *key, states, rotary)
        before, after, heads, key_shape, settings = self._recorded[key]

        self._load_rotary(rotary, rows)
        residual = self._view("states", states.dtype, *states.shape).copy_(states)
        queries, stored = self._attention_views(states.dtype, rows, heads, key_shape)
        before.replay()
        new = KeyValues(*stored.clone().permute(2, 0, 3, 1, 4).unbind())
        self.paused = True
        try:
            queries.copy_(attend(queries.clone().transpose(1, 2), new, settings))
        finally:
            self.paused = False
        after.replay()
        return residual.clone()

    def _record(
        self, plainly: RunLayer, layer: int, n_rows: int, like: Tensor, rotary: Sequence[Tensor]
    ) -> _Recorded:
        """Each graph leaves its results in the buffers, where the next one's inputs are put."""
        graphs: list[CUDAGraph] = []
        asked: list[Any] = []
        rows = 1, n_rows
        states = self._view("states", like.dtype, *rows, like.shape[2])
        tables = self._rotary_views(rotary, rows)

        def run(split: Callable[[], None]) -> None:
            def attend(query: Tensor, new: KeyValues, settings: Mapping[str, Any]) -> Tensor:
                asked[:] = query.shape[1], (new.keys.shape[1], new.keys.shape[3]), settings
                queries, stored = self._attention_views(like.dtype, rows, *asked[:2])
                for target, tensor in zip((queries, *stored.unbind(2)), (query, *new), strict=True):
                    target.copy_(tensor.transpose(1, 2))
                split()
                return queries

            states.copy_(plainly(layer, states, tables, attend))

        if (rehearsal := (layer, threading.get_ident())) not in self._rehearsed:
            run(lambda: None)  # makes the buffers and this thread's cuBLAS handle
            self._rehearsed.add(rehearsal)
        with recorder(self._device).recording(graphs) as split:
            run(split)
        return _Recorded(graphs[0], graphs[1], *asked)

    def _load_rotary(self, rotary: Sequence[Tensor], rows: Sequence[int]) -> None:
        """Unless the layer before had the same. The tables are held, so that no id is reused."""
        if (request := (rows, *map(id, rotary))) != self._loaded[0]:
            for target, table in zip(self._rotary_views(rotary, rows), rotary, strict=True):
                target.copy_(table)
            self._loaded = request, rotary

    def _rotary_views(self, rotary: Sequence[Tensor], rows: Sequence[int]) -> tuple[Tensor, ...]:
        """Each table is [..., branches, rows, width]."""
        views = (
            self._view(number, table.dtype, *rows, *table.shape[:-3], table.shape[-1])
            for number, table in enumerate(rotary)
        )
        return tuple(view.movedim((0, 1), (-3, -2)) for view in views)

    def _attention_views(
        self, dtype: torch.dtype, rows: Sequence[int], heads: int, key_shape: tuple[int, int]
    ) -> tuple[Tensor, Tensor]:
        """For the queries, which the output then replaces; and for the keys beside the values."""
        queries = self._view("queries", dtype, *rows, heads, key_shape[1])
        return queries, self._view("keys", dtype, *rows, 2, *key_shape)

    def _view(self, name: Hashable, dtype: torch.dtype, *shape: int) -> Tensor:
        """[branches, rows, ...]: the start of a buffer, which is at the same place for any rows."""
        if (name, shape) not in self._views:
            n_branches, n_rows, *rest = shape
            with torch.inference_mode(False):  # or it could not be written outside that mode
                if (kind := (name, *rest)) not in self._buffers:
                    whole = MOST_ROWS, *rest
                    self._buffers[kind] = torch.zeros(whole, dtype=dtype, device=self._device)
                self._views[name, shape] = self._buffers[kind][: n_branches * n_rows].view(shape)
        return self._views[name, shape]


def has_hooks(parts: Iterable[nn.Module]) -> bool:
    """Whether running these modules calls a hook other than transformers' own."""
    tables = [torch_modules._global_forward_hooks, torch_modules._global_forward_pre_hooks]
    tables += [t for part in parts for t in (part._forward_hooks, part._forward_pre_hooks) if t]
    return not all(_is_stock(hook) for table in tables for hook in table.values())


def _padded(n_rows: int) -> int:
    if n_rows > ROW_STEP:
        return n_rows + -n_rows % ROW_STEP
    return max(16, 1 << (n_rows - 1).bit_length())


def _recordable_parts(layer: nn.Module, device: torch.device) -> list[nn.Module]:
    """Its modules, if it is a dense stock layer on this GPU. Experts are chosen on the host."""
    for name, part in layer.named_modules():
        is_linear = type(part) in (nn.Linear, MixedLinear)
        weights = part.parameters(recurse=False)
        if not all(w.device == device and (is_linear or w.ndim < 2) for w in weights):
            return []
        if "expert" in name or not (is_linear or _is_stock(part.forward)):
            return []
        if "forward" in vars(part):
            return []
    return list(layer.modules()) if device.type == "cuda" else []


def _is_stock(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith(("transformers.", "torch.nn."))


def _outline(part: nn.Module) -> Hashable:
    """What a graph fixes of a module: its code, its plain settings, and where its weights lie."""
    settings = (value for value in vars(part).values() if isinstance(value, int | float))
    places = (weight.data_ptr() for weight in part._parameters.values() if weight is not None)
    return id(part), type(part).forward, id(vars(part).get("forward")), *settings, *places
