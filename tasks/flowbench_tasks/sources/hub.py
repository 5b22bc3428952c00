"""Rows from the Hugging Face hub, or from a local copy of its files.

The Parquet files are read where they lie, so no cache can hold an older copy's rows, and a picture
is read only when a run uses it.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from flowbench import Clip, FlowbenchError, Media, SampleError, hub_files

LMMS_LAB = "lmms-lab-encoder"
"""The hub account that holds lmms-eval's copies of the benchmarks."""


def hub_rows(
    repository: str, split: str, data: Path | None, config: str | None = None
) -> Iterator[tuple[dict[str, Any], Media]]:
    """Each row of one split, and the picture in its `image` column."""
    import pyarrow
    import pyarrow.parquet

    pictures = _PictureReader()
    for file in _split_files(repository, split, data, config):
        try:
            with pyarrow.parquet.ParquetFile(file) as table:
                columns = table.schema_arrow.names
                if "image" not in columns:
                    raise FlowbenchError(f"{file} has no image column, as {repository} has.")
                columns.remove("image")
                for group in range(table.num_row_groups):
                    rows = table.read_row_group(group, columns).to_pylist()
                    for index, row in enumerate(rows):
                        picture = _StoredPicture(partial(pictures.read, file, group, index))
                        yield row, _HashedOnUse("", picture)
        except (OSError, pyarrow.ArrowException) as error:
            raise FlowbenchError(f"Cannot read {file} as Parquet: {error}") from None


def is_hub_copy(data: Path | None) -> bool:
    """Whether to read as from the hub: there is no folder, or it holds Parquet files."""
    return data is None or any(next(data.glob(p), None) for p in ("*.parquet", "*/*.parquet"))


def _split_files(repository: str, split: str, data: Path | None, config: str | None) -> list[Path]:
    card = (data or hub_files(repository, ["README.md"])) / "README.md"
    patterns = _patterns_in_card(card, split, config)
    if not patterns:  # the names that the hub gives by itself
        patterns = [f"{config or 'data'}/{split}-*.parquet" if data is None else f"**/{split}[-.]*"]
    folder = data or hub_files(repository, patterns)
    matches = (file for pattern in patterns for file in sorted(folder.glob(pattern)))
    files = [file.absolute() for file in matches if file.suffix == ".parquet"]
    if not files:
        raise FlowbenchError(
            f"{data or 'The hub'} has no Parquet files of {repository}'s split {split} "
            f"({', '.join(patterns)})."
        )
    _check_shards(files)
    return files


def _patterns_in_card(card: Path, split: str, config: str | None) -> list[str]:
    """Where the data set's card says that a split's files lie."""
    from huggingface_hub import metadata_load

    try:
        metadata = metadata_load(card) if card.is_file() else None
    except Exception as error:
        raise FlowbenchError(f"Cannot read the header of {card}: {error}") from None
    configs = {entry["config_name"]: entry for entry in (metadata or {}).get("configs", ())}
    name = config or ("default" if "default" in configs else next(iter(configs), None))
    for entry in configs.get(name, {}).get("data_files", ()):
        if isinstance(entry, dict) and entry["split"] == split:
            return [entry["path"]] if isinstance(entry["path"], str) else list(entry["path"])
    return []


def _check_shards(files: list[Path]) -> None:
    """A download that stopped half way must not pass for a smaller benchmark."""
    _, is_shard, rest = files[0].stem.partition("-of-")
    total = rest.partition("-")[0]
    if is_shard and total.isdecimal() and int(total) != len(files):
        raise FlowbenchError(
            f"{files[0].parent} has {len(files)} files like {files[0].name}, where the split has "
            f"{int(total)}. Download it again."
        )


class _PictureReader:
    """Parquet is read a row group at a time. The last is kept, for its other rows come next."""

    def __init__(self) -> None:
        self._last: tuple[tuple[Path, int], Any] | None = None

    def read(self, file: Path, group: int, index: int) -> bytes | Path | None:
        import pyarrow.parquet

        last = self._last
        if last is None or last[0] != (file, group):
            with pyarrow.parquet.ParquetFile(file) as table:
                last = self._last = (file, group), table.read_row_group(group, ["image"])["image"]
        cell = last[1][index].as_py()
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        return file.parent / cell if isinstance(cell, str) else cell


@dataclass
class _StoredPicture:
    """Loads one row's picture when called."""

    read: Callable[[], bytes | Path | None]

    @cached_property
    def digest(self) -> str:
        source = self.read()
        return hashlib.sha256(source).hexdigest() if isinstance(source, bytes) else str(source)

    def __call__(self) -> Clip:
        source = self.read()
        if source is None:
            raise SampleError("Its row has no image.")
        return Media.picture(source).load()


class _HashedOnUse(Media):
    """Given an empty key, it takes the hash of its stored picture when the key is first read."""

    load: _StoredPicture

    @property
    def key(self) -> str:
        return vars(self)["key"] or self.load.digest

    @key.setter
    def key(self, key: str) -> None:
        vars(self)["key"] = key
