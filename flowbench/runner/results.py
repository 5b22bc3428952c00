"""What a worker hands back: once it has started, and for each sample."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from flowbench.inputs.media import Clip
from flowbench.inputs.sample import BoxUnits, Sample
from flowbench.results.records import ModelFacts, Preview, Record

PICTURE_SIDE, FRAME_SIDE = 640, 384
"""The longest side of a preview, in pixels: of a picture, and of a video's frame."""


class Started(NamedTuple):
    model: ModelFacts
    drawn_media: list[list[Path]]
    """For each job, the files that its probes read to prepare themselves."""


@dataclass(frozen=True)
class Result:
    record: Record
    files: dict[str, bytes] = field(default_factory=dict)
    """The sample's previews and arrays, by their paths in the run folder."""
    seconds: dict[str, float] = field(default_factory=dict)
    box_units: BoxUnits | None = None
    job: int = 0
    """Which of the worker's jobs it belongs to."""


def new_record(sample: Sample, **fields: Any) -> Record:
    return Record(
        id=sample.id,
        prompt=sample.prompt,
        system=sample.system,
        earlier=list(sample.earlier),
        references=list(sample.references),
        choices=list(sample.choices),
        category=sample.category,
        group=_digest(sample.cluster),
        regions=list(sample.regions),
        **fields,
    )


def previews(sample: Sample, clips: Sequence[Clip]) -> tuple[list[Preview], dict[str, bytes]]:
    """Small copies of the media, so that the report needs neither the data nor the model."""
    described, files = [], {}
    for media, clip in zip(sample.media, clips, strict=True):
        names = [f"media/{_digest(media.key)}-{index}.jpg" for index in range(len(clip.frames))]
        for name, frame in zip(names, clip.frames, strict=True):
            small, content = frame.copy(), io.BytesIO()
            small.thumbnail((FRAME_SIDE if clip.is_video else PICTURE_SIDE,) * 2)
            small.save(content, "JPEG", quality=85)
            files[name] = content.getvalue()
        name = media.file.name if media.file else ""
        described.append(Preview(name=name, size=clip.size, files=names))
    return described, files


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
