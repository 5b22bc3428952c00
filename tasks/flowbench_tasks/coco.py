from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from flowbench import Estimate, Media, Record, Sample, Score, Task, statistics
from flowbench_tasks.cider import Cider
from flowbench_tasks.sources import LMMS, find, hub_rows, is_hub_copy, json_object

CORRECT_ABOVE = 0.2
"""FG-TRACER's threshold on a caption's CIDEr."""


class Coco(Task):
    """COCO captions, from the 2014 or the 2017 files. CIDEr."""

    name = "coco"
    template_fields = ()
    metric_names = ("cider",)
    raw_scale = ("score", "cider")

    template: str = "Provide a detailed description for the given image in one sentence."
    """The prompt. The default is FG-TRACER's."""
    max_new_tokens: PositiveInt = 64
    """The longest reply, in tokens."""
    split: Literal["val", "train"] = "val"
    """The hub has val only."""
    year: Literal[2014, 2017] | None = None
    """By default 2014, or 2017 where the folder has no 2014 files."""

    _cider: Cider

    def samples(self, data: Path | None) -> Iterator[Sample]:
        if is_hub_copy(data):
            repository = f"{LMMS}/COCO-Caption{'2017' * (self.year == 2017)}"
            for row, picture in hub_rows(repository, self.split, data):
                key = str(int(Path(row["question_id"]).stem.rpartition("_")[2]))
                yield Sample(key, (picture,), self.template, tuple(row["answer"]))
            return
        _, pictures = annotations(data, "captions", self.split, self.year)
        for key, picture, own in pictures:
            yield Sample(key, (picture,), self.template, tuple(one["caption"] for one in own))

    def prepare(self, samples: Sequence[Sample]) -> None:
        self._cider = Cider(sample.references for sample in samples if sample.references)

    def score(self, sample: Sample, reply: str) -> Score:
        if not sample.references:
            return Score(None)
        value = self._cider(reply, sample.references)
        return Score(value, correct=value > CORRECT_ABOVE, unreadable=not reply.strip())

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        scored = [(record.score, record.group) for record in records if record.score is not None]
        return {"cider": statistics.mean(*zip(*scored, strict=True))} if scored else {}


def annotations(
    data: Path | None, kind: str, split: str, year: int | None
) -> tuple[Any, list[tuple[str, Media, list[Any]]]]:
    """A COCO annotation file, and each picture's id, file and annotations."""
    file = find(data, *(f"{kind}_{split}{one}.json" for one in ([year] if year else [2014, 2017])))
    content, folder = json_object(file), find(data, file.stem.removeprefix(f"{kind}_"))
    by_picture = defaultdict(list)
    for annotation in content["annotations"]:
        by_picture[annotation["image_id"]].append(annotation)
    return content, [
        (str(image["id"]), Media.picture(folder / image["file_name"]), by_picture[image["id"]])
        for image in content["images"]
    ]
