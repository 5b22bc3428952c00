"""Using the Hugging Face hub without hanging where it cannot be reached."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowbench.errors import FlowbenchError

PATIENCE = 3
"""Seconds. The hub's own clients would retry for minutes."""


def hub_answers(model: str) -> bool:
    """A refusal is an answer too."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(model, "config.json"), timeout=PATIENCE)
    except Exception as error:
        return isinstance(error, errors.HfHubHTTPError)
    return True


@contextmanager
def hub_or_copy(repository: str, copy: Path | None) -> Iterator[None]:
    """Around `load_dataset`. If the hub does not answer, its cache is tried, then we say so."""
    import datasets
    from huggingface_hub import HfApi

    trouble = None
    if copy is None and "/" in repository and not Path(repository).exists():
        try:
            HfApi().dataset_info(repository, timeout=PATIENCE)
        except Exception as error:
            trouble = type(error).__name__
    was_offline = datasets.config.HF_HUB_OFFLINE
    datasets.config.HF_HUB_OFFLINE = was_offline or bool(trouble or copy)
    try:
        yield
    except Exception as error:
        cause = error.__cause__ or error
        if copy is not None:
            raise FlowbenchError(f"{copy} is not a copy of {repository}: {cause}") from error
        raise FlowbenchError(
            f"Cannot get {repository} from the Hugging Face hub ({trouble or cause}). "
            "Give --data a local copy of the benchmark."
        ) from error
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline
