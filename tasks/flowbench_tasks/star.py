import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from flowbench import (
    Clip,
    FlowbenchError,
    Media,
    Region,
    Sample,
    SampleError,
    UsageError,
    read_text,
)
from flowbench_tasks.answers import contains_phrase
from flowbench_tasks.kinds.objects import ObjectQuestions
from flowbench_tasks.kinds.video import Frames
from flowbench_tasks.sources.folder import find, find_media, json_rows


class Star(ObjectQuestions, Frames):
    """STAR: questions on Charades videos, shown as key frames, with the object's boxes."""

    name = "star"

    template: str = (
        "The input consists of a sequence of key frames from a video. Question: {question}"
    )
    """The prompt, with {question}. The default is that of CircuitProbe's Fig. 9."""
    types: str | list[str] = "Interaction_T1"
    """Question types, such as Sequence or Sequence_T1; or all."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        rows = json_rows(find(data, "STAR_val.json"))
        videos = find_media(data, "Charades_v1_480", required=self.needs_media)
        lines = read_text(find(data, "object_classes.txt")).splitlines()
        classes = {words[1]: words[0] for line in lines if len(words := line.split()) == 2}
        frame_rate = cache(_frame_rate)
        wanted = [self.types] if isinstance(self.types, str) else self.types
        kinds = [str(row["question_id"]).rpartition("_")[0] for row in rows]
        for prefix in wanted:
            if not any(_has_type(kind, prefix) for kind in kinds):
                known = ", ".join(sorted(set(kinds)))
                raise UsageError(f"STAR has no type {prefix!r} here. Choose from: all, {known}.")
        for row, kind in zip(rows, kinds, strict=True):
            if any(_has_type(kind, prefix) for prefix in wanted):
                try:
                    yield self._sample(row, videos / f"{row['video_id']}.mp4", classes, frame_rate)
                except (KeyError, ValueError, TypeError, AttributeError, IndexError) as error:
                    raise FlowbenchError(
                        f"STAR's record {row['question_id']} is not in the released form: {error!r}"
                    ) from None

    def _sample(
        self, row: Any, file: Path, classes: dict[str, str], frame_rate: Callable[[Path], float]
    ) -> Sample:
        answer = re.sub(r"^(the|an?) ", "", row["answer"].strip().rstrip(".").lower())
        if self.questions == "open" and answer not in classes:
            raise UsageError(
                f"The answer to {row['question_id']}, {row['answer']!r}, is not an object. "
                "Ask this type with -T questions=closed."
            )
        name = _first_named(answer, classes) or _first_named(row["question"], classes)
        boxes = {
            int(number): [
                tuple(map(float, box))
                for box, label in zip(frame["bbox"], frame["bbox_labels"], strict=True)
                if name and label == classes[name] and box
            ]
            for number, frame in row["situations"].items()
        }
        try:
            numbers = self._key_frames(boxes, row["start"], row["end"], frame_rate(file))
            video = Media.video(file, [number - 1 for number in numbers])
        except SampleError as error:
            numbers, video = [], _unloadable_video(f"{file}#{row['question_id']}", str(error))
        names = name.split("/") if name else []
        choices = [choice["choice"] for choice in row["choices"]]
        sample = Sample(
            str(row["question_id"]),
            (video,),
            category=row["question_id"].partition("_")[0],
            group=str(row["video_id"]),
            regions=tuple(
                Region((x1, y1, x2, y2), frame=frame)
                for frame, number in enumerate(numbers)
                for x1, y1, x2, y2 in boxes[number]
            ),
            names=tuple(names),
            **self.question_fields(
                row["question"], "The object is the", names, choices, choices.index(row["answer"])
            ),
        )
        return self.reordered(sample, len(numbers))

    def _key_frames(self, boxes: dict[int, Any], start: float, end: float, fps: float) -> list[int]:
        """The frames to show, numbered from 1. Those outside the segment may show the answer."""
        inside = [n for n in sorted(boxes) if start * fps + 1 <= n < end * fps + 1]
        usable = [number for number in inside if boxes[number]] or inside
        if not usable:
            raise SampleError(f"No key frame lies between {start} s and {end} s.")
        spread = np.linspace(0, len(usable) - 1, min(self.frames, len(usable)))
        return [usable[round(index)] for index in spread]


def _has_type(kind: str, prefix: str) -> bool:
    return prefix == "all" or f"{kind}_".startswith(f"{prefix}_")


def _first_named(text: str, classes: dict[str, str]) -> str | None:
    named = [name for name in classes if name != "person" and contains_phrase(text, name)]
    return min(named, key=text.lower().find, default=None)


def _frame_rate(file: Path) -> float:
    import av

    if not file.is_file():
        raise SampleError(f"There is no video at {file}.")
    try:
        with av.open(file) as container:
            rate = container.streams.video[0].guessed_rate
    except (av.FFmpegError, IndexError) as error:
        raise SampleError(f"{file} is cut off, or is not a video: {error}") from None
    return float(rate or 0)


def _unloadable_video(key: str, reason: str) -> Media:
    """The sample stays in the run, to be recorded as failed with this reason."""

    def load() -> Clip:
        raise SampleError(reason)

    return Media(key, load, is_video=True)
