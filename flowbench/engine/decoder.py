"""The stock decoder, run one layer at a time with the attention left to the caller."""

import copy
import inspect
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from flowbench.engine.allocator import keep_freed_memory
from flowbench.engine.delta_rule import SCAN_COPIES, Mixer
from flowbench.engine.devices import upload
from flowbench.engine.feed import Feed
from flowbench.engine.kernels import KeyValues
from flowbench.engine.layer_graphs import AttentionFunction, LayerGraphs
from flowbench.engine.layer_kinds import layer_kinds
from flowbench.engine.memory import Budget
from flowbench.engine.onednn import OneDnnLinear
from flowbench.engine.packed_attention import packed, packing_configs
from flowbench.engine.precision import MixedLinear, Overflow, require_finite
from flowbench.engine.side_inputs import SideInputs

P = ParamSpec("P")
T = TypeVar("T")

CPU_ROWS = 2048
"""The most rows in one product. More gain nothing, and are too large for the allocator to reuse."""
GPU_FREE_ROWS = 256
"""Up to so many rows, a GPU's decoding step takes about as long as reading the weights."""
MOST_BRANCHES = 2048
"""In one call of CUDA's attention kernel, whose grid holds 65,535 branches times key heads."""


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    flowbench_attend: AttentionFunction,
    **settings: Any,
) -> Any:
    return flowbench_attend(query, KeyValues(key, value), settings), None


# With no mask function of this name, the stock model builds no masks.
AttentionInterface.register("flowbench", _attention)


class _FrontEndDone(Exception):
    pass


@contextmanager
def borrowed(language_config: Any, module: Any, attention: str) -> Iterator[None]:
    """Run a module for inference, with this attention function, and leave it as it was."""
    owners_attention = language_config._attn_implementation
    training = [part for part in module.modules() if part.training] if module.training else []
    # By default, cuDNN's convolutions round float32 to 10 bits.
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    owners_precision, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    language_config._attn_implementation = attention
    try:
        for part in training:
            part.training = False
        yield
    finally:
        language_config._attn_implementation = owners_attention
        convolutions.fp32_precision = owners_precision
        for part in training:
            part.training = True


def _without_waiting(rotary: Any) -> Callable[..., Any]:
    """Dynamic RoPE waits for the device to see whether the context's length is exceeded.

    Such prompts are refused, so its function is called without that wrapper.
    """
    if getattr(rotary, "rope_type", None) != "dynamic":
        return cast("Callable[..., Any]", rotary)
    return partial(inspect.unwrap(type(rotary).forward), rotary)


def guarded(
    compute: Callable[Concatenate["Decoder", P], T],
) -> Callable[Concatenate["Decoder", P], T]:
    """If a product overflows in mixed precision, compute again with rows scaled to fit float16.

    Looking at each product's input instead would make every layer wait for the device.
    """

    @wraps(compute)
    def with_retry(decoder: "Decoder", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return compute(decoder, *args, **kwargs)
        except Overflow:
            if all(product.rescales for product in decoder.mixed_products):
                raise
        for product in decoder.mixed_products:
            product.rescales = True
        decoder.graphs.refresh()
        return compute(decoder, *args, **kwargs)

    return with_retry


class Decoder:
    """A model's language layers and output head."""

    def __init__(
        self, model: Any, cross_layers: Collection[int], budget: Budget, *, packs_windows: bool
    ) -> None:
        self.model, self.budget = model, budget
        self.stock = model.get_decoder()
        self.layers = list(self.stock.layers)
        self.head = model.get_output_embeddings()
        self.device: torch.device = model.get_input_embeddings().weight.device
        self.mixed_products = [part for part in model.modules() if isinstance(part, MixedLinear)]
        self.dtype: torch.dtype = torch.float32 if self.mixed_products else model.dtype
        """The dtype of the residual stream and of the keys."""
        self.products: AbstractContextManager[Any] = (
            OneDnnLinear() if OneDnnLinear.suits(model) else nullcontext()
        )
        """A context in which the model's matrix products take the fastest route."""
        if self.device.type == "cpu":
            keep_freed_memory()
        self.free_rows = 0 if self.device.type == "cpu" else GPU_FREE_ROWS
        """Up to this batch size, an idle row costs a decoding step less than its removal would."""
        config = self.stock.config
        self.heads: int = config.num_attention_heads
        self.hidden_size: int = config.hidden_size
        by_type = "layer_type" in inspect.signature(self.stock.rotary_emb.forward).parameters
        self._rotary = _without_waiting(self.stock.rotary_emb)
        self.rotary_waits = "longrope" in str(getattr(self.stock.rotary_emb, "rope_type", ""))
        """Whether the rotary embedding reads the positions on the host."""
        self._rotary_types = [(kind,) for kind in config.layer_types] if by_type else None
        self._logit_cap: float | None = getattr(config, "final_logit_softcapping", None)
        self._packing = packing_configs(model) if packs_windows else []
        self.graphs = LayerGraphs(self.layers, self.device)
        self.side = SideInputs(self.stock)
        linear = {n: getattr(layer, "linear_attn", None) for n, layer in enumerate(self.layers)}
        self.mixers = {n: Mixer(stock) for n, stock in linear.items() if Mixer.fits(stock)}
        """Those of the linear-attention layers."""
        self.kinds = layer_kinds(self, cross_layers)
        self._measure(config)

    def _measure(self, config: Any) -> None:
        size, mixers = self.dtype.itemsize, self.mixers.values()
        self.head_width: int = max(kind.head_width for kind in self.kinds)
        """That of the widest heads. At the site "head", narrower ones are padded with zeros."""
        per_layer = max(2 * kind.key_heads * kind.head_width for kind in self.kinds) * size
        self.key_bytes: int = (self.depth - len(mixers)) * per_layer
        """The size of one row's keys and values in all layers."""
        self.cache_bytes: int = self.key_bytes + size * sum(mixer.width for mixer in mixers)
        """The same with its inputs to the linear-attention layers, which a prefill keeps too."""
        self.state_bytes: int = 4 * sum(math.prod(mixer.state_shape) for mixer in mixers)
        """The size of one sequence's states in those layers."""
        self.query_bytes: int = (self.depth - len(mixers)) * self.heads * self.head_width * size
        """The size of one row's queries in all layers."""
        chosen = getattr(config, "num_experts_per_tok", None) or getattr(config, "top_k_experts", 0)
        of_experts = (getattr(config, "moe_intermediate_size", 0) or 0) + self.hidden_size
        inner = getattr(config, "intermediate_size", 0) + (chosen or 0) * of_experts
        of_mixer = SCAN_COPIES * max((mixer.width for mixer in mixers), default=0)
        self.row_bytes: int = 4 * (max(3 * inner, of_mixer) + 8 * self.hidden_size)
        """The size of one row's working tensors in a layer."""

    @property
    def depth(self) -> int:
        return len(self.layers)

    def within(self, budget: Budget) -> Self:
        """The same layers under another budget."""
        other = copy.copy(self)
        other.budget = budget
        return other

    @guarded
    @torch.no_grad()
    def front_end(self, inputs: Mapping[str, Any]) -> tuple[list[Feed], Mapping[str, Any]]:
        """Run the stock model up to its first language layer.

        Returns a feed for each prompt of the batch, and the keywords that the decoder was given.
        """
        arguments: dict[str, Any] = {}
        captured: list[Tensor] = []
        tokens: list[Tensor] = []
        table = self.side.token_table

        def at_decoder(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
            arguments.update(kwargs)

        def at_rotary(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
            captured.extend((args[0], args[1] if len(args) > 1 else kwargs["position_ids"]))
            raise _FrontEndDone

        with (
            self.stock.register_forward_pre_hook(at_decoder, with_kwargs=True),
            self.stock.rotary_emb.register_forward_pre_hook(at_rotary, with_kwargs=True),
            table.register_forward_pre_hook(lambda m, a: tokens.append(a[0]))
            if table is not None
            else nullcontext(),
            self._running(self.model),
            packed(self._packing),
            suppress(_FrontEndDone),
        ):
            self.model(**self.to_device(inputs), use_cache=False)
        for value in (captured[0], *(v for key, v in arguments.items() if "mask" not in key)):
            for tensor in value if isinstance(value, list | tuple) else [value]:
                if isinstance(tensor, Tensor) and tensor.is_floating_point():
                    require_finite(tensor)
        embeddings, positions = (tensor.to(self.device) for tensor in captured)
        positions = positions.expand(*positions.shape[:-2], len(embeddings), -1)
        feeds = list(map(Feed, embeddings, positions.unbind(-2)))
        if tokens:
            by_feed = zip(feeds, tokens[0].cpu().numpy(), strict=True)
            feeds = [replace(feed, tokens=own) for feed, own in by_feed]
        return feeds, arguments

    def to_device(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """A processor's output, as the stock model takes it."""
        return {
            key: value.to(self.model.device, self.dtype if "pixel_values" in key else value.dtype)
            if isinstance(value, Tensor)
            else value
            for key, value in inputs.items()
        }

    def embed(self, tokens: Sequence[int] | Tensor) -> Tensor:
        if not isinstance(tokens, Tensor):
            tokens = upload(np.array(tokens, dtype=np.int64), self.device)
        embeddings: Tensor = self.model.get_input_embeddings()(tokens)
        return embeddings

    def extended(self, feed: Feed, tokens: Sequence[int]) -> Feed:
        """The feed with more rows of text."""
        return feed.followed_by(self.embed(tokens), tokens) if len(tokens) else feed

    def rotary(self, states: Tensor, positions: Tensor) -> list[Any]:
        """Each layer's rotary embedding for positions [..., branches, rows]."""
        types = self._rotary_types or [()] * self.depth
        by_type = {kind: self._rotary(states, positions, *kind) for kind in set(types)}
        return [by_type[kind] for kind in types]

    def run_layer(
        self, layer: int, states: Tensor, rotary: Any, attend: AttentionFunction, **arguments: Any
    ) -> Tensor:
        """[branches, rows, hidden] through one stock layer."""
        if arguments:
            return self.run_plainly(layer, states, rotary, attend, **arguments)
        return self.graphs.run(self.run_plainly, layer, states, rotary, attend)

    def run_plainly(
        self, layer: int, states: Tensor, rotary: Any, attend: AttentionFunction, **arguments: Any
    ) -> Tensor:
        attend = self.unwatched(attend)
        with self._running(self.layers[layer]):
            output: Tensor = self.layers[layer](
                states,
                attention_mask=None,
                position_embeddings=rotary,
                flowbench_attend=attend,
                **arguments,
            )
        return output

    def unwatched(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """For a function with no matrix of the model in it, which a layer is to call."""
        is_watched = isinstance(self.products, OneDnnLinear)
        return partial(OneDnnLinear.unwatched, function) if is_watched else function

    def logits(self, states: Tensor) -> Tensor:
        """[rows, hidden] through the final norm and the head, to [rows, vocabulary] in float32."""
        with self.products:
            logits: Tensor = self.head(self.stock.norm(states))
        cap = self._logit_cap
        return logits.float() if cap is None else (logits.float() / cap).tanh() * cap

    def branches_at_once(self, n_rows: int, n_bytes: int) -> int:
        """How many branches, each of so many rows and bytes, go through a layer at once."""
        most = CPU_ROWS // n_rows if self.device.type == "cpu" else MOST_BRANCHES
        return max(1, min(self.budget.working // n_bytes, most))

    def head_chunks(self, n_rows: int) -> Iterator[slice]:
        """Runs of rows whose logits fit the budget. On a CPU, small ones reuse their memory."""
        step = max(1, self.budget.working // (16 * self.head.out_features))
        if self.device.type == "cpu":
            step = min(step, 256, max(64, self.head.in_features // 4))
        return (slice(first, first + step) for first in range(0, n_rows, step))

    @contextmanager
    def _running(self, module: Any) -> Iterator[None]:
        with borrowed(self.stock.config, module, "flowbench"), self.products:
            yield
