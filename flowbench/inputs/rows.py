"""A table's row, and the texts and lists in its cells."""

import ast
import json
import math
import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from flowbench.errors import FlowbenchError

_ITEM = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?[0-9][0-9.]*(?![0-9.])"""
_LIST = re.compile(rf"\[\s*(?:(?:{_ITEM})[\s,]*)*\]", re.S)
# Not \t before a letter, nor \b or \f: those were typed, as in \times, \beta and \frac.
_ESCAPE = re.compile(r"""\\(?:[\\"'/]|n(?:\\t)*|[rt](?![a-z])|u[0-9a-fA-F]{4}|x[0-9a-f]{2})""")


class Row(dict[str, Any]):
    """The cells that are not empty, under lower-case names."""

    def __init__(self, cells: Mapping[str, Any], file: Path, place: str) -> None:
        super().__init__(
            (name.strip().lower(), cell) for name, cell in cells.items() if not _is_empty(cell)
        )
        self.file = file
        self.place = place
        """Such as "line 7" or "row 3"."""

    def error(self, fault: str) -> FlowbenchError:
        """An error that names the file and the row."""
        return FlowbenchError(f"{self.file}, {self.place}: {fault}.")

    def column(self, *names: str) -> str | None:
        """The first of these columns in which the row has a cell."""
        return next((name for name in names if name in self), None)

    def text(self, *names: str) -> str | None:
        """The cell in the first of these columns that has one."""
        name = self.column(*names)
        return None if name is None else self._as_text(self[name], name)

    def texts(self, *names: str, separator: str | None = None) -> list[str]:
        """Likewise, for a cell that may hold a list."""
        name = self.column(*names)
        if name is None:
            return []
        return [self._as_text(item, name) for item in self.listed(name, separator)]

    def listed(self, name: str, separator: str | None = None) -> list[Any]:
        """A list, or one written out as JSON, Python or NumPy do. Anything else is one item.

        With a separator, other text is split there, or else at commas.
        """
        cell = self[name]
        if not isinstance(cell, str):
            return cell if isinstance(cell, list) else [cell]
        if re.match(r"""\[\s*["'{]""", cell):
            try:
                return _parse_list(cell)
            except (ValueError, SyntaxError, TypeError, RecursionError):
                raise self.error(f'{cell[:200]} is not a list such as ["a", "b"]') from None
        if separator:
            inside = cell[1:-1] if cell[0] + cell[-1] == "[]" else cell
            return inside.split(separator if separator in cell else ",") if inside else []
        return [cell]

    def choices(self) -> list[str]:
        """From `choices` or `options`, or from the columns A, B, C and so on."""
        if self.column("choices", "options"):
            return self.texts("choices", "options", separator="|")
        letters = list(takewhile(self.__contains__, ascii_lowercase))
        if letters and (beyond := self.column(*ascii_lowercase[len(letters) : len(letters) + 2])):
            raise self.error(f"it has an option {beyond.upper()}, but none just before that")
        return [self.text(letter) or "" for letter in letters] if len(letters) > 1 else []

    def _as_text(self, cell: Any, name: str) -> str:
        if isinstance(cell, dict) and "answer" in cell:  # as in VQA's annotations
            cell = cell["answer"]
        if isinstance(cell, dict | list | bytes):
            raise self.error(f"its {name} is {cell!r:.80}, where a text or a number belongs")
        if isinstance(cell, bool):
            return "yes" if cell else "no"
        if isinstance(cell, float) and cell.is_integer():  # Excel and pandas hold 7.0 for 7
            return str(int(cell))
        return "" if _is_empty(cell) else str(cell).strip()


def _is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _parse_list(cell: str) -> list[Any]:
    """NumPy writes no commas. A person who types a path or LaTeX doubles no backslash."""
    if not _LIST.fullmatch(cell):
        items = ast.literal_eval(cell)
        if not isinstance(items, list):
            raise ValueError(cell)
        return items
    is_escaped = "\\" not in _ESCAPE.sub("", cell)
    return [_parse_item(item, is_escaped) for item in re.findall(_ITEM, cell, re.S)]


def _parse_item(item: str, is_escaped: bool) -> str:
    if item[0] not in "\"'":
        return item
    if not is_escaped or "\\" not in item:
        return item[1:-1].replace(f"\\{item[0]}", item[0])
    is_json = item[0] == '"' and "\\x" not in item and "\\'" not in item
    return str(json.loads(item, strict=False) if is_json else ast.literal_eval(item))
