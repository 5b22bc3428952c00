"""Finds the samples that several runs have in common: the same question on the same media.

An id alone does not tell, as two files may both number their rows from 1.
"""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flowbench.errors import FlowbenchError
from flowbench.results.records import Preview, Record
from flowbench.results.run import Run

Match = dict[int, Record]
"""One sample: its record in each run that has it, by the run's number."""
ALIKE_SIDE, ALIKE_LEVELS = 32, 4
"""Previews show one picture if, shrunk to this side, no pixel differs by more than these levels."""


def match_samples(runs: Mapping[int, Run]) -> list[Match]:
    """Every sample of the numbered runs once, in the order in which they first appear."""
    sources = {number: _Source(run) for number, run in runs.items()}
    matches: list[Match] = []
    for number in runs:
        unmatched = _join_by_id(matches, number, sources)
        if matches and unmatched:
            unmatched = _join_by_content(matches, number, unmatched, sources)
        matches += [{number: record} for record in unmatched]
    return matches


class _Source:
    """Reads off a run's records what they asked."""

    def __init__(self, run: Run) -> None:
        self.run = run
        template = str(run.manifest.task_options.get("template", "{question}"))
        fixed_parts = re.split(r"\{\w+\}", template)
        self._template = re.compile("(.*)".join(map(re.escape, fixed_parts)), re.DOTALL)
        self.digest = cache(self._digest)

    def question(self, record: Record) -> str:
        """The prompt without the words that the task's template put around it."""
        filled_in = self._template.fullmatch(record.prompt)
        return " ".join(" ".join(filled_in.groups() if filled_in else [record.prompt]).split())

    def knows_media(self, record: Record) -> bool:
        """Saved answers, and samples that the model failed on, have no previews."""
        return self.run.manifest.model is not None and record.has_plain_answer

    def content(self, record: Record) -> Hashable:
        """Equal for one sample, whatever its id. POPE repeats questions in each category."""
        frames = tuple(self.digest(name) for preview in record.media for name in preview.files)
        return frames, self.question(record), record.category, tuple(record.references)

    def _digest(self, name: str) -> str:
        try:
            return hashlib.sha256(self.run.file(name).read_bytes()).hexdigest()
        except FlowbenchError:
            return name  # which is a hash of where the picture came from


def _join_by_id(matches: list[Match], number: int, sources: Mapping[int, _Source]) -> list[Record]:
    """Add the run's records to the matches with their id and sample. Gives those left over."""
    by_id = defaultdict(list)
    for match in matches:
        first_run, first = next(iter(match.items()))
        by_id[first.id].append((match, sources[first_run], first))
    source, unmatched = sources[number], []
    for record in source.run.samples:
        for match, other_source, other in by_id.get(record.id, ()):
            if _is_same_sample(source, record, other_source, other):
                match[number] = record
                break
        else:
            unmatched.append(record)
    return unmatched


def _join_by_content(
    matches: list[Match], number: int, records: list[Record], sources: Mapping[int, _Source]
) -> list[Record]:
    """Add records to the matches that have their sample under another id. Gives those left over."""
    waiting: dict[Hashable, deque[Match]] = defaultdict(deque)
    for match in matches:
        first_run, first = next(iter(match.items()))
        if number not in match and sources[first_run].knows_media(first):
            waiting[sources[first_run].content(first)].append(match)
    source, unmatched = sources[number], []
    for record in records:
        if (
            waiting
            and source.knows_media(record)
            and (twins := waiting.get(source.content(record)))
        ):
            twins.popleft()[number] = record
        else:
            unmatched.append(record)
    return unmatched


def _is_same_sample(source: _Source, record: Record, other_source: _Source, other: Record) -> bool:
    """For two records with one id."""
    if not _is_same_question(source, record, other_source, other):
        return False
    if not (source.knows_media(record) and other_source.knows_media(other)):
        return _references_agree(record, other)
    if len(record.media) != len(other.media):
        return False
    for preview, other_preview in zip(record.media, other.media, strict=True):
        # Runs may take other frames of one video, or put them in another order.
        is_video = max(len(preview.files), len(other_preview.files)) > 1
        if is_video and record.group == other.group:
            continue
        if not _is_same_picture(source, preview, other_source, other_preview):
            return False
    return True


def _is_same_question(
    source: _Source, record: Record, other_source: _Source, other: Record
) -> bool:
    shorter, longer = sorted([source.question(record), other_source.question(other)], key=len)
    if shorter == longer:
        return True
    # Another task, option or program may add to the question: its choices, or an instruction.
    one, two = source.run.manifest, other_source.run.manifest
    asked_alike = (one.task, one.task_options) == (two.task, two.task_options)
    if asked_alike and one.model and two.model:
        return False
    return not shorter or (f" {shorter} " in f" {longer} " and _references_agree(record, other))


def _references_agree(record: Record, other: Record) -> bool:
    """Where the media or the question cannot tell, a different right answer can."""
    one, two = ({text.casefold() for text in r.references} for r in (record, other))
    return not (one and two) or bool(one & two)


def _is_same_picture(
    source: _Source, preview: Preview, other_source: _Source, other: Preview
) -> bool:
    name, other_name = preview.files[0], other.files[0]
    if source.digest(name) == other_source.digest(other_name):
        return True
    try:  # another copy of the file, or another version of Pillow, gives other bytes
        distance = _pixels(source.run.file(name)) - _pixels(other_source.run.file(other_name))
    except (FlowbenchError, OSError):  # a folder may be passed on without its previews
        return name == other_name
    return bool(np.abs(distance).max() <= ALIKE_LEVELS)


def _pixels(file: Path) -> NDArray[np.int_]:
    with Image.open(file) as picture:
        return np.asarray(picture.convert("RGB").resize((ALIKE_SIDE, ALIKE_SIDE)), dtype=int)
