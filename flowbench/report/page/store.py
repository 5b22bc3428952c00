"""Packs values into the page as JSON."""

import json
from typing import Any

from pydantic import TypeAdapter

from flowbench.report.cells import cell_text
from flowbench.report.paths import without_folders
from flowbench.results.pieces import Overlay, Piece, Table

_PIECE: TypeAdapter[Piece] = TypeAdapter(Piece)
_ELEMENT = '<script type="application/json" id="store-{}">{}</script>'


class Store:
    """Bulky values, each held once and parsed only when the page shows it."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self.size = 0
        """The bytes that the values add to the page."""

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, value: Any) -> int:
        """Gives the number by which the page's scripts fetch the value."""
        text = script_json(value)
        if text not in self._numbers:
            self._numbers[text] = len(self)
            self.size += len(text) + len(_ELEMENT)
        return self._numbers[text]

    def truncate(self, length: int) -> None:
        """Drop the values that were added since the store had this length."""
        while len(self) > length:
            text, _ = self._numbers.popitem()
            self.size -= len(text) + len(_ELEMENT)

    def html(self) -> str:
        return "\n".join(_ELEMENT.format(number, text) for text, number in self._numbers.items())


def pack_piece(piece: Piece, store: Store) -> dict[str, Any]:
    """A table's cells as text. A chart's numbers with four digits, more than it can show."""
    fields: dict[str, Any]
    if isinstance(piece, Table):
        rows = [[cell_text(cell) for cell in row] for row in piece.rows]
        fields = vars(piece) | {"rows": rows, "numeric": piece.numeric_columns}
    else:
        text = _PIECE.dump_json(piece, warnings=False, fallback=lambda value: value.tolist())
        fields = json.loads(text, parse_float=lambda number: float(f"{float(number):.4g}"))
    if isinstance(piece, Overlay):  # samples on one picture share their patches
        fields["patches"] = store.add(fields["patches"])
    return fields | {"caption": without_folders(piece.caption)}


def script_json(value: Any) -> str:
    """JSON in which no text can close the script element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
