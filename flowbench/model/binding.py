"""Works out what a user's edits mean for one prompt, and refuses those that cannot be meant."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Protocol, get_args, runtime_checkable

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from flowbench.engine.changes import (
    Change,
    Hiding,
    Leaving,
    Location,
    Reweighing,
    RowLabels,
    Site,
    Writing,
)
from flowbench.engine.decoder import Decoder
from flowbench.engine.groups import Group
from flowbench.errors import UsageError
from flowbench.inputs.options import unknown
from flowbench.model.edits import AnyEdit, At, Cut, Drop, Edit, Numbers, Reweigh, Write, numbers
from flowbench.model.state import checksum
from flowbench.model.values import Values

SMALL_VALUE = 2**16
"""Values of up to so many numbers are compared by content, so that equal writes share work."""


@runtime_checkable
class Readable(Protocol):
    """A trace, as the source of a write."""

    def __len__(self) -> int: ...

    def read(self, at: At) -> Values: ...


@dataclass(frozen=True)
class Binder:
    """Binds edits to one prompt."""

    decoder: Decoder
    nothing: Group
    """The prompt's empty group."""
    named: Callable[[str], Group]

    def edit(self, edit: Edit) -> tuple[Change, ...]:
        """The changes that do anything."""
        if not isinstance(edit, Collection) or isinstance(edit, str):
            raise UsageError(f"An edit is a list, such as [Cut(...)], not a {type(edit).__name__}.")
        return tuple(change for change in map(self._change, edit) if change.layers)

    def group(self, group: Group | str) -> Group:
        if isinstance(group, str):
            return self.named(group)
        if not isinstance(group, Group):
            raise UsageError(
                f"A group of tokens is a name or a Group, not a {type(group).__name__}. "
                "`trace.rows` and `trace.patch_group` make one from indices."
            )
        group.require_same_prompt(self.nothing)
        return group

    def location(self, at: At) -> Location:
        if at.site not in get_args(Site):
            raise UsageError(unknown("site", at.site, get_args(Site)))
        if at.heads is not None and at.site not in ("head", "weights"):
            raise UsageError(f'The site {at.site!r} has no heads. Those are at "head".')
        if at.keys is not None and at.site != "weights":
            raise UsageError('Only the site "weights" has keys.')
        rows, keys = self.group(at.rows), None
        if len(rows.cross) and not rows.row_slots.any():
            raise UsageError("This model's patches are keys of its cross-attention, and no rows.")
        possible = self._present_layers
        if at.site in ("head", "weights"):
            possible = self._with_heads(possible, at.layers, f"The site {at.site!r}")
        if at.site == "weights":
            keys = self.group("patches" if at.keys is None else at.keys)
            is_cross = len(keys.cross) > 0
            possible = [n for n in possible if self.decoder.kinds[n].cross == is_cross]
        elif at.site == "residual":
            possible = list(range(self.decoder.depth))
        layers = tuple(n for n in numbers(at.layers, self.decoder.depth, "layer") if n in possible)
        if not layers:
            raise UsageError(f"For this prompt, only the layers {possible} have those values.")
        return Location(at.site, rows, layers, self._heads(at.heads), keys)

    @property
    def _present_layers(self) -> list[int]:
        """With no picture, the stock model skips its cross-attention layers."""
        has_picture = len(self.nothing.slots) > len(self.nothing.row_slots)
        return [n for n, kind in enumerate(self.decoder.kinds) if has_picture or not kind.cross]

    def _with_heads(self, layers: Sequence[int], chosen: Numbers, what: str) -> list[int]:
        """The layers less those of linear attention. Refuses a choice of only such."""
        asked = numbers(chosen, self.decoder.depth, "layer")
        if self.decoder.mixers.keys() >= set(asked):
            self._refuse_linear(asked, what)
        return [layer for layer in layers if layer not in self.decoder.mixers]

    def _refuse_linear(self, layers: Sequence[int], what: str) -> None:
        if linear := [layer for layer in layers if layer in self.decoder.mixers]:
            raise UsageError(f"{what} is not defined in the linear-attention layer {linear[0]}.")

    def _heads(self, heads: Numbers) -> tuple[int, ...] | None:
        return None if heads is None else numbers(heads, self.decoder.heads, "head")

    def _change(self, edit: AnyEdit) -> Change:
        if isinstance(edit, Change):
            for group in edit.groups:
                self.group(group)
            return edit
        if isinstance(edit, Cut):
            edges = self._edges(edit)
            if edit.heads is not None:
                self._refuse_linear(edges["layers"], "A cut of single heads")
            return Hiding(**edges)
        if isinstance(edit, Reweigh):
            if not callable(edit.rule):
                raise UsageError("Reweigh takes a source, a target, and then its rule: a function.")
            edges = self._edges(edit)
            edges["layers"] = tuple(self._with_heads(edges["layers"], edit.layers, "Reweigh"))
            labels = None if edit.labels is None else _key_labels(edit.labels, edges["source"])
            return Reweighing(
                **edges, rule=edit.rule, after_softmax=edit.after_softmax, labels=labels
            )
        if isinstance(edit, Drop):
            return self._leaving(edit)
        if isinstance(edit, Write):
            return self._writing(edit)
        raise UsageError(f"An edit is a Cut, Reweigh, Drop or Write, not a {type(edit).__name__}.")

    def _edges(self, edit: Cut | Reweigh) -> dict[str, Any]:
        """With just the layers that have the source's keys."""
        source, target = self.group(edit.source), self.group(edit.target)
        heads, kinds = self._heads(edit.heads), self.decoder.kinds
        has_keys = {False: source.row_slots.any(), True: len(source.cross) > 0}
        chosen = sorted(numbers(edit.layers, len(kinds), "layer"))
        layers = [n for n in chosen if has_keys[kinds[n].cross]]
        acts = target.row_slots.any() and heads != ()
        return {
            "source": source,
            "target": target,
            "layers": tuple(layers) * bool(acts),
            "heads": heads,
        }

    def _leaving(self, drop: Drop) -> Leaving:
        rows = self.group(drop.rows)
        if rows.answer or rows.last:
            raise UsageError("Only the prompt's rows can be dropped, and not the answer or last.")
        [first] = numbers([drop.from_layer], self.decoder.depth, "layer")
        edges = self._edges(Cut(rows, replace(rows, slots=~rows.slots), f"{first}..-1"))
        if len(rows.positions):  # they must not be computed in any later layer
            edges["layers"] = tuple(n for n in self._present_layers if n >= first)
        self._refuse_linear(edges["layers"], "Drop")
        return Leaving(**edges)

    def _writing(self, write: Write) -> Writing:
        at = self.location(write.at)
        if at.site == "weights":
            raise UsageError("Attention weights are changed by Reweigh or Cut, not by a write.")
        if not isinstance(write.keep, Real) or not np.isfinite(write.keep):
            raise UsageError("Write takes `keep`, a finite number, before its `value`.")
        value: Any = 0.0 if write.value is None else write.value
        if isinstance(value, Readable):
            value = value.read(_on_other_prompt(write.at, at, len(value)))
        spec = self._recorded(at, value) if isinstance(value, Values) else self._given(at, value)
        changes_nothing = write.keep == 1 and isinstance(value, Real) and value == 0
        acts = at.rows.row_slots.any() and at.heads != () and not changes_nothing
        return Writing(
            layers=at.layers if acts else (),
            heads=at.heads,
            site=at.site,
            rows=at.rows,
            keep=float(write.keep),
            copied=value if isinstance(value, Values) and write.keep == 0 else None,
            **spec,
        )

    def _recorded(self, at: Location, values: Values) -> dict[str, Any]:
        """Values that were read are matched by layer, row and head."""
        if values.site != at.site or values.shape[-1] != self._width(at.site):
            raise UsageError(f"{values} cannot be written to this model's {at.site!r}.")
        if len(at.rows.positions) and values.rows.length != at.rows.length:
            raise UsageError(
                f"The values are from a prompt of {values.rows.length} tokens, and this one has "
                f"{at.rows.length}. To pair their rows in order, write `values.numpy()`."
            )
        required = RowLabels.of(at.rows, 0) or RowLabels.of(at.rows, 1)  # if it is just the answer
        every_head = range(self.decoder.heads)
        lacking = {
            "layers": set(at.layers) - set(values.layers),
            "heads": set(at.heads or every_head) - set(values.heads or every_head),
            "rows": (values.rows.find(required) < 0).any(),
        }
        if lacks := [what for what, any_lacking in lacking.items() if any_lacking]:
            raise UsageError(f"The values lack some of the {' and '.join(lacks)} to be written.")
        tensor = values.tensor if at.site == "head" else values.tensor[:, :, None]
        return {
            "value": self._on_all_heads(tensor, values.heads),
            "value_of_layer": {layer: index for index, layer in enumerate(values.layers)},
            "value_rows": values.rows,
            "value_key": values,
        }

    def _given(self, at: Location, value: Any) -> dict[str, Any]:
        """A number or an array is broadcast to the shape that would be read here."""
        tensor = value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        rows, by_head = RowLabels.of(at.rows, 0), at.site == "head"
        heads = [len(at.heads or range(self.decoder.heads))] * by_head
        shape = [len(at.layers), len(rows), *heads, self._width(at.site)]
        padded = [1] * (len(shape) - tensor.ndim) + list(tensor.shape)
        if len(padded) > len(shape) or any(
            n not in (1, m) for n, m in zip(padded, shape, strict=False)
        ):
            raise UsageError(
                f"A value of the shape {list(tensor.shape)} does not fit {shape}: layers, rows"
                f"{', heads' * by_head} and width."
            )
        if not tensor.isfinite().all():
            raise UsageError("A value to be written is infinite or not a number.")
        tensor = tensor.reshape(*padded[:2], -1, padded[-1])
        is_small = tensor.device.type == "cpu" and tensor.numel() <= SMALL_VALUE
        key: Hashable = (tensor.shape, tensor.float().numpy().tobytes()) if is_small else object()
        tensor = tensor.to(self.decoder.device, torch.float32, copy=True)
        return {
            "value": self._on_all_heads(tensor, at.heads if tensor.shape[2] > 1 else None),
            "value_of_layer": {layer: n * (len(tensor) > 1) for n, layer in enumerate(at.layers)},
            "value_rows": rows if tensor.shape[1] > 1 else None,
            "value_key": key,
        }

    def _on_all_heads(self, value: Tensor, heads: Sequence[int] | None) -> Tensor:
        """With each head at its own index."""
        if heads is None:
            return value
        whole = value.new_zeros(*value.shape[:2], self.decoder.heads, value.shape[3])
        whole[:, :, list(heads)] = value
        return whole

    def _width(self, site: Site) -> int:
        return self.decoder.head_width if site == "head" else self.decoder.hidden_size


def _key_labels(given: ArrayLike, source: Group) -> NDArray[Any]:
    labels, count = np.array(given), len(source.positions) + len(source.cross)
    if source.row_slots.any() and len(source.cross):
        raise UsageError("With `labels`, this model's source is text or the picture, not both.")
    if labels.shape != (count,) or labels.dtype.kind not in "biuf":
        raise UsageError(f"`labels` is a number for each of the source's {count} keys.")
    return labels.astype(np.float32) if labels.dtype.kind == "f" else labels


def _on_other_prompt(given: At, at: Location, length: int) -> At:
    """The same rows of the trace that is copied from, whose tokens may differ."""
    same_length = length == at.rows.length
    return replace(given, rows=replace(at.rows, prompt=None) if same_length else given.rows)


def without_own_copies(
    edit: Sequence[Change], prefill: object, tokens: Sequence[int] | None = None
) -> Sequence[Change]:
    """The edit without writes that put back what the rest of it gives anyway, on these tokens.

    Computed, they would change the result by the rounding of another batch.
    """

    def is_own(change: Change) -> bool:
        values = change.copied if isinstance(change, Writing) else None
        if values is None or (origin := values.origin) is None or origin.prefill() is not prefill:
            return False
        same_tokens = not origin.tokens or (tokens is not None and origin.tokens == tuple(tokens))
        same_edit = origin.edit == tuple(edit[: len(origin.edit)])
        return same_tokens and same_edit and bool(checksum(values.tensor) == origin.checksum)

    copies = [change for change in edit if isinstance(change, Writing) and is_own(change)]
    rest = tuple(change for change in edit if change not in copies)
    return rest if all(copy.copied.origin.edit == rest for copy in copies) else edit
