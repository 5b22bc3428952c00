"""Reads JSON, JSON Lines, CSV and Parquet files as people save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flowbench.errors import FlowbenchError

Row = dict[str, Any]
_SEPARATORS = ",;\t|"


def read_json(file: Path) -> list[Any]:
    """The JSON values in a file: one, or one a line."""
    text, decoder, values = read_text(file), json.JSONDecoder(), []
    blank = re.compile(r"\s*")
    end = 0
    try:
        while (start := blank.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            value, end = decoder.raw_decode(text, start)
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise FlowbenchError(f"{file} is not JSON or JSON Lines: {error}") from None
    return values


def read_table(file: Path, column: str) -> list[Row]:
    """A table's rows, under lower-case names and without their empty cells. CSV cells stay text.

    A CSV file's header is the first row that names `column`.
    """
    suffix = file.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        rows: list[Any] = list(_read_csv(file, column))
    elif suffix in (".jsonl", ".json", ".ndjson"):
        rows = read_json(file)
        rows = rows[0] if len(rows) == 1 and isinstance(rows[0], list) else rows
    elif suffix == ".parquet":
        rows = _read_parquet(file)
    else:
        raise FlowbenchError(f"{file} is not a .csv, .tsv, .jsonl, .json or .parquet file.")
    if not all(isinstance(row, dict) for row in rows):
        raise FlowbenchError(f"Each row of {file} must be an object with {column!r} in it.")
    filled = (
        {key.strip().lower(): value for key, value in row.items() if value not in (None, "")}
        for row in rows
    )
    return [row for row in filled if row]


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FlowbenchError(
            f"{file} is not UTF-8 (byte {error.start}). Save it as such."
        ) from None
    except OSError as error:
        raise FlowbenchError(f"Cannot read {file}: {error.strerror}.") from None


def _read_csv(file: Path, column: str) -> Iterator[Row]:
    lines = io.StringIO(read_text(file)).readlines()
    names_column = re.compile(rf'(^|[{_SEPARATORS}])[\s"]*{column}[\s"]*($|[{_SEPARATORS}])', re.I)
    first = next((n for n, line in enumerate(lines) if names_column.search(line)), None)
    if first is None:
        raise FlowbenchError(f"{file} has no header row with a column named {column!r}.")
    try:
        dialect = csv.Sniffer().sniff(lines[first].strip("\n"), _SEPARATORS)
    except csv.Error:
        raise FlowbenchError(f"{file}, line {first + 1}: the header has one column only.") from None
    reader = csv.reader(
        lines[first:], delimiter=dialect.delimiter, skipinitialspace=True, strict=True
    )
    try:
        header = [name.strip().lower() for name in next(reader)]
        for name, count in Counter(header).items():
            if name and count > 1:
                raise csv.Error(f"the column {name!r} stands twice")
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise csv.Error(
                    f"more cells than columns; quote a cell that holds {dialect.delimiter!r}"
                )
            if [cell.lower() for cell in cells] != header:
                yield {name: cell for name, cell in zip(header, cells, strict=False) if name}
    except csv.Error as error:
        raise FlowbenchError(f"{file}, line {first + reader.line_num}: {error}.") from None


def _read_parquet(file: Path) -> list[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        return list(pyarrow.parquet.read_table(file).to_pylist())
    except (OSError, pyarrow.ArrowException) as error:
        raise FlowbenchError(f"Cannot read {file} as Parquet: {error}") from None
