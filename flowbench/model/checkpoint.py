"""Finds a checkpoint and picks its adapter, without importing torch."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from flowbench.errors import FlowbenchError, UsageError
from flowbench.inputs.fingerprint import fingerprint
from flowbench.inputs.hub import hub_answers
from flowbench.model.adapter import Adapter

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
DTYPES = ("mixed", "float32", "bfloat16", "float16")


@dataclass(frozen=True)
class Checkpoint:
    source: str
    """A hub id or a folder."""
    adapter: Adapter
    commit: str | None
    cached: Path | None = None
    """Its folder in the hub's cache, to load from when the hub does not answer."""

    @cached_property
    def revision(self) -> str:
        """The hub's commit, or a hash of the folder's weights and settings."""
        kinds = (".safetensors", ".json", ".jinja")
        return self.commit or fingerprint(
            file for file in sorted(Path(self.source).iterdir()) if file.suffix in kinds
        )


def find_checkpoint(
    source: str, options: Mapping[str, Any], adapter_for: Callable[[str, str], type[Adapter]]
) -> Checkpoint:
    """Read config.json, and check the `-M` options against the adapter that serves it.

    `adapter_for` is given the checkpoint's name and its `model_type`.
    """
    commit = cached = None
    if Path(source).is_dir():
        source = str(Path(source).absolute())
        file = Path(source, "config.json")
    else:
        offline = not hub_answers(source)
        file = _hub_config(source, options.get("revision"), offline)
        commit, cached = file.parent.name, file.parent if offline else None
    try:
        model_type = json.loads(file.read_bytes())["model_type"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(
            f"{source} is not a transformers checkpoint: it has no config.json with a model_type."
        ) from None
    return Checkpoint(source, adapter_for(source, model_type).configure(options), commit, cached)


def _hub_config(source: str, revision: Any, offline: bool) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        revision = revision and str(revision)
        return Path(
            hf_hub_download(source, "config.json", revision=revision, local_files_only=offline)
        )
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
