"""The columns that evaluation tools give their files of answers. docs/tasks.md lists the tools."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flowbench.errors import FlowbenchError
from flowbench.inputs.rows import Row
from flowbench.inputs.sample import Sample
from flowbench.inputs.tables import read_table

_REPLY_COLUMNS = ("prediction", "filtered_resps", "text", "caption")
_ID_COLUMNS = ("id", "question_id", "index", "doc_id", "image_id")
_PICTURE_COLUMNS = ("group", "image_id", "image_path", "imgname", "image", "video", "input_media")


@dataclass(frozen=True)
class SavedAnswer:
    reply: str
    sample: Sample
    """What the row says of the sample that it answers. It has no media."""
    id_column: str
    """`doc_id` is a place in the split and never an id; `index` may be either."""
    cut_off: bool
    row: Row


def read_saved(file: Path) -> list[SavedAnswer]:
    """An empty prediction is a reply like any other, but some row must have one."""
    rows = read_table(file, *_REPLY_COLUMNS)
    reply_column = _reply_column(rows)
    if reply_column is None:
        raise FlowbenchError(
            f"{file} has no rows with an id and a prediction. The reply's column is one of: "
            f"{', '.join(_REPLY_COLUMNS)}."
        )
    # A sample that failed in one of our own runs was never answered.
    answered = [row for row in rows if reply_column in row or "error" not in row]
    return [_saved_answer(row, reply_column) for row in answered]


def _reply_column(rows: Sequence[Row]) -> str | None:
    columns = {name for row in rows for name in row}
    if columns == {"question_id", "answer"}:  # a submission to a VQA server
        return "answer"
    if "label" in columns and "prompt" not in columns:  # a file of questions, with `text` for each
        columns.discard("text")
    return next((name for name in _REPLY_COLUMNS if name in columns), None)


def _saved_answer(row: Row, reply_column: str) -> SavedAnswer:
    if reply_column == "filtered_resps":
        _lift_document(row)
    # COCO's results may number their captions too, under `id`.
    id_column = row.column(*(["image_id"] if reply_column == "caption" else []), *_ID_COLUMNS)
    if id_column is None:
        raise FlowbenchError(f"{row.file}, {row.place} has no id.")
    picture_column = row.column(*_PICTURE_COLUMNS)
    sample = Sample(
        row.text(id_column) or "",
        (),
        row.text("prompt", "input", "question") or "",
        references=() if reply_column == "answer" else _references(row),
        choices=tuple(row.choices()),
        category=row.text("category"),
        group=str(row[picture_column]) if picture_column else None,
        question=row.text("question") or "",
    )
    cut_off = (row.text("cut_off") or "").lower() in ("yes", "true")
    return SavedAnswer(_reply(row, reply_column), sample, id_column, cut_off, row)


def _lift_document(row: Row) -> None:
    """lmms-eval keeps what it logs of a question in `doc`, or in the entries of its metrics."""
    for entry in [cell for cell in row.values() if isinstance(cell, dict)]:
        for name in ("image_id", "group", "category", "l2_category", "references", "choices"):
            if entry.get(name) is not None:
                row.setdefault(name, entry[name])
        if entry.get("answers"):
            row.setdefault("references", entry["answers"])
    if row.get("target") == "answer":  # what it logs where a document has no column of that name
        del row["target"]


def _references(row: Row) -> tuple[str, ...]:
    cell = row.get("references")
    if cell is None:
        return tuple(row.texts("answer", "answers", "target"))
    if not isinstance(cell, list) and not str(cell).startswith("["):
        raise row.error('references must be a JSON list, such as ["cat"]')
    return tuple(row.texts("references", separator=","))


def _reply(row: Row, column: str) -> str:
    """A list of one reply is that reply. A box or an object is a reply in JSON."""
    cell = row.get(column, "")
    while isinstance(cell, list) and len(cell) <= 1:
        cell = cell[0] if cell else ""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list) and not all(isinstance(item, int | float | dict) for item in cell):
        raise row.error(f"it has {len(cell)} replies, and only one can be scored")
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return Row({column: cell}, row.file, row.place).text(column) or ""
