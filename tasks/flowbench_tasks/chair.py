from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from flowbench import (
    Estimate,
    FlowbenchError,
    Mark,
    Media,
    Record,
    Row,
    Sample,
    Score,
    Task,
    statistics,
    without_reasoning,
)
from flowbench_tasks.metrics.chair import mentions
from flowbench_tasks.metrics.coco_names import OTHER_NAMES
from flowbench_tasks.sources.coco import annotations
from flowbench_tasks.sources.hub import hub_rows, is_hub_copy

HUB = "tsunghanwu/mscoco_chair"


class Chair(Task):
    """Which objects does a detailed description make up? CHAIR, on COCO's files or the hub's."""

    name = "chair"
    template_fields = ()
    metric_names = ("chair_s", "chair_i", "recall", "length")
    raw_scale = ("length",)
    lower_is_better = ("chair_s", "chair_i")
    default_keep = "all"

    template: str = "Please describe this image in detail."
    """The prompt."""
    max_new_tokens: PositiveInt = 512
    """The longest reply, in tokens."""
    subset: PositiveInt | None = 500
    """Run this many pictures, drawn at random by `--seed`. null is all."""
    split: Literal["val", "train"] = "val"
    """Which of COCO's files. The hub has pictures of val2014 only."""
    year: Literal[2014, 2017] | None = None
    """By default 2014, or 2017 where the folder has no 2014 files."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        """A sample's references are the classes that its picture shows."""
        if is_hub_copy(data):
            if self.split != "val" or self.year == 2017:
                raise FlowbenchError(f"{HUB} has val2014 only. Give --data COCO's own files.")
            for row, picture in hub_rows(HUB, "test", data):
                yield self._sample(str(int(row["question_id"])), picture, row["gt_object"])
            return
        (content, outlined), (_, described) = (
            annotations(data, kind, self.split, self.year, needs_media=self.needs_media)
            for kind in ("instances", "captions")
        )
        classes = {category["id"]: category["name"] for category in content["categories"]}
        captions = {key: rows for key, _, rows in described}
        for key, picture, instances in outlined:
            if key not in captions:
                raise FlowbenchError(f"{data}: the captions file lacks the picture {key}.")
            named = [each.coco_class for row in captions[key] for each in mentions(row["caption"])]
            yield self._sample(key, picture, named + [classes[i["category_id"]] for i in instances])

    def from_saved_answer(self, sample: Sample, row: Row) -> Sequence[Sample]:
        if others := set(sample.references) - OTHER_NAMES.keys():
            raise row.error(f"the reference {min(others)!r} is none of COCO's classes; give --data")
        return [sample]

    def score(self, sample: Sample, reply: str) -> Score:
        """A caption is right if it names no false object."""
        caption = without_reasoning(reply)
        offset, found = max(reply.rfind(caption), 0), mentions(caption)
        false = [each.coco_class for each in found if each.coco_class not in sample.references]
        details = {
            "mentions": len(found),
            "false": false,
            "named": len({each.coco_class for each in found} - set(false)),
            "words": len(caption.split()),
        }
        marks = [
            Mark(offset + start, offset + end, "hallucinated object", is_fault=True)
            if coco_class in false
            else Mark(offset + start, offset + end, "real object")
            for coco_class, start, end in found
        ]
        return Score(float(not false), unreadable=not caption, details=details, marks=marks)

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        if not records:
            return {}
        groups, details = [record.group for record in records], [r.details for r in records]

        def pooled(parts: Iterable[tuple[int, int]]) -> Estimate:
            return statistics.share_of(lambda sums: sums[0] / sums[1], list(parts), groups)

        return {
            "chair_s": statistics.share([bool(own["false"]) for own in details], groups),
            "chair_i": pooled((len(own["false"]), own["mentions"]) for own in details),
            "recall": pooled((r.details["named"], len(set(r.references))) for r in records),
            "length": statistics.mean([own["words"] for own in details], groups).within(0),
        }

    def _sample(self, key: str, picture: Media, shown: Iterable[str]) -> Sample:
        classes = tuple(sorted(set(shown)))
        if others := set(classes) - OTHER_NAMES.keys():
            raise FlowbenchError(f"Picture {key} shows {min(others)!r}, none of COCO's 80 classes.")
        return Sample(key, (picture,), self.template, classes)
