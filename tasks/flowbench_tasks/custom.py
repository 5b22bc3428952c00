import ast
import re
from collections.abc import Iterator
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from flowbench import FlowbenchError, Media, Region, Sample, UsageError, read_table
from flowbench_tasks.answers import same_text
from flowbench_tasks.kinds.closed import Closed
from flowbench_tasks.kinds.prompts import options_text
from flowbench_tasks.kinds.video import Frames


class Custom(Closed, Frames):
    """Your own questions, from a CSV, JSON Lines or Parquet file."""

    name = "custom"
    template_fields = ("question", "options")

    def samples(self, data: Path | None) -> Iterator[Sample]:
        if data is None or data.is_dir():
            raise UsageError(
                "--task custom needs --data FILE: a CSV, JSON Lines or Parquet table with the "
                "columns question and image (or video)."
            )
        for number, row in enumerate(read_table(data, "question"), start=1):
            try:
                yield self._sample(row, str(number), data.parent)
            except (ValueError, TypeError) as error:
                raise FlowbenchError(f"{data}, sample {number}: {error}.") from None

    def _sample(self, row: dict[str, Any], number: str, folder: Path) -> Sample:
        if "question" not in row or ("image" in row) == ("video" in row):
            raise ValueError(
                f"it needs a question, and an image or a video; it has {', '.join(row)}"
            )
        if "video" in row:
            media = [Media.video(_path(folder, row["video"]), self.frames)]
        else:
            media = [_picture(folder, image) for image in _list(row["image"])]
        if not media:
            raise ValueError("its list of images is empty")
        choices = [_text(choice) for choice in _list(row.get("choices", []), separator="|")]
        answers = [_text(answer) for answer in _list(row.get("answer", []))]
        letters = [_letter(answer, choices) for answer in answers] if choices else []
        names = [choices[ascii_uppercase.index(letter)] for letter in letters] or answers
        sample = Sample(
            _text(row.get("id", number)),
            tuple(media),
            self.prompt(question=str(row["question"]), options=options_text(choices)),
            references=tuple(letters or answers),
            choices=tuple(choices),
            category=_text(row["category"]) if "category" in row else None,
            regions=_regions(row.get("box"), media, self.frames),
            names=tuple(map(_text, _list(row.get("name", names)))),
            candidates=self.candidates(answers[0] if answers else None, choices),
        )
        return self.reordered(sample, self.frames)


def _text(value: Any) -> str:
    """Tables made with pandas hold 7.0 for 7 in a column with a gap."""
    return (
        str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()
    )


def _list(cell: Any, separator: str | None = None) -> list[Any]:
    """A list, or in a CSV cell one written as in JSON or Python; anything else is one item."""
    if isinstance(cell, str) and re.match(r"""\[\s*["']""", cell):
        try:
            return list(ast.literal_eval(re.sub(r"""\\+(?!["']|u[0-9a-f]{4})""", "/", cell)))
        except (ValueError, SyntaxError):
            raise ValueError(f'{cell} is not a list such as ["a", "b"]') from None
    if isinstance(cell, str) and separator:
        return cell.strip("[]").split(separator if separator in cell else ",")
    return cell if isinstance(cell, list) else [cell]


def _path(folder: Path, name: Any) -> Path:
    return folder / str(name).strip().replace("\\", "/")


def _picture(folder: Path, cell: Any) -> Media:
    if isinstance(cell, dict):  # as `datasets` writes an image to Parquet
        cell = cell.get("bytes") or cell.get("path")
    return Media.picture(cell if isinstance(cell, bytes) else _path(folder, cell))


def _letter(answer: str, choices: list[str]) -> str:
    if not 2 <= len(choices) <= len(ascii_uppercase):
        raise ValueError(f'it has {len(choices)} choices; write 2 to 26, as ["a", "b"] or a|b')
    letters = list(ascii_uppercase[: len(choices)])
    by_text = [
        letter for letter, text in zip(letters, choices, strict=True) if same_text(text, answer)
    ]
    if not by_text and answer.upper() not in letters:
        raise ValueError(f"the answer {answer!r} is neither one of the choices nor its letter")
    return by_text[0] if by_text else answer.upper()


def _regions(cell: Any, media: list[Media], n_frames: int) -> tuple[Region, ...]:
    """One box holds for the first picture, or for every frame. A list has one for each."""
    if cell is None:
        return ()
    try:
        numbers = [float(word) for word in re.split(r"[\s,;()\[\]'\"]+", str(cell)) if word]
    except ValueError:
        numbers = []
    boxes = list(zip(*(numbers[corner::4] for corner in range(4)), strict=False))
    if not boxes or len(numbers) % 4 or not all(b[0] < b[2] and b[1] < b[3] for b in boxes):
        raise ValueError(f"the box {cell} is not x1, y1, x2, y2 in pixels, with x1 < x2, y1 < y2")
    is_video = media[0].is_video
    places = n_frames if is_video else len(media)
    if places == 1:
        return tuple(Region(box) for box in boxes)
    if len(boxes) not in (1, places):
        raise ValueError(f"it has {len(boxes)} boxes for {places} pictures or frames")
    if is_video:
        return tuple(Region(boxes[frame % len(boxes)], frame=frame) for frame in range(places))
    return tuple(Region(box, media=index) for index, box in enumerate(boxes))
