from collections.abc import Iterator
from pathlib import Path

from flowbench import Media, Region, Sample
from flowbench_tasks.closed import MultipleChoice, split_options
from flowbench_tasks.sources import (
    LMMS,
    corners,
    find,
    hub_rows,
    is_hub_copy,
    json_object,
    json_rows,
)


class VStar(MultipleChoice):
    """V*: small details in large photos. The publisher's files give the objects' boxes."""

    name = "vstar"

    def samples(self, data: Path | None) -> Iterator[Sample]:
        if is_hub_copy(data):
            rows = hub_rows(f"{LMMS}/vstar-bench", "test", data)
        else:
            file = find(data, "test_questions.jsonl")
            rows = ((row, Media.picture(file.parent / row["image"])) for row in json_rows(file))
        for row, picture in rows:
            beside = picture.file and picture.file.with_suffix(".json")
            notes = json_object(beside) if beside and beside.exists() else {}
            yield self.lettered(
                row["question_id"],
                picture,
                *split_options(row["text"]),
                row["label"],
                category=row["category"],
                regions=tuple(Region(corners(box)) for box in notes.get("bbox", ())),
                names=tuple(notes.get("target_object", ())),
            )
