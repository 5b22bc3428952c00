"""Puts a checkpoint on a device."""

from contextlib import nullcontext
from copy import deepcopy
from typing import Any

import torch
import transformers

from flowbench.engine.faults import is_out_of_memory
from flowbench.engine.precision import to_mixed
from flowbench.errors import FlowbenchError, UsageError
from flowbench.model import quantised
from flowbench.model.checkpoint import DTYPES, Checkpoint
from flowbench.model.load_check import errors_only
from flowbench.model.lora import with_lora
from flowbench.model.model import Model


def load_checkpoint(
    checkpoint: Checkpoint, dtype: str | None, device: str | None, memory: float | None
) -> Model:
    device = choose_device(device)
    dtype = choose_dtype(dtype, device)
    try:
        return Model(*load_module(checkpoint, dtype, device), checkpoint, memory=memory)
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise _too_large(checkpoint, dtype, device) from error
        raise


def stored_dtype(dtype: str) -> torch.dtype:
    """What the weights are loaded in, for a `--dtype`."""
    stored: torch.dtype = torch.float16 if dtype == "mixed" else getattr(torch, dtype)
    return stored


def load_module(checkpoint: Checkpoint, dtype: str, device: str) -> tuple[Any, Any]:
    """The stock model and its processor."""
    transformers.logging.disable_progress_bar()
    try:
        module, processor = _load_stock(checkpoint.base or checkpoint, dtype, device)
        if checkpoint.base:
            module = with_lora(module, checkpoint)
            processor = _saved_with_lora(checkpoint) or processor
    except (ImportError, OSError, ValueError) as error:
        raise FlowbenchError(f"Cannot load {checkpoint.source}: {error}") from error
    if getattr(processor, "chat_template", None) is None:
        raise UsageError(
            f"{checkpoint.source} has no chat template. Use its instruction-tuned one."
        )
    quantised.with_plain_products(module.requires_grad_(False))
    return to_mixed(module) if dtype == "mixed" else module, processor


def _load_stock(checkpoint: Checkpoint, dtype: str, device: str) -> tuple[Any, Any]:
    place, adapter, source = checkpoint.place, checkpoint.adapter, _source(checkpoint)
    settings: dict[str, Any] = {"dtype": stored_dtype(dtype), "device_map": device}
    if conversion := adapter.convert(place, checkpoint.config, source):
        processor = conversion.processor
        settings |= {"config": conversion.config, "key_mapping": dict(conversion.names)}
    else:
        processor = transformers.AutoProcessor.from_pretrained(place, **source)
    if adapter.quantize:
        config = settings.get("config") or transformers.AutoConfig.from_pretrained(place, **source)
        bits = quantised.settings_for(adapter.quantize, deepcopy(config), stored_dtype(dtype))
        settings["quantization_config"] = bits
    # A conversion's weights would be reported as missing before they are filled in.
    with errors_only() if conversion else nullcontext():
        module, report = transformers.AutoModelForImageTextToText.from_pretrained(
            place,
            use_safetensors=True,
            use_kernels=False,  # on a GPU, the default downloads code from the hub and runs it
            output_loading_info=True,
            **settings | source,
        )
        if any(weight.is_meta for weight in module.parameters()):  # accelerate found no room
            raise MemoryError
        missing = set(report["missing_keys"])
        missing = conversion.complete(module, missing) if conversion else missing
    if missing:
        raise FlowbenchError(
            f"{checkpoint.source} lacks {len(missing)} of the model's weights, such as "
            f"{min(missing)}. Is it in transformers' own format?"
        )
    return module, processor


def _saved_with_lora(checkpoint: Checkpoint) -> Any:
    """The processor that was saved with a LoRA, if any: training may have changed its settings."""
    if not any(map(checkpoint.has, ("processor_config.json", "preprocessor_config.json"))):
        return None
    return transformers.AutoProcessor.from_pretrained(checkpoint.place, **_source(checkpoint))


def _source(checkpoint: Checkpoint) -> dict[str, Any]:
    return {"revision": checkpoint.commit, "trust_remote_code": False}


def choose_device(device: str | None) -> str:
    if device is None or (device == "auto" and not torch.cuda.is_available()):
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device == "auto":
        return device
    kind, _, index = device.partition(":")
    if device != "cpu" and not (kind == "cuda" and (index or "0").isdigit()):
        raise UsageError(f"Unknown device {device!r}. Choose from: cpu, cuda, cuda:N, auto.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"There is no {device}: torch sees {torch.cuda.device_count()} GPUs. Use --device cpu."
        )
    return device


def choose_dtype(dtype: str | None, device: str) -> str:
    if dtype is None:
        return "float32" if device == "cpu" else "mixed"
    if dtype not in DTYPES:
        raise UsageError(f"Unknown dtype {dtype!r}. Choose from: {', '.join(DTYPES)}.")
    return dtype


def _too_large(checkpoint: Checkpoint, dtype: str, device: str) -> FlowbenchError:
    cures = ["use --dtype mixed, which halves the weights"] if dtype == "float32" else []
    if device.startswith("cuda") and torch.cuda.device_count() > 1:
        cures.append("spread it over all GPUs with --device auto")
    if "quantisation" not in checkpoint.particulars:
        cures.append("load it with -M quantize=4bit")
    if device != "cpu":
        cures.append("stop other programs on the GPU (nvidia-smi lists them)")
    place = "this machine's GPUs" if device == "auto" else device
    return FlowbenchError(
        f"{checkpoint.source} in {dtype} does not fit in the memory of {place}. To go on, "
        f"{', or '.join([*cures, 'choose a smaller model'])}."
    )
