"""Writes to the sites of a layer, and reads them. The one place that hooks a layer's modules."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from flowbench.engine.changes import Site, Writing
from flowbench.engine.devices import upload
from flowbench.engine.rows import Places
from flowbench.errors import UsageError

Visit = Callable[[Site, Tensor], Tensor]
"""Is given a site's values [branches, rows, ...], and returns those that the layer goes on with."""
_MODULES: dict[Site, tuple[str, ...]] = {
    "attention": ("self_attn.o_proj", "cross_attn.o_proj", "linear_attn.out_proj"),
    "mlp": ("mlp",),
}


class Tap(NamedTuple):
    """Looks at one site in a layer, after any writes to it."""

    site: Site
    look: Callable[[Tensor], Tensor]


class Sites:
    """One layer's writes, by branch, and its tap."""

    def __init__(
        self,
        layer: int,
        rows: Places,
        writes: Iterable[tuple[int, Sequence[Writing]]],
        tap: Tap | None,
    ) -> None:
        self._layer, self._rows, self._tap = layer, rows, tap
        self._writes: dict[Site, dict[int, list[Writing]]] = defaultdict(dict)
        for branch, changes in writes:
            for change in changes:
                self._writes[change.site].setdefault(branch, []).append(change)
        self.in_use = {*self._writes, *([tap.site] if tap else [])}

    def visit(self, site: Site, values: Tensor) -> Tensor:
        if site in self._writes:
            values = self._write(values, self._writes[site])
        return self._tap.look(values) if self._tap and self._tap.site == site else values

    def visit_heads(self, values: Tensor, width: int) -> Tensor:
        """Heads that are narrower than the model's widest are padded meanwhile."""
        if "head" not in self.in_use or values.shape[3] == width:
            return self.visit("head", values)
        return self.visit("head", pad(values, (0, width - values.shape[3])))[..., : values.shape[3]]

    def _write(self, values: Tensor, by_branch: dict[int, list[Writing]]) -> Tensor:
        """Branches that do the same at one step of their edits are written together."""
        written = values.clone()
        by_head = written if written.ndim == 4 else written[:, :, None]
        for step in range(max(map(len, by_branch.values()))):
            alike: dict[Hashable, dict[int, Writing]] = defaultdict(dict)
            for branch, changes in by_branch.items():
                if step < len(changes):
                    alike[changes[step].action(self._layer)][branch] = changes[step]
            for changes_by_branch in alike.values():
                self._write_alike(by_head, changes_by_branch)
        return written

    def _write_alike(self, values: Tensor, changes: dict[int, Writing]) -> None:
        """In place, on [branches, rows, heads, width]."""
        entries = []
        for branch, change in changes.items():
            rows = self._rows.members(branch, change.rows)
            sources = np.zeros_like(rows)
            if change.value_rows is not None:
                labels = self._rows.labels(branch, change.rows.length)
                sources = change.value_rows.find(labels)[rows]
            places = np.stack([np.full_like(rows, branch), rows, sources])[:, sources >= 0]
            own_heads = change.heads or (0,)
            of_places = np.repeat(own_heads, places.shape[1])
            entries.append(np.vstack([np.tile(places, len(own_heads)), of_places]))
        branches, at, value_rows, heads = upload(np.hstack(entries), values.device)
        value = change.value[change.value_of_layer[self._layer]].to(values)
        index: tuple[Tensor, ...] = branches, at
        if change.heads is None:
            value = value[value_rows]
        else:
            index = branches, at, heads
            value = value.expand(-1, values.shape[2], -1)[value_rows, heads]
        values[index] = change.keep * values[index] + value if change.keep else value


@contextmanager
def hooked(
    layer: Any, sites: Collection[Site], visit: Visit, gated_heads: int | None
) -> Iterator[None]:
    """While a stock layer runs, hand `visit` the outputs of its attention and its MLP; and, if it
    has so many `gated_heads`, theirs after the gate."""

    def at_heads(module: Any, args: tuple[Tensor]) -> Tensor:
        return visit("head", args[0].reshape(*args[0].shape[:2], gated_heads or 1, -1)).flatten(2)

    with ExitStack() as hooks:
        if gated_heads and "head" in sites:
            hooks.enter_context(layer.self_attn.o_proj.register_forward_pre_hook(at_heads))
        for site in _MODULES.keys() & sites:
            modules = dict(layer.named_modules())
            module = next((modules[name] for name in _MODULES[site] if name in modules), None)
            if module is None:
                raise UsageError(f"This model's layers have no module {_MODULES[site][0]}.")
            hook = module.register_forward_hook(lambda m, a, out, site=site: visit(site, out))
            hooks.enter_context(hook)
        yield
