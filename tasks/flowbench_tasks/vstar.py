from collections.abc import Iterator
from pathlib import Path

from flowbench import Media, Region, Sample
from flowbench_tasks.kinds.multiple_choice import MultipleChoice
from flowbench_tasks.sources.coco import corners
from flowbench_tasks.sources.folder import find, json_object, json_rows
from flowbench_tasks.sources.hub import LMMS_LAB, hub_rows, is_hub_copy
from flowbench_tasks.sources.options import split_options


class VStar(MultipleChoice):
    """V*: small details in large photos. The publisher's files give the objects' boxes."""

    name = "vstar"

    def samples(self, data: Path | None) -> Iterator[Sample]:
        if is_hub_copy(data):
            rows = hub_rows(f"{LMMS_LAB}/vstar-bench", "test", data)
        else:
            file = find(data, "test_questions.jsonl")
            rows = ((row, Media.picture(file.parent / row["image"])) for row in json_rows(file))
        for row, picture in rows:
            box_file = picture.file and picture.file.with_suffix(".json")
            objects = json_object(box_file) if box_file and box_file.exists() else {}
            yield self.lettered_sample(
                row["question_id"],
                picture,
                *split_options(row["text"]),
                row["label"],
                category=row["category"],
                regions=tuple(Region(corners(box)) for box in objects.get("bbox", ())),
                names=tuple(objects.get("target_object", ())),
            )
