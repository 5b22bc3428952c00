"""Where benchmarks' rows come from: the hub, a copy of its files, or the publisher's folder."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from flowbench import Clip, FlowbenchError, Media, SampleError, UsageError, hub_or_copy, read_json

LMMS = "lmms-lab-encoder"


def hub_rows(
    repository: str, split: str, data: Path | None, config: str | None = None
) -> Iterator[tuple[dict[str, Any], Media]]:
    """Each row and its `image`, which is read again only when the model needs it."""
    import datasets

    with hub_or_copy(repository, data):
        table = datasets.load_dataset(str(data or repository), config, split=split)
    if "image" not in table.column_names:
        raise FlowbenchError(f"{data or repository} has no image column, as {repository} has.")
    table = table.cast_column("image", datasets.Image(decode=False))
    for index, row in enumerate(table):
        image = row.pop("image") or {}
        key = hashlib.sha256(image.get("bytes") or str(image.get("path")).encode()).hexdigest()
        yield row, Media(key, partial(_picture, table, index))


def is_hub_copy(data: Path | None) -> bool:
    """Whether to read as from the hub: there is no folder, or it holds Parquet files."""
    return data is None or any(next(data.glob(p), None) for p in ("*.parquet", "*/*.parquet"))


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


def json_rows(file: Path) -> list[Any]:
    """One array, or one object a line."""
    values = read_json(file)
    rows = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    if not rows:
        raise FlowbenchError(f"{file} is empty.")
    return rows


def json_object(file: Path) -> Any:
    values = read_json(file)
    if len(values) != 1 or not isinstance(values[0], dict):
        raise FlowbenchError(f"{file} must hold one JSON object.")
    return values[0]


def corners(box: Any) -> tuple[float, float, float, float]:
    """From x, y, width, height."""
    x, y, width, height = map(float, box)
    return x, y, x + width, y + height


def _picture(table: Any, index: int) -> Clip:
    image = table[index]["image"]
    if image is None:
        raise SampleError(f"Row {index} has no image.")
    return Media.picture(image["bytes"] or image["path"]).load()
