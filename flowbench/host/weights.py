"""The revision of a model that is in memory, where its user may change it at any time."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from flowbench.host.code import value_fingerprint
from flowbench.model.checkpoint import Checkpoint

if TYPE_CHECKING:
    from flowbench.model.model import Model

_LIBRARIES = ("flowbench.", "transformers.", "accelerate.", "torch.")
_as_loaded: WeakKeyDictionary[Any, object] = WeakKeyDictionary()
"""The outline of each module that flowbench loaded from a checkpoint's files."""


def revision_of(module: Any, processor: Any) -> str:
    """A hash of the weights, the user's hooks, and the model's and the processor's settings."""
    settings = (
        module.config.to_json_string(),
        module.generation_config.eos_token_id,
        processor.to_json_string(),
        processor.chat_template,
        len(processor.tokenizer),
    )
    return value_fingerprint((settings, dict(module.state_dict()), _hooks(module)))


def note_as_loaded(model: Model) -> None:
    _as_loaded[model.module] = _outline(model.module)


def is_as_loaded(model: Model) -> bool:
    """Whether the model is still what its checkpoint's files hold."""
    return model.module in _as_loaded and _as_loaded[model.module] == _outline(model.module)


def checkpoint_now(model: Model) -> Checkpoint:
    """The model's checkpoint, with the revision of its present weights."""
    revision = revision_of(model.module, model.prompter.processor)
    return replace(model.checkpoint, commit=revision, base=None)


def _outline(module: Any) -> object:
    """Quicker than a hash of the weights."""
    from flowbench.model.state import weights_state

    return weights_state(module), _hooks(module)


def _hooks(module: Any) -> list[tuple[str, object]]:
    return [
        (name, hook)
        for name, part in module.named_modules()
        for hook in (*part._forward_pre_hooks.values(), *part._forward_hooks.values())
        if not str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith(_LIBRARIES)
    ]
