"""Finds out what each layer asks of its attention function, by putting one row through it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from flowbench.engine.kernels import KeyValues


class Unsupported(Exception):
    """The model does something that the engine would not reproduce."""


@dataclass(frozen=True)
class LayerKind:
    """Layers of one kind share their masks."""

    cross: bool = False
    linear: bool = False
    """Whether it has a recurrent state, and no keys."""
    window: int | None = None
    key_heads: int = 0
    head_width: int = 0
    gated: bool = False
    """Whether the heads' outputs are changed on their way to the output projection."""

    @property
    def sees_rows(self) -> bool:
        """Whether it attends to the keys of the sequence's own rows."""
        return not self.cross and not self.linear


@torch.no_grad()
def layer_kinds(decoder: Any, cross_layers: Collection[int]) -> list[LayerKind]:
    """`decoder` is the `Decoder` that is being built."""
    [feed], _ = decoder.front_end({"input_ids": torch.zeros(1, 1, dtype=torch.long)})
    states = feed.embeddings[None]
    rotary, lent = decoder.rotary(states, feed.positions[..., None, :]), states[..., :0]
    tokens = None if feed.tokens is None else states.new_zeros((1, 1), dtype=torch.long)
    by_layer, kinds = decoder.side.by_layer(states, tokens), []
    for layer in range(decoder.depth):
        if layer in cross_layers or layer in decoder.mixers:
            kinds.append(LayerKind(cross=layer in cross_layers, linear=layer in decoder.mixers))
            continue
        own_input = None if by_layer is None else by_layer[:, :, layer]
        arguments = decoder.side.arguments(layer, own_input, lent)
        kind, new = _attention_kind(decoder, layer, states, rotary[layer], arguments)
        lent = decoder.side.lent_after(layer, lent, new)
        kinds.append(kind)
    return kinds


def _attention_kind(
    decoder: Any, layer: int, states: Tensor, rotary: Any, arguments: Mapping[str, Any]
) -> tuple[LayerKind, KeyValues]:
    asked: list[tuple[KeyValues, Mapping[str, Any]]] = []
    projected: list[Tensor] = []

    def listen(query: Tensor, new: KeyValues, settings: Mapping[str, Any]) -> Tensor:
        asked.append((new, settings))
        return torch.ones_like(query.transpose(1, 2))

    projection = dict(decoder.layers[layer].named_modules()).get("self_attn.o_proj")
    hook = projection and projection.register_forward_pre_hook(lambda m, a: projected.append(a[0]))
    try:
        decoder.run_plainly(layer, states, rotary, listen, **arguments)
    finally:
        if hook:
            hook.remove()
    if len(asked) != 1:
        raise Unsupported(f"layer {layer} does not use transformers' attention interface")
    [(new, settings)] = asked
    for key, what in (("softcap", "capped scores"), ("s_aux", "learned attention sinks")):
        if settings.get(key) is not None:
            raise Unsupported(f"layer {layer} has {what}")
    _, key_heads, _, width = new.keys.shape
    gated = any(bool((heads != 1).any()) for heads in projected)
    window = settings.get("sliding_window")
    return LayerKind(window=window, key_heads=key_heads, head_width=width, gated=gated), new
