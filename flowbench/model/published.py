"""What a checkpoint's files need before they can be loaded. None of this imports torch."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

from flowbench.errors import UsageError

Has = Callable[[str], bool]
"""Whether the checkpoint has a file of this name."""
PACKAGES = {
    "bitsandbytes": ("bitsandbytes", "bitsandbytes"),
    "awq": ("gptqmodel", "gptqmodel"),
    "gptq": ("gptqmodel", "gptqmodel optimum"),
    "compressed-tensors": ("compressed_tensors", "compressed-tensors"),
    "torchao": ("torchao", "torchao"),
    "quanto": ("optimum", "optimum-quanto"),
    "hqq": ("hqq", "hqq"),
}
"""For each method of quantisation, the module that it imports and what installs that."""
_TO_SAFETENSORS = (
    'python -c "import glob, torch, safetensors.torch as s; '
    "s.save_file({{k: v.clone().contiguous() for f in glob.glob('{old}*.bin') "
    "for k, v in torch.load(f, 'cpu', weights_only=True).items()}}, "
    "'{new}.safetensors')\""
)


def require_package(source: str, purpose: str, module: str, packages: str | None = None) -> None:
    if find_spec(module) is None:
        raise UsageError(
            f"{source} needs a package for {purpose}: pip install {packages or module}"
        )


def require_safetensors(source: str, has: Has, *, is_lora: bool = False) -> None:
    """A .bin file is a pickle, so we leave opening it to its owner."""
    old, new = ("adapter_model", "adapter_model") if is_lora else ("pytorch_model", "model")
    if has(f"{new}.safetensors") or has(f"{new}.safetensors.index.json"):
        return
    if has(f"{old}.bin") or has(f"{old}.bin.index.json"):
        raise UsageError(
            f"{source} has its weights in .bin files, and only safetensors are loaded. If you "
            "trust it, give --model a local copy (hf download NAME --local-dir FOLDER) after "
            f"running this in that folder:\n{_TO_SAFETENSORS.format(old=old, new=new)}"
        )


def require_tokenizer(source: str, has: Has) -> None:
    if not has("tokenizer.json") and has("tokenizer.model"):
        require_package(source, "its tokenizer.model", "sentencepiece", "sentencepiece protobuf")


def quantisation(source: str, config: Mapping[str, Any], asked: str | None) -> str | None:
    """How the weights will be quantised, in words, once it is known that they can be loaded."""
    stored = config.get("quantization_config")
    if stored and asked:
        raise UsageError(f"{source} is quantised already. Leave out -M quantize.")
    if not (stored or asked):
        return None
    stored = stored or {f"load_in_{asked}": True}
    method = stored.get("quant_method", "bitsandbytes")
    if method in PACKAGES:
        require_package(source, f"weights quantised by {method}", *PACKAGES[method])
    bits = stored.get("bits") or next((n for n in (4, 8) if stored.get(f"load_in_{n}bit")), None)
    return f"{method}, {bits} bits" if bits else str(method)
