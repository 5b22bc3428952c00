"""Puts a LoRA folder's weights on their base model."""

from typing import Any

from flowbench.errors import FlowbenchError
from flowbench.model.checkpoint import Checkpoint


def with_lora(module: Any, checkpoint: Checkpoint) -> Any:
    """Merged into the weights, unless those are quantised: rounding would lose the change."""
    import peft

    place, commit = checkpoint.place, checkpoint.commit
    config = peft.PeftConfig.from_pretrained(place, revision=commit)
    if config.is_prompt_learning:
        raise FlowbenchError(f"{checkpoint.source} is a learned prompt, and changes no weights.")
    wrapped = peft.PeftModel(module, config)
    report = wrapped.load_adapter(place, "default", revision=commit)
    if misfits := sorted({*report.missing_keys, *report.unexpected_keys}):
        raise FlowbenchError(
            f"{len(misfits)} weights of {checkpoint.source} do not fit its base model, such as "
            f"{misfits[0]}. Name the right one with -M base=ID_OR_FOLDER, or merge the two where "
            "it was trained, with peft's merge_and_unload()."
        )
    is_quantised = getattr(module, "is_quantized", False)
    return (wrapped.get_base_model() if is_quantised else wrapped.merge_and_unload()).eval()
