"""Finds a checkpoint and picks its adapter, without importing torch."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from flowbench.errors import FlowbenchError, UsageError
from flowbench.inputs.fingerprint import fingerprint
from flowbench.inputs.hub import hub_answers
from flowbench.model import published
from flowbench.model.adapter import Adapter

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
DTYPES = ("mixed", "float32", "bfloat16", "float16")
LORA_CONFIG = "adapter_config.json"


@dataclass(frozen=True)
class Checkpoint:
    source: str
    """A hub id or a folder."""
    adapter: Adapter
    commit: str | None
    cached: Path | None = None
    """Its folder in the hub's cache, to load from when the hub does not answer."""
    config: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Its config.json or, for a LoRA folder, its base's."""
    base: "Checkpoint | None" = None
    """For a LoRA folder, the model under it."""
    particulars: Mapping[str, str] = field(default_factory=dict, compare=False)
    """As `ModelFacts.loaded`."""

    @property
    def place(self) -> str:
        """What `from_pretrained` is given."""
        return str(self.cached or self.source)

    @cached_property
    def revision(self) -> str:
        """The hub's commit, or a hash of the folder's weights and settings; then any base's."""
        kinds = (".safetensors", ".json", ".jinja")
        own = self.commit or fingerprint(
            file for file in sorted(Path(self.source).iterdir()) if file.suffix in kinds
        )
        return f"{own}+{self.base.revision}" if self.base else own

    def has(self, name: str) -> bool:
        """Whether it has a file of this name. The hub is asked only if its cache does not tell."""
        from huggingface_hub import errors, file_exists, try_to_load_from_cache

        if self.commit is None or self.cached:
            return Path(self.place, name).is_file()
        if (known := try_to_load_from_cache(self.source, name, revision=self.commit)) is not None:
            return isinstance(known, str)
        try:
            return file_exists(self.source, name, revision=self.commit)
        except errors.HfHubHTTPError:
            return False


def find_checkpoint(
    source: str, options: Mapping[str, Any], adapter_for: Callable[[str, str], type[Adapter]]
) -> Checkpoint:
    """Read its settings, check the `-M` options against the adapter that serves it, and refuse
    what could not be loaded.

    `adapter_for` is given the checkpoint's name and its `model_type`.
    """
    commit = cached = None
    if Path(source).is_dir():
        source, folder = str(Path(source).absolute()), Path(source)
    else:
        offline = not hub_answers(source)
        folder = _hub_settings(source, options.get("revision"), offline).parent
        commit, cached = folder.name, folder if offline else None
    if (folder / LORA_CONFIG).is_file():
        base = _base_of(source, folder, options, adapter_for)
        adapter = type(base.adapter).configure(options)
        particulars = {"lora": f"on {base.source}", **base.particulars}
        lora = Checkpoint(source, adapter, commit, cached, base.config, base, particulars)
        published.require_safetensors(source, lora.has, is_lora=True)
        return lora
    if options.get("base"):
        raise UsageError(f"-M base is for a LoRA folder, and {source} has no {LORA_CONFIG}.")
    config = _read(source, folder / "config.json", "model_type")
    adapter = adapter_for(source, config["model_type"]).configure(options)
    found = {
        "layout": adapter.check_checkpoint(config),
        "quantisation": published.quantisation(source, config, adapter.quantize),
    }
    particulars = {key: value for key, value in found.items() if value}
    checkpoint = Checkpoint(source, adapter, commit, cached, config, None, particulars)
    published.require_safetensors(source, checkpoint.has)
    published.require_tokenizer(source, checkpoint.has)
    return checkpoint


def _base_of(
    source: str,
    folder: Path,
    options: Mapping[str, Any],
    adapter_for: Callable[[str, str], type[Adapter]],
) -> Checkpoint:
    settings = _read(source, folder / LORA_CONFIG, "peft_type")
    published.require_package(source, "a LoRA folder", "peft")
    if (folder / "non_lora_trainables.bin").exists():
        raise UsageError(
            f"{source} keeps a part of its weights in non_lora_trainables.bin. Merge it with the "
            "training code's scripts/merge_lora_weights.py, and give --model the result."
        )
    named = str(options.get("base") or settings.get("base_model_name_or_path") or "")
    if not named or Path(named).resolve() == folder.resolve():
        raise UsageError(f"{source} does not name its base model. Give -M base=ID_OR_FOLDER.")
    revision = None if options.get("base") else settings.get("revision")
    try:
        return find_checkpoint(named, {**options, "base": None, "revision": revision}, adapter_for)
    except FlowbenchError as error:
        cure = "-M base=ID_OR_FOLDER names another."
        raise type(error)(f"{source} is a LoRA on {named}; {cure} {error}") from None


def _read(source: str, file: Path, key: str) -> dict[str, Any]:
    try:
        settings = dict(json.loads(file.read_bytes()))
        settings[key]
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(
            f"{source} is not a transformers checkpoint: it has no {file.name} with a {key}."
        ) from None
    return settings


def _hub_settings(source: str, revision: Any, offline: bool) -> Path:
    """The cached copy of a LoRA's settings if it has any, or else of its config.json."""
    from huggingface_hub import errors, hf_hub_download

    download = partial(
        hf_hub_download, source, revision=revision and str(revision), local_files_only=offline
    )
    try:
        with suppress(errors.EntryNotFoundError, errors.HfHubHTTPError):
            return Path(download(LORA_CONFIG))
        return Path(download("config.json"))
    except errors.GatedRepoError:
        raise FlowbenchError(
            f"{source} is gated. Accept its licence at https://huggingface.co/{source}, "
            "then run `hf auth login`."
        ) from None
    except errors.RevisionNotFoundError:
        raise UsageError(f"{source} has no revision {revision!r}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UsageError(
            f"{source} is neither a folder nor a model on the hub. Check the name; for a private "
            "model, run `hf auth login`."
        ) from None
    except (errors.EntryNotFoundError, OSError) as error:
        if offline:
            raise FlowbenchError(
                f"The Hugging Face hub cannot be reached, and {source} is not in its cache. Give "
                "--model a folder that holds the model, and --data a local copy of the benchmark."
            ) from None
        raise FlowbenchError(
            f"The hub does not give config.json of {source} ({type(error).__name__}). Check the "
            "name and `hf auth login`, or give --model a folder that holds the model."
        ) from None
