"""What some decoders hand their layers beside the residual stream.

One is an embedding for each layer. The other is the keys of an earlier layer. Those travel as more
columns of the stream, so that forks, dropped rows and gradients take them along.
"""

import inspect
from typing import Any

import torch
from torch import Tensor

from flowbench.engine.kernels import KeyValues


class SideInputs:
    def __init__(self, stock: Any) -> None:
        self._stock = stock
        self.token_table = getattr(stock, "embed_tokens_per_layer", None)
        """The embeddings for each layer, if there are any. A feed then keeps its tokens."""
        self._shares = "shared_kv_states" in inspect.signature(stock.layers[0].forward).parameters
        attentions = [layer.self_attn for layer in stock.layers] if self._shares else []
        self._borrowers = {
            n: a.layer_type for n, a in enumerate(attentions) if a.is_kv_shared_layer
        }
        self._lenders = {
            n: a.layer_type
            for n, a in enumerate(attentions)
            if a.store_full_length_kv and a.layer_type in self._borrowers.values()
        }
        self._columns: dict[str, tuple[slice, int]] = {}
        """Where each kind of layer's keys and values travel, and how many heads they have."""

    @property
    def bypasses_stream(self) -> bool:
        """Whether a layer gets more of a row than the layer before has put out."""
        return self.token_table is not None or bool(self._borrowers)

    def by_layer(self, embeddings: Tensor, tokens: Tensor | None) -> Tensor | None:
        """[branches, rows, layers, width]"""
        if tokens is None:
            return None
        of_tokens = self._stock.get_per_layer_inputs(tokens, None)
        projected: Tensor = self._stock.project_per_layer_inputs(embeddings, of_tokens)
        return projected

    def arguments(self, layer: int, own_input: Tensor | None, lent: Tensor) -> dict[str, Any]:
        """The layer's keywords. `lent` [branches, rows, columns] is the rest of the stream."""
        arguments: dict[str, Any] = {} if own_input is None else {"per_layer_input": own_input}
        if self._shares:
            arguments["shared_kv_states"] = {}
        if kind := self._borrowers.get(layer):
            columns, heads = self._columns[kind]
            both = torch.unflatten(lent[..., columns], -1, (2, heads, -1)).permute(2, 0, 3, 1, 4)
            arguments["shared_kv_states"][kind] = both.contiguous().unbind()
        return arguments

    def lent_after(self, layer: int, lent: Tensor, new: KeyValues | None) -> Tensor:
        """The rest of the stream after a layer that has made these keys."""
        if layer >= max(self._borrowers, default=0):
            return lent[..., :0]
        if new is None or layer not in self._lenders:
            return lent
        both = torch.stack(list(new)).permute(1, 3, 0, 2, 4).flatten(2)
        columns = slice(lent.shape[2], lent.shape[2] + both.shape[2])
        self._columns[self._lenders[layer]] = columns, new.keys.shape[1]
        return torch.cat([lent.to(both.device), both], dim=-1)
