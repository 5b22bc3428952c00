"""Chooses the samples that the page has room for, and packs them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from flowbench.host.probe import Probe
from flowbench.host.run_plugins import probe_of
from flowbench.report.comparison.pairing import Match, match_samples
from flowbench.report.page.packing import store_view
from flowbench.report.page.pictures import Pictures
from flowbench.report.page.replies import pack_texts
from flowbench.report.page.store import Store, script_json
from flowbench.report.views import sample_pieces, view_failed
from flowbench.results.records import Record
from flowbench.results.run import Run

MOST_SAMPLES = 10_000
NUMBERS_SIZE = 150
"""The bytes that say where in the store a sample's media and one view are."""
WANTED = 0
"""The priority of the samples that were asked for by their ids."""


class _Entry(NamedTuple):
    """A sample that the page lists."""

    place: int
    """In the runs' order."""
    sample: Match
    is_wanted: bool
    packed: dict[str, Any]


def pack_samples(
    runs: Sequence[Run], store: Store, budget: int, wanted: Sequence[str] = ()
) -> tuple[list[Any], list[str]]:
    """The page's samples in the runs' order, and notes on what it lacks.

    Texts may take half of the budget, and pictures are shrunk to half of the rest. Views fill it.
    """
    samples = _samples_by_task(runs)
    priorities = [_priority(sample, wanted) for sample in samples]
    entries, room = [], budget
    for index in sorted(range(len(samples)), key=priorities.__getitem__)[:MOST_SAMPLES]:
        sample, is_wanted = samples[index], priorities[index] == WANTED
        entries.append(_Entry(index, sample, is_wanted, pack_texts(sample, runs)))
        room -= len(script_json(entries[-1].packed)) + NUMBERS_SIZE * len(sample)
        if room < budget / 2:
            break

    pictures = Pictures(runs, store, (entry.sample for entry in entries), room / 2)
    # Where pictures cannot shrink to their half, views still get a third.
    n_pictures = _add_pictures(entries, pictures, store, room * 2 / 3)
    n_views = _add_views(entries[:n_pictures], runs, store, room)

    notes = _notes_on_room(len(samples), len(entries), n_pictures, n_views)
    if pictures.n_missing:
        notes.append(f"Previews missing from the run folder: {pictures.n_missing:,}.")
    return [entry.packed for entry in sorted(entries, key=lambda entry: entry.place)], notes


def _add_pictures(entries: Sequence[_Entry], pictures: Pictures, store: Store, room: float) -> int:
    """To as many of the first entries as the store has `room` for. Gives their number."""
    for n_done, entry in enumerate(entries):
        length_before = len(store)
        media = pictures.add(entry.sample, in_full=entry.is_wanted)
        if store.size > room:
            store.truncate(length_before)
            return n_done
        entry.packed["media"] = media
    return len(entries)


def _add_views(entries: Sequence[_Entry], runs: Sequence[Run], store: Store, room: float) -> int:
    """As `_add_pictures`."""
    probes = [probe_of(run) for run in runs]
    for n_done, (_, sample, is_wanted, packed) in enumerate(entries):
        length_before = len(store)
        # One share is held back, since views differ in size.
        share = (room - store.size) / (len(entries) - n_done + 1) / len(sample)
        share = math.inf if is_wanted else share
        views = [_view(runs[i], probes[i], record, store, share) for i, record in sample.items()]
        if store.size > room:
            store.truncate(length_before)
            return n_done
        packed["views"] = views
    return len(entries)


def _samples_by_task(runs: Sequence[Run]) -> list[Match]:
    by_task: dict[str, dict[int, Run]] = {}
    for index, run in enumerate(runs):
        by_task.setdefault(run.manifest.task, {})[index] = run
    return [sample for same_task in by_task.values() for sample in match_samples(same_task)]


def _priority(sample: Match, wanted: Sequence[str]) -> int:
    """After the wanted ones come those whose verdict changed, then those reworded or failed."""
    records = sample.values()
    if any(record.id in wanted for record in records):
        return WANTED
    answers = [answer for r in records for answer in (r, r.baseline, *r.conditions.values())]
    if len({answer.correct for answer in answers if answer} - {None}) > 1:
        return 1
    reworded = any(r.baseline and r.baseline.prediction != r.prediction for r in records)
    return 2 if reworded or any(record.error for record in records) else 3


def _view(
    run: Run, probe: Probe | None, record: Record, store: Store, room: float
) -> Mapping[str, Any]:
    try:
        return store_view(sample_pieces(run, probe, record), store, room)
    except Exception as error:  # the probe's view holds something that is no valid piece
        return store_view([view_failed(record, error)], store, room)


def _notes_on_room(n_samples: int, n_listed: int, n_pictures: int, n_views: int) -> list[str]:
    notes = []
    if n_listed < n_samples:
        notes.append(f"This page lists {n_listed:,} of {n_samples:,} samples.")
    if n_views < n_listed:
        notes.append(
            f"To stay small, the page has pictures for {n_pictures:,} samples, and views for "
            f"{n_views:,}."
        )
    if notes:
        notes.append("Those whose answer changed came first. The run folder has all.")
    return notes
