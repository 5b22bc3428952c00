"""Edits as plain hooks on one stock layer, in a whole pass whose final row is last."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface

from flowbench.engine.changes import Change, EdgeChange, Hiding, Reweighing, Site, Writing
from flowbench.engine.groups import Group

WITH_RULES = "flowbench_literal"
"""Eager attention has no place to hook its scores. This is the same with one."""


def _attention_with_rules(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, **settings: Any
) -> tuple[Tensor, Tensor]:
    key, value = (t.repeat_interleave(query.shape[1] // t.shape[1], dim=1) for t in (key, value))
    reweigh = settings.get("flowbench_reweigh") or (lambda values, visible, after_softmax: values)
    visible = (attention_mask > torch.finfo(attention_mask.dtype).min / 2).expand(
        *query.shape[:3], -1
    )
    scores = query @ key.mT * (settings.get("scaling") or query.shape[-1] ** -0.5)
    scores = reweigh(scores.where(visible, -torch.inf), visible, after_softmax=False)
    weights = scores.where(visible, -1e30).softmax(dim=-1) * visible
    weights = reweigh(weights, visible, after_softmax=True)
    return (weights @ value).transpose(1, 2), weights


AttentionInterface.register(WITH_RULES, _attention_with_rules)
AttentionMaskInterface.register(WITH_RULES, AttentionMaskInterface()["eager"])


def members(group: Group, n_rows: int) -> list[int]:
    """The group's rows in a pass of so many."""
    earlier = [row for row in group.positions.tolist() if row < n_rows - 1]
    answer = range(group.length, n_rows - 1) if group.answer else ()
    return [*earlier, *answer, *[n_rows - 1] * group.last]


@dataclass
class LayerHooks:
    """A dropped row is hidden from all others here, and computed all the same."""

    number: int
    layer: Any
    changes: Sequence[Change]
    head_shape: tuple[int, int]
    """The number of heads, and the width that narrower ones are padded to."""
    is_cross: bool
    _sees_any: Tensor | None = field(default=None, init=False)

    @property
    def n_heads(self) -> int:
        return self.head_shape[0]

    @staticmethod
    def attention_of(layer: Any) -> Any:
        return getattr(layer, "self_attn", None) or layer.cross_attn

    @contextmanager
    def watching(self, watched: Site | None, seen: list[Tensor]) -> Iterator[None]:
        """Make the changes, and add the values at the `watched` site to `seen`."""

        def visit(site: Site, values: Tensor) -> Tensor:
            for change in self.changes:
                if isinstance(change, Writing) and change.site == site:
                    values = self._write(change, values)
            if site != watched:
                return values
            seen.append(values)
            return values.clone()  # the stock model may go on to change it in place

        def at_attention(module: Any, args: Any, output: Any) -> Any:
            if watched == "weights":
                seen.append(output[1] if self._sees_any is None else self._blinded(output[1]))
            return visit("attention", output[0]), *output[1:]

        def at_heads(module: Any, args: tuple[Tensor]) -> Tensor:
            by_head = args[0].reshape(*args[0].shape[:2], self.n_heads, -1)
            if self._sees_any is not None:  # a row left with no key gets a zero output
                by_head = by_head * self._sees_any.transpose(1, 2)
            padded = pad(by_head, (0, self.head_shape[1] - by_head.shape[3]))
            visited = visit("head", padded.flatten(2)).view(padded.shape)
            return visited[..., : by_head.shape[3]].flatten(2)

        def at_mixer(module: Any, args: Any, kwargs: dict[str, Any], output: Tensor) -> Tensor:
            return visit("attention", self._cut_mixer(module, kwargs, output))

        def on_attention() -> list[Any]:
            if mixer := getattr(self.layer, "linear_attn", None):
                return [mixer.register_forward_hook(at_mixer, with_kwargs=True)]
            attention = self.attention_of(self.layer)
            return [
                attention.register_forward_pre_hook(self._mask, with_kwargs=True),
                attention.o_proj.register_forward_pre_hook(at_heads),
                attention.register_forward_hook(at_attention),
            ]

        with ExitStack() as hooks:
            if self.changes or watched:
                for hook in (
                    *on_attention(),
                    self.layer.mlp.register_forward_hook(lambda m, a, out: visit("mlp", out)),
                    self.layer.register_forward_hook(lambda m, a, out: visit("residual", out)),
                ):
                    hooks.enter_context(hook)
            yield

    def _cut_mixer(self, mixer: Any, kwargs: dict[str, Any], output: Tensor) -> Tensor:
        """A target row gets the stock mixer's output for inputs in which its sources are 0."""
        states, output = kwargs["hidden_states"], output.clone()
        n_rows = states.shape[1]
        is_zeroed = np.zeros((n_rows, n_rows), dtype=bool)
        for cut in (change for change in self.changes if isinstance(change, Hiding)):
            sources = members(cut.source, n_rows)
            for row in set(members(cut.target, n_rows)) - set(sources):
                is_zeroed[row, sources] = True
        for zeroed in np.unique(is_zeroed[is_zeroed.any(axis=1)], axis=0):
            kept = states * torch.from_numpy(~zeroed[:, None]).to(states.device)
            rows = np.flatnonzero((is_zeroed == zeroed).all(axis=1)).tolist()
            output[:, rows] = mixer.forward(**kwargs | {"hidden_states": kept})[:, rows]
        return output

    def _blinded(self, weights: Tensor) -> Tensor:
        """Eager attention spreads such a row evenly. Its gradient is 0 already."""
        assert self._sees_any is not None
        return weights if weights.requires_grad else weights * self._sees_any

    def _mask(self, module: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if any(isinstance(change, Reweighing) for change in self.changes):
            kwargs["flowbench_reweigh"] = self._reweigh
        if cuts := [change for change in self.changes if isinstance(change, Hiding)]:
            lowest = torch.finfo(kwargs["attention_mask"].dtype).min
            bias = kwargs["attention_mask"].expand(-1, self.n_heads, -1, -1).clone()
            for cut in cuts:
                bias[0][self._edges(cut, bias.shape[2])] = lowest
            self._sees_any = (bias > lowest / 2).any(dim=-1, keepdim=True)
            kwargs["attention_mask"] = bias

    def _edges(self, change: EdgeChange, n_rows: int) -> Any:
        """An index into [heads, rows, keys]."""
        keys = change.source.cross if self.is_cross else members(change.source, n_rows)
        heads = range(self.n_heads) if change.heads is None else change.heads
        axes = heads, members(change.target, n_rows), keys
        return np.ix_(*(np.array([*axis], dtype=int) for axis in axes))

    def _reweigh(self, values: Tensor, visible: Tensor, after_softmax: bool) -> Tensor:
        for change in self.changes:
            if isinstance(change, Reweighing) and change.after_softmax == after_softmax:
                (heads, rows, keys), values = self._edges(change, values.shape[2]), values.clone()
                for row in rows.ravel():
                    # A row's own pass holds the prompt, and the answer only as far as that row.
                    held = keys <= (np.inf if self.is_cross else max(row, change.source.length - 2))
                    edges = np.ix_(heads.ravel(), [row], keys[held])
                    if (before := values[0][edges]).numel():
                        given = (
                            [] if change.labels is None else [change.labels_of(held.sum())[None]]
                        )
                        labels = (torch.from_numpy(own).to(before.device) for own in given)
                        after = change.rule(before.clone(), *labels)
                        values[0][edges] = after.where(visible[0][edges], before)
        return values

    def _write(self, change: Writing, values: Tensor) -> Tensor:
        n_rows, length = values.shape[1], change.rows.length
        heads = slice(None) if change.heads is None else list(change.heads)
        by_head = values.reshape(n_rows, self.n_heads if change.site == "head" else 1, -1).clone()
        given = change.value[change.value_of_layer[self.number]].to(values)
        held = change.value_rows
        for row in members(change.rows, n_rows):
            matches = [0]
            if held is not None:
                same_place = held.positions - held.length == row - length
                matches = np.flatnonzero(
                    same_place & (held.is_last == (row == n_rows - 1))
                ).tolist()
            for match in matches:
                value = given[match].expand_as(by_head[row])
                by_head[row, heads] = change.keep * by_head[row, heads] + value[heads]
        return by_head.reshape(values.shape)
