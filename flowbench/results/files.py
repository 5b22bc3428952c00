"""The files of a run folder. It may come from someone else, so no link is followed out of it."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from flowbench.errors import FlowbenchError

MANIFEST, SAMPLES, SUMMARY, PAGE = "run.json", "samples.jsonl", "summary.json", "report.html"
SPREADSHEET = "samples.csv"


def arrays_file(sample_id: str) -> str:
    """An id may hold any character, so the file is named by its hash."""
    return f"arrays/{hashlib.sha256(sample_id.encode()).hexdigest()[:24]}.safetensors"


def inside(folder: Path, name: str | Path) -> Path:
    """The path of `name`, which is refused if a link or `..` leads it out of the folder."""
    path = folder / name
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise FlowbenchError(
            f"{path} leads out of its folder, so it is not followed. Put a copy in its place."
        )
    return path


def partial_name(name: str) -> str:
    """What a file is called while it is being written."""
    return f".{name}.flowbench-partial"


def replace_file(folder: Path, name: str, content: Iterable[bytes], *, sync: bool = False) -> None:
    """Write a file whole or not at all. A link in its place is replaced, not written through."""
    target = inside(folder, Path(name).parent) / Path(name).name
    partial = target.with_name(partial_name(target.name))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as file:
            file.writelines(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(target)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
