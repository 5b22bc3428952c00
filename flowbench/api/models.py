"""Loads a model, or wraps one that is loaded."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowbench.errors import UsageError
from flowbench.host.registry import Registry, registry
from flowbench.host.weights import note_as_loaded, revision_of
from flowbench.model import startup
from flowbench.model.checkpoint import DEFAULT_MODEL, Checkpoint

if TYPE_CHECKING:
    from torch.nn import Module

    from flowbench.model.model import Model


def load_model(
    model: Path | str | Module = DEFAULT_MODEL,
    *,
    processor: Any = None,
    dtype: str | None = None,
    device: str | None = None,
    memory: float | None = None,
    load: Iterable[Path] = (),
    **options: Any,
) -> Model:
    """Load a hub id or a folder, or wrap a transformers model that you loaded with its `processor`.

    `options` are the adapter's; `memory` is a budget in GiB.
    """
    plugins = registry(*load)
    if not isinstance(model, str | Path):
        if dtype or device or any(map(options.get, ("revision", "quantize", "base"))):
            raise UsageError(
                "A model that is loaded already has its dtype, device and weights. Choose them "
                "when you load it, or give its name in its place."
            )
        return _wrap(model, processor, plugins, options, memory)
    if processor is not None:
        raise UsageError("A processor goes with a loaded model. A checkpoint brings its own.")
    checkpoint = plugins.checkpoint(str(model), options)
    _ = checkpoint.revision  # hashed now, since the folder may be saved over while the model lives
    loaded = startup.load(checkpoint, dtype, device, memory)
    note_as_loaded(loaded)
    return loaded


def _wrap(
    module: Any, processor: Any, plugins: Registry, options: Mapping[str, Any], memory: float | None
) -> Model:
    from transformers import GenerationMixin, ProcessorMixin

    from flowbench.model.model import Model

    if not isinstance(module, GenerationMixin):
        raise UsageError(
            "load_model takes a hub id, a folder, or a model from transformers' "
            f"AutoModelForImageTextToText, not a {type(module).__name__}. For a PEFT model, give "
            "what its merge_and_unload() returns."
        )
    source = module.config.name_or_path or type(module).__name__
    if not isinstance(processor, ProcessorMixin):
        raise UsageError(
            "A loaded model needs its processor, as in: "
            f"processor=AutoProcessor.from_pretrained({source!r})"
        )
    if getattr(processor, "chat_template", None) is None:
        raise UsageError(f"The processor of {source} has no chat template.")
    adapter = plugins.adapter_for(source, module.config.model_type).configure(options)
    checkpoint = Checkpoint(source, adapter, revision_of(module, processor))
    return Model(module, processor, checkpoint, memory=memory)
