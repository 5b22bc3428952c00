import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from flowbench import Region, Sample
from flowbench_tasks.kinds.objects import ObjectQuestions
from flowbench_tasks.sources.coco import annotations, corners

KINDS = {
    "vehicle": "vehicle",
    "outdoor": "street object",
    "animal": "animal",
    "accessory": "accessory",
    "sports": "sports equipment",
    "kitchen": "kitchenware",
    "food": "food",
    "furniture": "furniture",
    "electronic": "electronic device",
    "appliance": "appliance",
    "indoor": "household object",
}
"""COCO's supercategories, as a question names them."""


class CocoObjects(ObjectQuestions):
    """Which animal, vehicle, food... is in the picture? Made from COCO's instance files."""

    name = "coco_objects"

    split: Literal["val", "train"] = "val"
    """Which instance file."""
    year: Literal[2014, 2017] | None = None
    """By default 2014, or 2017 where the folder has no 2014 files."""
    min_area: float = Field(0.01, ge=0, le=1)
    """The least share of the picture that the object covers."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        """One question for each supercategory of which a picture shows just one category."""
        content, pictures = annotations(
            data, "instances", self.split, self.year, needs_media=self.needs_media
        )
        categories = {category["id"]: category for category in content["categories"]}
        for image, (key, picture, instances) in zip(content["images"], pictures, strict=True):
            by_kind = defaultdict(list)
            for instance in instances:
                by_kind[categories[instance["category_id"]]["supercategory"]].append(instance)
            for kind, members in by_kind.items():
                names = {categories[instance["category_id"]]["name"] for instance in members}
                area = (
                    sum(instance["area"] for instance in members) / image["width"] / image["height"]
                )
                if kind not in KINDS or len(names) > 1 or area < self.min_area:
                    continue
                name, generator = names.pop(), random.Random(f"{key}-{kind}")
                peers = [c["name"] for c in categories.values() if c["supercategory"] == kind]
                others = [peer for peer in peers if peer != name]
                choices = [name, *generator.sample(others, min(3, len(others)))]
                generator.shuffle(choices)
                question = f"Which {KINDS[kind]} is in the picture?"
                yield Sample(
                    f"{key}-{kind}",
                    (picture,),
                    regions=tuple(Region(corners(instance["bbox"])) for instance in members),
                    names=(name,),
                    **self.question_fields(
                        question, "It is a", [name], choices, choices.index(name)
                    ),
                )
