"""The stock decoder, run one layer at a time with the attention left to the caller."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from flowbench.engine.attention import Keys
from flowbench.engine.feed import Feed
from flowbench.engine.kernels import OneDnnLinear

Attend = Callable[[Tensor, Keys, Mapping[str, Any]], Tensor]
"""From a layer's queries, new keys and attention settings to [branches, heads, rows, width]."""

CPU_ROWS = 2048
"""In one product. More gain nothing, and make tensors too large for the allocator to reuse."""


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    flowbench_attend: Attend | None = None,
    **settings: Any,
) -> Any:
    if flowbench_attend is None:  # someone else's call, such as `generate`
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **settings)
    return flowbench_attend(query, Keys(key, value), settings).transpose(1, 2), None


AttentionInterface.register("flowbench", _attention)
AttentionMaskInterface.register("flowbench", AttentionMaskInterface()["sdpa"])


class Unsupported(Exception):
    """The model does something that the engine would not reproduce."""


class _FrontEndDone(Exception):
    pass


@dataclass(frozen=True)
class LayerKind:
    """What decides which keys a layer's rows see."""

    cross: bool = False
    window: int | None = None


class Decoder:
    """A model's language layers and output head. `memory` is the budget for working tensors."""

    def __init__(self, model: Any, cross_layers: Collection[int], memory: int) -> None:
        self.model, self.memory = model, memory
        self.stock = model.get_decoder()
        self.layers = list(self.stock.layers)
        self.head = model.get_output_embeddings()
        self.device: torch.device = model.get_input_embeddings().weight.device
        self.dtype: torch.dtype = model.dtype
        self.kernels: AbstractContextManager[Any] = (
            OneDnnLinear() if OneDnnLinear.suits(model) else nullcontext()
        )
        config = self.stock.config
        self.heads: int = config.num_attention_heads
        by_type = "layer_type" in inspect.signature(self.stock.rotary_emb.forward).parameters
        self._rotary_types = [(kind,) for kind in config.layer_types] if by_type else None
        width = getattr(config, "head_dim", None) or config.hidden_size // self.heads
        key_heads = getattr(config, "num_key_value_heads", self.heads)
        self.cache_bytes = 2 * self.depth * key_heads * width * self.dtype.itemsize
        """Of one row's keys and values."""
        self.row_bytes = 4 * (3 * config.intermediate_size + 8 * config.hidden_size)
        """Of one row's working tensors in a layer."""
        model.set_attn_implementation({"text_config": "flowbench"})
        self.kinds = self._layer_kinds(cross_layers)

    @property
    def depth(self) -> int:
        return len(self.layers)

    @torch.no_grad()
    def front_end(self, inputs: Mapping[str, Any]) -> tuple[Feed, Mapping[str, Any]]:
        """Run the stock model up to its first language layer: the feed, and the keywords given."""
        arguments: dict[str, Any] = {}
        feeds: list[Feed] = []

        def at_decoder(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
            arguments.update(kwargs)

        def at_rotary(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
            positions = args[1] if len(args) > 1 else kwargs["position_ids"]
            feeds.append(Feed(args[0][0].to(self.device), positions[..., 0, :].to(self.device)))
            raise _FrontEndDone

        with (
            self.stock.register_forward_pre_hook(at_decoder, with_kwargs=True),
            self.stock.rotary_emb.register_forward_pre_hook(at_rotary, with_kwargs=True),
            self.kernels,
            suppress(_FrontEndDone),
        ):
            self.model(**self.to_device(inputs), use_cache=False)
        return feeds[0], arguments

    def to_device(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """A processor's output, as the stock model takes it."""
        return {
            key: value.to(self.model.device, self.dtype if "pixel_values" in key else value.dtype)
            if isinstance(value, Tensor)
            else value
            for key, value in inputs.items()
        }

    def embed(self, tokens: Any) -> Tensor:
        ids = torch.as_tensor(tokens, dtype=torch.long, device=self.device)
        embeddings: Tensor = self.model.get_input_embeddings()(ids)
        return embeddings

    def rotary(self, states: Tensor, positions: Tensor) -> list[Any]:
        """Each layer's rotary embedding for positions [..., branches, rows]."""
        types = self._rotary_types or [()] * self.depth
        made = {kind: self.stock.rotary_emb(states, positions, *kind) for kind in set(types)}
        return [made[kind] for kind in types]

    def run_layer(
        self, layer: int, states: Tensor, rotary: Any, attend: Attend, **arguments: Any
    ) -> Tensor:
        """[branches, rows, hidden] through one stock layer."""
        with self.kernels:
            output: Tensor = self.layers[layer](
                states,
                attention_mask=None,
                position_embeddings=rotary,
                flowbench_attend=attend,
                **arguments,
            )
        return output

    def logits(self, states: Tensor) -> Tensor:
        """[rows, hidden] through the final norm and the head, to [rows, vocabulary] in float32."""
        with self.kernels:
            logits: Tensor = self.head(self.stock.norm(states))
        return logits.float()

    def fitting(self, n_rows: int, n_bytes: int) -> int:
        """How many branches, each of so many rows and bytes, go through a layer at once."""
        count = self.memory // n_bytes
        return max(1, min(count, CPU_ROWS // n_rows) if self.device.type == "cpu" else count)

    def head_chunks(self, n_rows: int) -> Iterator[slice]:
        """Runs of rows whose logits fit the budget, and are small beside the head's weights."""
        fitting = self.memory // (16 * self.head.out_features)
        step = min(256, max(1, fitting), max(64, self.head.in_features // 6))
        return (slice(first, first + step) for first in range(0, n_rows, step))

    @torch.no_grad()
    def _layer_kinds(self, cross_layers: Collection[int]) -> list[LayerKind]:
        """Put one row through each layer, to see what it asks of its attention function."""
        feed, _ = self.front_end({"input_ids": torch.zeros(1, 1, dtype=torch.long)})
        states = feed.embeddings[None]
        rotary = self.rotary(states, feed.positions[..., None, :])
        asked: list[Mapping[str, Any]] = []

        def listen(query: Tensor, new: Keys, settings: Mapping[str, Any]) -> Tensor:
            asked.append(settings)
            return query

        kinds = []
        for layer in range(self.depth):
            if layer in cross_layers:
                kinds.append(LayerKind(cross=True))
                continue
            asked.clear()
            self.run_layer(layer, states, rotary[layer], listen)
            if len(asked) != 1:
                raise Unsupported(f"layer {layer} does not use transformers' attention interface")
            for key, what in (("softcap", "capped scores"), ("s_aux", "learned attention sinks")):
                if asked[0].get(key) is not None:
                    raise Unsupported(f"layer {layer} has {what}")
            kinds.append(LayerKind(window=asked[0].get("sliding_window")))
        return kinds
