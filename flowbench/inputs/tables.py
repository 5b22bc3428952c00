"""Reads JSON, JSON Lines, CSV, Excel and Parquet files as people save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from flowbench.errors import FlowbenchError
from flowbench.inputs.rows import Row

_SEPARATORS = ",;\t|"
_LONGEST_CELL = 2**31 - 1
"""A cell may hold a whole picture in base64."""

NumberedCells = tuple[int, Sequence[Any]]


def read_table(file: Path, column: str, *alternatives: str) -> list[Row]:
    """A table's rows, but for the empty ones. A CSV file's cells stay text.

    The header of a CSV file or a workbook is the first row that names one of these columns.
    """
    columns, suffix = (column, *alternatives), file.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        rows = _read_csv(file, columns)
    elif suffix in (".xlsx", ".xls", ".ods"):
        rows = _read_workbook(file, columns)
    elif suffix in (".jsonl", ".json", ".ndjson"):
        rows = _from_objects(file, read_json(file, unwrap=True), column)
    elif suffix == ".parquet":
        rows = _from_objects(file, _read_parquet(file), column)
    else:
        raise FlowbenchError(f"{file} is not a .csv, .tsv, .xlsx, .jsonl, .json or .parquet file.")
    return [row for row in rows if row]


def read_json(file: Path, *, unwrap: bool = False) -> list[Any]:
    """The JSON values in a file: one, or one a line. With `unwrap`, a lone array's items."""
    content, decoder, values = _read_bytes(file), json.JSONDecoder(), []
    not_blank, end = re.compile(r"\S"), 0
    try:
        text = content.decode(json.detect_encoding(content))
        while start := not_blank.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except UnicodeDecodeError as error:
        raise FlowbenchError(
            f"{file} is not UTF-8 (byte {error.start}). Save it as such."
        ) from None
    except (ValueError, RecursionError) as error:
        raise FlowbenchError(f"{file} is not JSON or JSON Lines: {error}") from None
    return values[0] if unwrap and len(values) == 1 and isinstance(values[0], list) else values


def read_text(file: Path) -> str:
    """A file in UTF-8, or as Excel exports it: in UTF-16 or Windows-1252."""
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(_read_bytes(file), user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    # Chinese, Cyrillic or damaged UTF-8 pass for Windows-1252 too, as nonsense.
    is_unicode = (decoded.original_encoding or "utf").startswith("utf")
    if not is_unicode and (garbled := re.search(r"[^\0-\x7f]{4}|Ã[^\0-\x7fA-Z]|â€", text)):
        line = text.count("\n", 0, garbled.start()) + 1
        raise FlowbenchError(
            f"{file}, line {line}: it is not UTF-8 or Windows-1252. Save it as UTF-8."
        )
    return re.sub(r"\r\n?", "\n", text)


def _read_bytes(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise FlowbenchError(f"Cannot read {file}: {error.strerror}.") from None


def _from_objects(file: Path, objects: Iterable[Any], column: str) -> Iterator[Row]:
    for number, cells in enumerate(objects, start=1):
        if not isinstance(cells, dict):
            raise FlowbenchError(f"{file}, row {number} must be an object with {column!r} in it.")
        yield Row(cells, file, f"row {number}")


def _from_grid(
    file: Path, grid: Sequence[NumberedCells], unit: str, hint: str = ""
) -> Iterator[Row]:
    """`grid` begins with its header. `unit` is what its numbers count: lines, or rows."""
    header = _names(grid[0][1])
    for name, count in Counter(header).items():
        if name and count > 1:
            raise FlowbenchError(f"{file}, {unit} {grid[0][0]}: the column {name!r} stands twice.")
    for number, cells in grid[1:]:
        if any(_names(cells[len(header) :])):
            raise FlowbenchError(f"{file}, {unit} {number}: more cells than columns{hint}.")
        if _names(cells) != header:  # files that were joined repeat their header
            named = {name: cell for name, cell in zip(header, cells, strict=False) if name}
            yield Row(named, file, f"{unit} {number}")


def _names(cells: Sequence[Any]) -> list[str]:
    return [str(cell).strip()[:200].lower() for cell in cells]


def _no_header(file: Path, columns: Sequence[str]) -> FlowbenchError:
    return FlowbenchError(f"{file} has no header row with a column named {columns[0]!r}.")


def _read_csv(file: Path, columns: Sequence[str]) -> Iterator[Row]:
    lines = io.StringIO(read_text(file)).readlines()
    any_column = "|".join(map(re.escape, columns))
    is_header = re.compile(rf'(^|[{_SEPARATORS}])[ "]*({any_column})[ "]*($|[{_SEPARATORS}])', re.I)
    first = next((n for n, line in enumerate(lines) if is_header.search(line)), None)
    if first is None:
        raise _no_header(file, columns)
    try:
        separator = csv.Sniffer().sniff(lines[first].strip("\n"), _SEPARATORS).delimiter
    except csv.Error:
        raise FlowbenchError(f"{file}, line {first + 1}: the header has one column only.") from None
    grid = _split_cells(file, lines, first, separator)
    stripped = [(number, [cell.strip() for cell in cells]) for number, cells in grid]
    return _from_grid(file, stripped, "line", f"; quote a cell that holds {separator!r}")


def _split_cells(file: Path, lines: list[str], first: int, separator: str) -> list[NumberedCells]:
    """Each row's cells, with the line on which it begins.

    Many tools write tab-separated files with no quoting, so that a quote is just a character. Such
    a file has all its cells on every line, and would break or merge its rows if read with quoting.
    """
    unquoted: list[NumberedCells] = [
        (number, line.split("\t"))
        for number, line in enumerate(lines[first:], start=first + 1)
        if separator == "\t" and line.strip("\n")
    ]
    may_be_unquoted = len({len(cells) for _, cells in unquoted}) == 1
    csv.field_size_limit(_LONGEST_CELL)
    reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True, strict=True)
    grid: list[NumberedCells] = []
    start = first + 1
    try:
        for cells in reader:
            grid += [(start, cells)] if cells else []
            start = first + reader.line_num + 1
    except csv.Error as error:
        if not may_be_unquoted:
            raise FlowbenchError(f"{file}, line {start}: {error}.") from None
    return unquoted if may_be_unquoted and len(grid) != len(unquoted) else grid


def _read_workbook(file: Path, columns: Sequence[str]) -> Iterator[Row]:
    """The first sheet that has one of the columns."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(_read_bytes(file)))
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            grid = list(enumerate(sheet.to_python(skip_empty_area=False), start=1))
            for number, cells in grid:
                if set(columns) & set(_names(cells)):
                    return _from_grid(file, grid[number - 1 :], "row")
    except CalamineError as error:
        raise FlowbenchError(f"Cannot read {file} as a workbook: {error}") from None
    raise _no_header(file, columns)


def _read_parquet(file: Path) -> list[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        return list(pyarrow.parquet.read_table(file).to_pylist())
    except (OSError, pyarrow.ArrowException) as error:
        raise FlowbenchError(f"Cannot read {file} as Parquet: {error}") from None
