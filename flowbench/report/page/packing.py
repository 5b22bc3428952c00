"""Pieces as the JSON that the page's scripts draw."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from flowbench.report.captions import explaining_chart
from flowbench.report.cells import cell_text
from flowbench.report.export import as_csv
from flowbench.report.page.store import Store
from flowbench.report.paths import without_folders
from flowbench.results.pieces import ColouredText, Grid, Overlay, Piece, Table, as_json

BYTES_A_NUMBER = 4
"""About what a number of a curve takes in the store."""


def pack_piece(piece: Piece) -> dict[str, Any]:
    """A piece of an overview, with its numbers in full."""
    fields = _fields(piece, float)
    if isinstance(piece, ColouredText):
        fields["curves"] = {index: _fields(c, float) for index, c in enumerate(piece.curves or ())}
    return fields


def store_view(pieces: Sequence[Piece], store: Store, room: float) -> dict[str, Any]:
    """A sample's pieces, with four digits to a number. Tokens get curves as far as `room` goes."""
    size_before = store.size
    packed = [_fields(piece, _four_digits) for piece in pieces]
    for piece, fields in zip(pieces, packed, strict=True):
        if isinstance(piece, Overlay):  # samples on one picture share their patches
            fields["patches"] = store.add_json(fields["patches"])
    view: dict[str, Any] = {"pieces": store.add_json(packed)}
    for index, piece in enumerate(pieces):
        if isinstance(piece, ColouredText) and piece.curves:
            left = room - (store.size - size_before)
            view.setdefault("curves", {})[index] = _store_curves(piece, store, left)
    return view


def _store_curves(piece: ColouredText, store: Store, room: float) -> int:
    """Those of the tokens with the highest values, as many as fit, and at least one."""
    curves = piece.curves or ()
    guessed_size = BYTES_A_NUMBER * sum(len(line.y) for line in curves[0].series) or 1
    count = max(int(min(room / guessed_size, len(curves))), 1)
    highest = np.argsort(np.negative(piece.values), kind="stable")[:count].tolist()
    packed = {index: _fields(curves[index], _four_digits) for index in highest}
    length_before, size_before = len(store), store.size
    while True:
        number = store.add_json(packed)
        if store.size - size_before <= room or len(packed) == 1:
            return number
        fitting = max(int(len(packed) * room / (store.size - size_before)), 1)
        packed = dict(islice(packed.items(), fitting))
        store.truncate(length_before)


def _fields(piece: Piece, parse_float: Any) -> dict[str, Any]:
    """A table has its cells as text. Coloured text comes without its curves."""
    piece = explaining_chart(piece)
    fields: dict[str, Any]
    if isinstance(piece, Table):
        rows = [[cell_text(cell) for cell in row] for row in piece.rows]
        fields = vars(piece) | {"rows": rows, "numeric": piece.numeric_columns}
        fields["csv"] = as_csv(piece)
    else:
        bare = replace(piece, curves=None) if isinstance(piece, ColouredText) else piece
        fields = json.loads(as_json(bare), parse_float=parse_float, parse_constant=lambda _: None)
    if isinstance(piece, Grid):
        fields["limits"] = piece.colour_limits
    return fields | {"caption": without_folders(piece.caption)}


def _four_digits(number: str) -> float:
    return float(f"{float(number):.4g}")
