import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import PositiveInt, model_validator

from flowbench import BoxUnits, FlowbenchError, Region, Sample, Score, Task
from flowbench_tasks.answers import read_box
from flowbench_tasks.metrics.iou import iou
from flowbench_tasks.sources.coco import corners
from flowbench_tasks.sources.hub import LMMS_LAB, hub_rows

REPOSITORIES = {"refcoco": "RefCOCO", "refcoco+": "RefCOCOplus", "refcocog": "RefCOCOg"}


class RefCoco(Task):
    """RefCOCO, RefCOCO+ and RefCOCOg: find the object described. Right at an IoU of 0.5."""

    name = "refcoco"
    template_fields = ("expression",)
    templates: ClassVar[Mapping[str, str]] = {
        "llava": "Please provide the bounding box coordinate of the region this sentence "
        "describes: {expression}"
    }

    template: str = (
        "Locate {expression} in this image and output the bbox coordinates in JSON format."
    )
    """The prompt, with {expression}; or llava."""
    max_new_tokens: PositiveInt = 96
    """The longest reply, in tokens."""
    variant: Literal["refcoco", "refcoco+", "refcocog"] = "refcoco"
    """Which data set."""
    split: Literal["val", "testA", "testB", "test"] = "testA"
    """RefCOCOg has test, its default, in place of testA and testB.
    The hub's val is the papers' only for refcoco+."""
    units: Literal["model", "unit", "thousand", "pixels"] = "model"
    """How boxes are written: as the model's family does, 0 to 1, 0 to 1000, or in pixels."""

    @model_validator(mode="before")
    @classmethod
    def _default_split(cls, options: Any) -> Any:
        is_refcocog = isinstance(options, dict) and options.get("variant") == "refcocog"
        return {"split": "test", **options} if is_refcocog else options

    @model_validator(mode="after")
    def _split_exists(self) -> Self:
        if self.split != "val" and (self.split == "test") != (self.variant == "refcocog"):
            raise ValueError(f"{self.variant} has no split {self.split}")
        return self

    def samples(self, data: Path | None) -> Iterator[Sample]:
        """The hub's val joins two partitions of the data, so an object's id may stand twice."""
        n_expressions: Counter[str] = Counter()
        for row, picture in hub_rows(f"{LMMS_LAB}/{REPOSITORIES[self.variant]}", self.split, data):
            box = corners(row["bbox"])
            for expression in row["answer"]:
                index = n_expressions[row["question_id"]]
                n_expressions[row["question_id"]] += 1
                yield Sample(
                    f"{row['question_id']}-{index}",
                    (picture,),
                    self.prompt(expression=expression),
                    references=(json.dumps(box),),
                    regions=(Region(box),),
                    names=(expression,),
                    question=expression,
                )

    def score(self, sample: Sample, reply: str) -> Score:
        target = read_box(sample.references[0], BoxUnits()) if sample.references else None
        if target is None:
            return Score(None)
        box = read_box(reply, self._units(sample), cut_off=sample.reply_cut_off)
        if box is None:
            return Score(0.0, unreadable=True)
        overlap, reading = iou(box, target), json.dumps([round(edge, 1) for edge in box])
        return Score(float(overlap >= 0.5), reading=reading, details={"iou": overlap})

    def _units(self, sample: Sample) -> BoxUnits:
        if self.units == "pixels":
            return BoxUnits()
        if self.units == "model" and sample.box_units:
            return sample.box_units
        if self.units == "model" or not sample.media:
            raise FlowbenchError(
                "Say how the saved boxes are written: -T units=pixels or, with --data for the "
                "pictures' sizes, -T units=unit or -T units=thousand."
            )
        return BoxUnits.up_to(1 if self.units == "unit" else 1000, sample.media[0].load().size)
