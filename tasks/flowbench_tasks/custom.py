import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from flowbench import Media, Region, Row, Sample, Turn, UsageError, read_table
from flowbench_tasks.answers import same_text
from flowbench_tasks.kinds.closed import Closed
from flowbench_tasks.kinds.prompts import BY_LETTER, options_text
from flowbench_tasks.kinds.video import Frames
from flowbench_tasks.sources.options import split_options, without_blanks

# A data URL, or how PNG, JPEG, GIF, WebP, BMP and TIFF files begin in base64.
_INLINE_PICTURE = re.compile(
    r"(?:data:image/[\w.+-]+;base64,|(?=iVBOR|/9j/|R0lGOD|UklGR|Qk|SUkq|TU0A))([A-Za-z0-9+/=\s]{40,})"
)


class Custom(Closed, Frames):
    """Your own questions, from a CSV, Excel, JSON Lines or Parquet file."""

    name = "custom"
    template_fields = ("question", "options")

    show_choices: bool = True
    """List a row's choices after the question, unless it or the template's {options} does."""
    system: str | None = None
    """The system prompt, for rows that have none in a column `system`."""
    examples: Path | None = None
    """A table like the data. All its rows are asked and answered before each question."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        if data is None or data.is_dir():
            raise UsageError(
                "--task custom needs --data FILE: a CSV, Excel, JSON Lines or Parquet table with "
                "the columns question and image (or video)."
            )
        return self._samples(read_table(data, "question", "text"))

    def samples_from_rows(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Sample]:
        """For a `datasets.Dataset`, whose paths start from the working folder."""
        source = Path("the Dataset")
        return self._samples(Row(cells, source, f"row {n}") for n, cells in enumerate(rows, 1))

    def _samples(self, rows: Iterable[Row]) -> Iterator[Sample]:
        examples = [self._example(row) for row in self._example_rows()]
        for number, row in enumerate(rows, start=1):
            sample = self._sample(row, str(number))
            for example, reply in reversed(examples):
                sample = sample.after(example, reply)
            yield self.reordered(sample, self.frames)

    def _example_rows(self) -> Iterable[Row]:
        if self.examples is None:
            return ()
        if not self.examples.is_file():
            raise UsageError(f"-T examples: there is no file {self.examples}.")
        return read_table(self.examples, "question", "text")

    def _example(self, row: Row) -> tuple[Sample, str]:
        example = self._sample(row, "example")
        if not example.references:
            raise row.error("an example needs an answer")
        return example, example.references[0]

    def _sample(self, row: Row, default_id: str) -> Sample:
        # In LLaVA's and POPE's files the question is `text`. In others, that may be a caption.
        is_llava = "question" not in row and "question_id" in row
        question = row.text("text" if is_llava else "question")
        history = _history(row)
        earlier_media = [self._media(turn) for turn in history]
        media = self._media(row)
        if question is None or not (media or any(earlier_media)):
            raise row.error(
                f"it needs a question, and an image or a video; it has {', '.join(row)}"
            )
        if not media and (column := row.column("box", "counterfactual")):
            raise row.error(f"its {column} needs a picture in the row itself, not in its history")
        choices = without_blanks(row.choices())
        answer_columns = ("answer", "answers", "label") if is_llava else ("answer", "answers")
        answers = [answer for answer in row.texts(*answer_columns) if answer]
        letters = [_letter(row, answer, choices) for answer in answers] if choices else []
        names = [choices[ascii_uppercase.index(letter)] for letter in letters] or answers
        sample = Sample(
            row.text("id", "question_id", "index") or default_id,
            tuple(media),
            self._prompt(row, question, choices),
            references=tuple(letters or answers),
            choices=tuple(choices),
            category=row.text("category"),
            regions=_regions(row, media, self.frames),
            names=tuple(row.texts("name") or names),
            candidates=self.candidates(answers[0] if answers else None, choices),
            question=question,
            extra={"action": row.text("action")} if "action" in row else {},
            counterfactual=self._counterfactual(row, media),
            contrast=_contrast(row, letters or answers, choices),
            system=row.text("system", "system_prompt") or self.system,
        )
        said = [(turn.text("question") or "", turn.text("answer") or "") for turn in history]
        if history and not any(earlier_media):  # a talk about one picture shows it at the start
            turns = (Turn(*words, len(media) * (n == 0)) for n, words in enumerate(said))
            return replace(sample, earlier=tuple(turns))
        for (prompt, reply), shown in reversed(list(zip(said, earlier_media, strict=True))):
            sample = sample.after(Sample("", tuple(shown), prompt), reply)
        return sample

    def _media(self, row: Row) -> list[Media]:
        column = row.column("image", "image_path")
        if column and "video" in row:
            raise row.error("it needs a question, and an image or a video; it has both of those")
        if "video" in row:
            return [Media.video(_path(row, row["video"]), self.frames)]
        return _pictures(row, column) if column else []

    def _counterfactual(self, row: Row, media: list[Media]) -> tuple[Media, ...]:
        if "counterfactual" not in row:
            return ()
        if media[0].is_video:
            return (Media.video(_path(row, row["counterfactual"]), self.frames),)
        pictures = _pictures(row, "counterfactual")
        if len(pictures) != len(media):
            raise row.error(f"it has {len(pictures)} counterfactuals for {len(media)} pictures")
        return tuple(pictures)

    def _prompt(self, row: Row, question: str, choices: list[str]) -> str:
        if len(choices) == 1 or len(choices) > len(ascii_uppercase):
            raise row.error(f'it has {len(choices)} choices; write 2 to 26, as ["a", "b"] or a|b')
        if "hint" in row and _has_option_columns(row):  # VLMEvalKit shows it too
            question = f"Hint: {row.text('hint')}\n{question}"
        prompt = self.prompt(question=question, options=options_text(choices))
        in_question = split_options(question)[1] and all(text in question for text in choices)
        if choices and self.show_choices and not in_question and "{options}" not in self.template:
            return f"{prompt}\n{options_text(choices)}\n{BY_LETTER}"
        return prompt


def _history(row: Row) -> list[Row]:
    """Each earlier turn has a question, an answer and perhaps a picture, or is just that pair."""
    cell = row.get("history", [])
    try:
        items = json.loads(cell) if isinstance(cell, str) else cell
    except ValueError:  # as pandas writes a list into a CSV file
        items = row.listed("history")
    turns = []
    for number, item in enumerate(items if isinstance(items, list) else [items], start=1):
        is_pair = isinstance(item, list | tuple) and len(item) == 2
        cells = {"question": item[0], "answer": item[1]} if is_pair else item
        turn = Row(
            cells if isinstance(cells, dict) else {}, row.file, f"{row.place}, turn {number}"
        )
        if "question" not in turn or "answer" not in turn:
            raise turn.error('a history is a list such as [{"question": "...", "answer": "..."}]')
        turns.append(turn)
    return turns


def _has_option_columns(row: Row) -> bool:
    return "a" in row and row.column("choices", "options") is None


def _contrast(row: Row, references: list[str], choices: list[str]) -> str:
    written = row.text("contrast") or ""
    contrast = _letter(row, written, choices) if written and choices else written
    if contrast and contrast.casefold() in map(str.casefold, references):
        raise row.error(f"the contrast {written!r} is a right answer; it must be another one")
    return contrast


def _pictures(row: Row, column: str) -> list[Media]:
    cells = row.listed(column)
    if not cells:
        raise row.error("its list of images is empty")
    return [Media.picture(_picture_source(row, cell)) for cell in cells]


def _picture_source(row: Row, cell: Any) -> bytes | Path:
    if isinstance(cell, dict):  # as `datasets` writes an image to Parquet
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, str) and (inline := _INLINE_PICTURE.fullmatch(cell)):
        try:
            return base64.b64decode(inline[1] + "==")
        except ValueError:
            raise row.error("its picture in base64 is cut off") from None
    return cell if isinstance(cell, bytes) else _path(row, cell)


def _path(row: Row, cell: Any) -> Path:
    """Relative to the table. In a list, the "\\n" of pics\\new.png was taken for a line break."""
    name = str(cell).strip().replace("\n", "/n").replace("\\", "/")
    return Path.home() / name[2:] if name.startswith("~/") else row.file.parent / name


def _letter(row: Row, answer: str, choices: list[str]) -> str:
    """The answer is a choice's text, or its letter: "B", "(B)" or "option B"."""
    options = dict(zip(ascii_uppercase, choices, strict=False))
    written = re.fullmatch(r"(?:OPTION )?\(?([A-Z])\)?", answer.upper())
    by_letter = written[1] if written and written[1] in options else None
    by_text = [letter for letter, text in options.items() if same_text(text, answer)]
    if by_letter and (_has_option_columns(row) or not by_text or by_letter in by_text):
        return by_letter
    if by_letter:
        raise row.error(
            f"the answer {answer!r} is the letter of option {by_letter} and the text of option "
            f"{by_text[0]}; write 'option {by_letter}' or 'option {by_text[0]}'"
        )
    if not by_text:
        raise row.error(f"the answer {answer!r} is neither one of the choices nor its letter")
    return by_text[0]


def _regions(row: Row, media: list[Media], n_frames: int) -> tuple[Region, ...]:
    """One box holds for the first picture, or for every frame. A list has one for each."""
    if "box" not in row:
        return ()
    cell = row["box"]
    try:
        numbers = [float(word) for word in re.split(r"[\s,;()\[\]'\"]+", str(cell)) if word]
    except ValueError:
        numbers = []
    boxes = list(zip(*(numbers[corner::4] for corner in range(4)), strict=False))
    if not boxes or len(numbers) % 4 or not all(b[0] < b[2] and b[1] < b[3] for b in boxes):
        raise row.error(f"the box {cell} is not x1, y1, x2, y2 in pixels, with x1 < x2, y1 < y2")
    if max(numbers) <= 1:
        raise row.error(f"the box {cell} seems to run from 0 to 1; write it in pixels")
    is_video = media[0].is_video
    places = n_frames if is_video else len(media)
    if places == 1:
        return tuple(Region(box) for box in boxes)
    if len(boxes) not in (1, places):
        raise row.error(f"it has {len(boxes)} boxes for {places} pictures or frames")
    if is_video:
        return tuple(Region(boxes[frame % len(boxes)], frame=frame) for frame in range(places))
    return tuple(Region(box, media=index) for index, box in enumerate(boxes))
