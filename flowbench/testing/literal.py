"""The definitions, word for word, on stock transformers.

Every token costs one whole forward pass, with eager attention, explicit masks and plain hooks. The
prompt's encoding and the meaning of an edit's arguments are flowbench's; no pass, mask or kernel of
the engine is used.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowbench.engine.changes import Change, Location, Reweighing
from flowbench.engine.decoder import borrowed
from flowbench.engine.groups import Group
from flowbench.inputs.sample import Sample
from flowbench.model.binding import Binder
from flowbench.model.edits import At, Edit
from flowbench.model.model import Model
from flowbench.model.vision import runs_along_prompt
from flowbench.testing.hooks import WITH_RULES, LayerHooks, members


class Literal:
    """One sample on the stock model. Only the vision tower's output is kept between passes."""

    attention_implementation = "eager"

    def __init__(self, model: Model, sample: Sample) -> None:
        self.model, self.module, self._sample = model, model.module, sample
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
        return [LayerHooks.attention_of(layers[n]) for n in self.model.attention_layers]

    @torch.no_grad()
    def logits(self, tokens: Sequence[int] = (), edit: Edit = ()) -> Tensor:
        """[vocabulary]: after the prompt and `tokens`, with the final row as last."""
        return self._forward(tokens, edit)[0].float().cpu()

    def read(self, at: At, tokens: Sequence[int] = (), edit: Edit = ()) -> NDArray[Any]:
        """As `Trace.read`. In one more pass, a further token keeps every row from being last."""
        location, n_steps = self._binder.location(at), max(len(tokens), 1)
        with torch.no_grad():
            seen = [self._forward(tokens[:step], edit, location)[1] for step in range(n_steps)]
            whole = self._forward([*tokens, *self.model.tokens("a")[-1:]], edit, location)[1]
        padded = [self._padded(values, location, len(tokens)) for values in (whole, *seen)]
        return self._of_rows(location, padded[0], padded[1:])

    def gradient(
        self, at: At, tokens: Sequence[int], edit: Edit = (), contrast: int | None = None
    ) -> NDArray[Any]:
        """As `Trace.gradient`, by autograd. A row's gradients in each token's pass add up."""
        location, by_step = self._binder.location(at), []
        for step, token in enumerate(tokens):
            with torch.enable_grad():
                logits, seen = self._forward(tokens[:step], edit, location)
                objective = logits.float().log_softmax(0)[token]
                if contrast is not None:
                    objective = (logits[token] - logits[contrast]) * (step == len(tokens) - 1)
                gradients = torch.autograd.grad(objective, seen, materialize_grads=True)
            if location.site == "weights":
                gradients = tuple(g * (w != 0) for g, w in zip(gradients, seen, strict=True))
            by_step.append(self._padded(gradients, location, len(tokens)))
        return self._of_rows(location, sum(by_step[1:], by_step[0]), by_step)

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

    def generate(self, count: int, **settings: Any) -> tuple[int, ...]:
        """The stock `generate`, greedy but for `settings`, without the closing token."""
        stops = sorted(self.model.stop_tokens)
        output = self._generate(
            **self._extended(()),
            **{"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0} | settings,
            max_new_tokens=count,
            eos_token_id=stops,
            pad_token_id=stops[0],
        )
        return tuple(token for token in output[0, self.length :].tolist() if token not in stops)

    def attention(self, edit: Edit = ()) -> list[NDArray[Any]]:
        """For each layer, [rows, keys] of the prompt, averaged over heads. Empty if linear."""
        weights = self._watch(self.attention_modules, lambda out: out[1][0].float().mean(0), edit)
        for layer in self.model.linear_layers:
            weights.insert(layer, np.empty((0, 0)))
        return weights

    def hidden_states(self) -> list[NDArray[Any]]:
        """For each layer, its output [rows, hidden]."""
        return self._watch(self.module.get_decoder().layers, lambda output: output[0], ())

    def _watch(
        self, modules: Sequence[Any], read: Callable[[Any], Tensor], edit: Edit
    ) -> list[NDArray[Any]]:
        by_layer, edit = [], self._bound(edit)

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

    def _generate(self, **settings: Any) -> Any:
        with self._running("sdpa"):
            return self.module.generate(**settings)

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

    def _bound(self, edit: Edit) -> Sequence[Change]:
        return self._binder.edit(edit) if edit else ()

    @cached_property
    def _binder(self) -> Binder:
        """The engine runs only if a group is given by its name."""
        trace = cache(lambda: self.model.variant().trace([self._sample])[0])
        nothing = Group.of(self.length, self._n_cross_keys)
        return Binder(self.model.decoder, nothing, lambda name: trace().group(name))

    @property
    def _n_cross_keys(self) -> int:
        if not self.model.cross_layers:
            return 0
        return self.model.variant().trace([self._sample])[0].n_cross_keys

    def _forward(
        self, tokens: Sequence[int], edit: Edit, location: Location | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """The final row's logits, and the values at the location in each of its layers."""
        changes, decoder = self._bound(edit), self.module.get_decoder()
        has_rules = any(isinstance(change, Reweighing) for change in changes)
        seen: list[Tensor] = []
        shape = self.model.heads, self.model.decoder.head_width
        with self._running(WITH_RULES if has_rules else None), ExitStack() as hooks:
            for number, layer in enumerate(decoder.layers):
                own = [change for change in changes if number in change.layers]
                site = location.site if location and number in location.layers else None
                is_cross = number in self.model.cross_layers
                hooks.enter_context(
                    LayerHooks(number, layer, own, shape, is_cross).watching(site, seen)
                )
            if change := self.before_decoder:
                hook = decoder.register_forward_pre_hook(
                    lambda m, a, k: change(k), with_kwargs=True
                )
                hooks.enter_context(hook)
            if torch.is_grad_enabled():
                first = decoder.layers[0].register_forward_pre_hook(_requiring_gradient)
                hooks.enter_context(first)
            # Given a count in place of an index, a model may skip other rows in its last layers.
            final = torch.tensor([-1])
            output = self.module(**self._extended(tokens), use_cache=False, logits_to_keep=final)
        takes_encoded = "mm_encoder_outputs" in inspect.signature(self.module.forward).parameters
        if takes_encoded and not self._encoded and not torch.is_grad_enabled():
            by_kind = {kind: output.get(f"{kind}_outputs") for kind in ("image", "video")}
            self._encoded = {kind: value for kind, value in by_kind.items() if value is not None}
        return output.logits[0, -1], seen

    def _padded(self, by_layer: Sequence[Tensor], at: Location, n_tokens: int) -> NDArray[Any]:
        """One pass's values [layers, rows, ...], for a whole answer's rows and then for last."""

        def spread(values: NDArray[Any], axis: int) -> NDArray[Any]:
            missing = self.length + n_tokens + 1 - values.shape[axis]
            return np.insert(values, np.full(missing, values.shape[axis] - 1), 0, axis)

        values = np.array([tensor.detach()[0].float().cpu().numpy() for tensor in by_layer])
        if at.site == "head":
            values = values.reshape(*values.shape[:2], self.model.heads, -1)
        if at.keys is not None:
            values = values.swapaxes(1, 2)
            if len(at.keys.cross):
                values = values[..., at.keys.cross]
            else:
                values = spread(values, 3)[..., members(at.keys, self.length + n_tokens + 1)]
        return spread(values if at.heads is None else values[:, :, at.heads], 1)

    def _of_rows(
        self, at: Location, whole: NDArray[Any], by_step: Sequence[NDArray[Any]]
    ) -> NDArray[Any]:
        n_rows = whole.shape[1]
        rows = [row for row in members(at.rows, n_rows) if row < n_rows - 1]
        last = [values[:, -1:] for values in by_step if at.rows.last]
        return np.concatenate([whole[:, rows], *last], axis=1)

    @contextmanager
    def _running(self, attention: str | None = None) -> Iterator[None]:
        config = self.module.get_decoder().config
        with borrowed(config, self.module, attention or self.attention_implementation):
            yield


def _requiring_gradient(layer: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return args[0].detach().requires_grad_(), *args[1:]
