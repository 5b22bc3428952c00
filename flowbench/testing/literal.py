"""The definitions, word for word, on stock transformers.

Every token costs one whole forward pass, with eager attention and explicit masks. The prompt's
encoding and the `Group` and `Cut` types are flowbench's; no pass, mask or kernel of the engine is.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowbench.engine.edits import Edit, Group
from flowbench.inputs.sample import Sample
from flowbench.model.model import Model
from flowbench.model.vision import runs_along_prompt


class Literal:
    """One sample on the stock model. Only the vision tower's output is kept between passes."""

    attention_implementation = "eager"

    def __init__(self, model: Model, sample: Sample) -> None:
        self.model, self.module = model, model.module
        clips = model.prompter.load(sample)
        encoding = model.prompter.encode(model.prompter.text(sample, clips), clips)
        self.inputs = {
            key: self._placed(key, value) if isinstance(value, Tensor) else value
            for key, value in encoding.inputs.items()
        }
        self.length = len(encoding.ids)
        self.before_decoder: Callable[[dict[str, Any]], None] | None = None
        """Changes the decoder's keywords in place, such as `inputs_embeds`."""
        self._encoded: dict[str, Any] = {}

    @property
    def pixel_dtype(self) -> torch.dtype:
        return self.model.decoder.dtype

    @property
    def attention_modules(self) -> list[Any]:
        layers = self.module.get_decoder().layers
        return [getattr(layer, "self_attn", None) or layer.cross_attn for layer in layers]

    def logits(self, tokens: Sequence[int] = (), edit: Edit = ()) -> Tensor:
        """[vocabulary]: after the prompt and `tokens`, with the final row as last."""
        inputs = self._extended(tokens)
        with torch.no_grad(), self._running(), ExitStack() as hooks:
            for layer, attention in enumerate(self.attention_modules):
                cuts = [cut for cut in edit if cut.layers is None or layer in cut.layers]
                if cuts:
                    hooks.enter_context(
                        self._masked(attention, cuts, layer in self.model.cross_layers)
                    )
            if change := self.before_decoder:
                decoder = self.module.get_decoder()
                hook = decoder.register_forward_pre_hook(
                    lambda m, a, k: change(k), with_kwargs=True
                )
                hooks.enter_context(hook)
            output = self.module(**inputs, use_cache=False, logits_to_keep=1)
        if (
            not self._encoded
            and "mm_encoder_outputs" in inspect.signature(self.module.forward).parameters
        ):
            by_kind = {kind: output.get(f"{kind}_outputs") for kind in ("image", "video")}
            self._encoded = {kind: value for kind, value in by_kind.items() if value is not None}
        logits: Tensor = output.logits[0, -1].float().cpu()
        return logits

    def logprobs(
        self, tokens: Sequence[int], edit: Edit = (), temperature: float = 1.0
    ) -> NDArray[Any]:
        steps = (self.logits(tokens[:i], edit) / temperature for i in range(len(tokens)))
        return np.array([float(s.log_softmax(0)[t]) for s, t in zip(steps, tokens, strict=True)])

    def greedy(self, count: int, edit: Edit = ()) -> tuple[int, ...]:
        tokens: list[int] = []
        while len(tokens) < count:
            token = int(self.logits(tokens, edit).argmax())
            if token in self.model.stop_tokens:
                break
            tokens.append(token)
        return tuple(tokens)

    def generate(self, count: int) -> tuple[int, ...]:
        """The stock `generate`, greedy, without the closing token."""
        stops = sorted(self.model.stop_tokens)
        output = self.module.generate(
            **self._extended(()),
            max_new_tokens=count,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            eos_token_id=stops,
            pad_token_id=stops[0],
        )
        return tuple(token for token in output[0, self.length :].tolist() if token not in stops)

    def attention(self, edit: Edit = ()) -> list[NDArray[Any]]:
        """For each layer, [rows, keys] of the prompt, averaged over heads."""
        return self._watch(
            self.attention_modules, lambda output: output[1][0].float().mean(dim=0), edit
        )

    def hidden_states(self) -> list[NDArray[Any]]:
        """For each layer, its output [rows, hidden]."""
        return self._watch(self.module.get_decoder().layers, lambda output: output[0], ())

    def _watch(
        self, modules: Sequence[Any], read: Callable[[Any], Tensor], edit: Edit
    ) -> list[NDArray[Any]]:
        by_layer = []

        def keep(module: Any, args: Any, output: Any) -> None:
            by_layer.append(read(output).float().cpu().numpy().copy())

        with ExitStack() as hooks:
            for module in modules:
                hooks.enter_context(module.register_forward_hook(keep))
            self.logits((), edit)
        return by_layer

    def _placed(self, key: str, value: Tensor) -> Tensor:
        dtype = self.pixel_dtype if "pixel_values" in key else value.dtype
        moved: Tensor = value.to(self.module.device, dtype)
        return moved

    def _extended(self, tokens: Sequence[int]) -> dict[str, Any]:
        """Inputs that run along the prompt go on as at its final row, which is text."""
        inputs = {}
        for key, value in self.inputs.items():
            if key == "input_ids":
                value = torch.cat([value, value.new_tensor([list(tokens)])], dim=1)
            elif runs_along_prompt(key):
                value = torch.cat([value, *[value[:, -1:]] * len(tokens)], dim=1)
            if not (self._encoded and key.startswith("pixel")):
                inputs[key] = value
        return inputs | ({"mm_encoder_outputs": dict(self._encoded)} if self._encoded else {})

    @contextmanager
    def _running(self) -> Iterator[None]:
        self.module.set_attn_implementation({"text_config": self.attention_implementation})
        try:
            yield
        finally:
            self.module.set_attn_implementation({"text_config": "flowbench"})

    @contextmanager
    def _masked(self, attention: Any, cuts: Edit, cross: bool) -> Iterator[None]:
        blind: list[Tensor] = []

        def mask(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
            lowest = torch.finfo(kwargs["attention_mask"].dtype).min
            bias = kwargs["attention_mask"].expand(-1, self.model.heads, -1, -1).clone()
            members = partial(self._members, n_rows=bias.shape[2])
            for cut in cuts:
                keys = cut.source.cross if cross else members(cut.source)
                heads = range(self.model.heads) if cut.heads is None else cut.heads
                edges = (np.array([*at], dtype=int) for at in (heads, members(cut.target), keys))
                bias[0][np.ix_(*edges)] = lowest
            blind.append((bias <= lowest / 2).all(dim=-1)[0].T)
            kwargs["attention_mask"] = bias

        def silence(module: Any, args: tuple[Tensor]) -> Tensor:
            """A row left with no key gets a zero attention output."""
            by_head = args[0].reshape(1, *blind[0].shape, -1)
            return by_head.masked_fill(blind[0][..., None], 0).flatten(2)

        with (
            attention.register_forward_pre_hook(mask, with_kwargs=True),
            attention.o_proj.register_forward_pre_hook(silence),
        ):
            yield

    def _members(self, group: Group, n_rows: int) -> list[int]:
        earlier = [row for row in group.positions.tolist() if row < n_rows - 1]
        answer = range(self.length, n_rows - 1) if group.answer else ()
        return [*earlier, *answer, *[n_rows - 1] * group.last]
