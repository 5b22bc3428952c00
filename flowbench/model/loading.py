"""Puts a checkpoint on a device."""

import torch
import transformers

from flowbench.errors import FlowbenchError, UsageError
from flowbench.model.checkpoint import DTYPES, Checkpoint
from flowbench.model.model import Model


def load_checkpoint(
    checkpoint: Checkpoint, dtype: str | None, device: str | None, memory: float | None
) -> Model:
    device = _choose_device(device)
    place = checkpoint.cached or checkpoint.source
    source = {"revision": checkpoint.commit, "trust_remote_code": False}
    precision = _choose_dtype(dtype, device)
    transformers.logging.disable_progress_bar()
    try:
        processor = transformers.AutoProcessor.from_pretrained(place, **source)
        module, found = transformers.AutoModelForImageTextToText.from_pretrained(
            place,
            dtype=precision,
            device_map=device,
            use_safetensors=True,
            output_loading_info=True,
            **source,
        )
    except (OSError, ValueError) as error:
        raise FlowbenchError(f"Cannot load {checkpoint.source}: {error}") from error
    if getattr(processor, "chat_template", None) is None:
        raise UsageError(
            f"{checkpoint.source} has no chat template. Use its instruction-tuned one."
        )
    if found["missing_keys"]:
        raise FlowbenchError(
            f"{checkpoint.source} lacks {len(found['missing_keys'])} of the model's weights, such "
            f"as {min(found['missing_keys'])}. Is it in transformers' own format?"
        )
    if any(weight.is_meta for weight in module.parameters()):
        raise FlowbenchError(f"{checkpoint.source} does not fit on this machine's GPUs.")
    return Model(module, processor, checkpoint, memory=memory)


def _choose_device(device: str | None) -> str:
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


def _choose_dtype(dtype: str | None, device: str) -> torch.dtype:
    if dtype is None:
        native = device != "cpu" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    if dtype not in DTYPES:
        raise UsageError(f"Unknown dtype {dtype!r}. Choose from: {', '.join(DTYPES)}.")
    chosen: torch.dtype = getattr(torch, dtype)
    return chosen
