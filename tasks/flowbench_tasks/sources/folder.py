"""Files in a benchmark's folder, as its publisher ships it."""

from pathlib import Path
from typing import Any

from flowbench import FlowbenchError, UsageError, read_json


def find(data: Path | None, *patterns: str) -> Path:
    """The first match, in the folder or up to three folders down."""
    if data is None:
        raise UsageError(f"This task is not on the hub. Give --data a folder with {patterns[0]}.")
    for depth in range(4):
        for pattern in patterns:
            if found := sorted(data.glob("*/" * depth + pattern)):
                return found[0]
    raise FlowbenchError(
        f"{data} has no {' or '.join(patterns)}. --data takes the folder as the benchmark's "
        "publisher ships it, or a copy of the hub's files."
    )


def find_media(data: Path | None, *patterns: str, required: bool) -> Path:
    """The folder of pictures or videos. Scoring saved answers does without it."""
    try:
        return find(data, *patterns)
    except FlowbenchError:
        if required or data is None:
            raise
        return data / patterns[0]


def json_rows(file: Path) -> list[Any]:
    """One array, or one object a line."""
    if not (rows := read_json(file, unwrap=True)):
        raise FlowbenchError(f"{file} is empty.")
    return rows


def json_object(file: Path) -> Any:
    values = read_json(file)
    if len(values) != 1 or not isinstance(values[0], dict):
        raise FlowbenchError(f"{file} must hold one JSON object.")
    return values[0]
