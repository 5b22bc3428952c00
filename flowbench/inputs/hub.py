"""Using the Hugging Face hub without hanging where it cannot be reached."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from flowbench.errors import FlowbenchError

TIMEOUT = 3
"""Seconds. The hub's own clients would retry for minutes."""


def hub_answers(model: str) -> bool:
    """Whether the hub can be reached. It can if it refuses to give this model."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(model, "config.json"), timeout=TIMEOUT)
    except Exception as error:
        return isinstance(error, errors.HfHubHTTPError)
    return True


def hub_files(repository: str, patterns: Sequence[str]) -> Path:
    """A folder with those files of a data set on the hub that match. No others are fetched.

    If the hub does not answer, it is the folder that an earlier run left in the hub's cache.
    """
    from huggingface_hub import snapshot_download

    trouble = _trouble_reaching(repository)
    try:
        folder = snapshot_download(
            repository,
            repo_type="dataset",
            allow_patterns=list(patterns),
            local_files_only=trouble is not None,
        )
    except Exception as error:
        raise _unavailable(repository, trouble or error) from error
    if trouble and not all(any(Path(folder).glob(pattern)) for pattern in patterns):
        raise _unavailable(repository, trouble)
    return Path(folder)


@contextmanager
def hub_or_copy(repository: str, copy: Path | None) -> Iterator[str]:
    """Around `load_dataset`; gives the path to load. Without the hub, its cache is tried.

    `datasets` knows a local folder by its name and card alone, and would serve the cached rows of
    another copy, or of a file since replaced. So each state of a copy gets a name and a cache of
    its own.
    """
    from datasets import config

    is_remote = copy is None and "/" in repository and not Path(repository).exists()
    trouble = _trouble_reaching(repository) if is_remote else None
    before = config.HF_HUB_OFFLINE, config.HF_DATASETS_CACHE
    config.HF_HUB_OFFLINE = config.HF_HUB_OFFLINE or bool(trouble or copy)
    try:
        if copy is None:
            yield repository
        else:
            link = _link_named_by_state(copy, Path(config.HF_DATASETS_CACHE) / "flowbench")
            config.HF_DATASETS_CACHE = link.with_name(f"{link.name}-rows")
            yield str(link)
    except Exception as error:
        cause = error.__cause__ or error
        if copy is not None:
            raise FlowbenchError(f"{copy} is not a copy of {repository}: {cause}") from error
        raise _unavailable(repository, trouble or cause) from error
    finally:
        config.HF_HUB_OFFLINE, config.HF_DATASETS_CACHE = before


def _link_named_by_state(copy: Path, parent: Path) -> Path:
    """A link to the folder, whose name changes whenever one of the folder's files does."""
    files = sorted(file for file in copy.resolve().rglob("*") if file.is_file())
    state = [(str(f), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files for s in [f.stat()]]
    link = parent / f"copy-{hashlib.sha256(ascii(state).encode()).hexdigest()[:16]}"
    parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(copy.resolve(), target_is_directory=True)
    return link


def _trouble_reaching(repository: str) -> str | None:
    from huggingface_hub import HfApi

    try:
        HfApi().dataset_info(repository, timeout=TIMEOUT)
    except Exception as error:
        return type(error).__name__
    return None


def _unavailable(repository: str, cause: object) -> FlowbenchError:
    return FlowbenchError(
        f"Cannot get {repository} from the Hugging Face hub ({cause}). "
        "Give --data a local copy of the benchmark."
    )
