"""Rows from the Hugging Face hub, or from a local copy of its files."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from flowbench import Clip, FlowbenchError, Media, SampleError, hub_or_copy

LMMS_LAB = "lmms-lab-encoder"
"""The hub account that holds lmms-eval's copies of the benchmarks."""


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


def _picture(table: Any, index: int) -> Clip:
    image = table[index]["image"]
    if image is None:
        raise SampleError(f"Row {index} has no image.")
    return Media.picture(image["bytes"] or image["path"]).load()
