"""COCO's annotation files, and its way to write a box."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from flowbench import Media
from flowbench_tasks.sources.folder import find, find_media, json_object


def annotations(
    data: Path | None, kind: str, split: str, year: int | None, *, needs_media: bool
) -> tuple[Any, list[tuple[str, Media, list[Any]]]]:
    """A COCO annotation file, and each picture's id, file and annotations."""
    editions = [year] if year else [2014, 2017]
    file = find(data, *(f"{kind}_{split}{edition}.json" for edition in editions))
    content = json_object(file)
    folder = find_media(data, file.stem.removeprefix(f"{kind}_"), required=needs_media)
    by_picture = defaultdict(list)
    for annotation in content["annotations"]:
        by_picture[annotation["image_id"]].append(annotation)
    return content, [
        (str(image["id"]), Media.picture(folder / image["file_name"]), by_picture[image["id"]])
        for image in content["images"]
    ]


def corners(box: Any) -> tuple[float, float, float, float]:
    """From x, y, width, height."""
    x, y, width, height = map(float, box)
    return x, y, x + width, y + height
