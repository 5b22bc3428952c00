"""Chooses the samples that the page has room for, and packs them."""

from collections.abc import Sequence
from typing import Any

from flowbench.host.probe import Probe
from flowbench.host.run_plugins import probe_of
from flowbench.report.comparison.pairing import Match, match_samples
from flowbench.report.page.pictures import Pictures
from flowbench.report.page.store import Store, pack_piece, script_json
from flowbench.report.paths import without_folders
from flowbench.report.views import sample_pieces, view_failed
from flowbench.results.records import Answer, Record
from flowbench.results.run import Run

MOST_SAMPLES = 10_000
_QUESTION_FIELDS = {"id", "prompt", "references", "choices", "category", "regions"}
_CONVERSATION_FIELDS = {"system", "earlier"}
_ANSWER_FIELDS = {"prediction", "score", "correct", "unreadable", "cut_off", "marks"}


def pack_samples(runs: Sequence[Run], store: Store, budget: int) -> tuple[list[Any], list[str]]:
    """The page's samples in the runs' order, and notes on what it lacks.

    Texts may take half of the budget. Pictures and views fill the rest.
    """
    samples = _samples_by_task(runs)
    listed: dict[int, dict[str, Any]] = {}
    text_size = 0
    for index in sorted(range(len(samples)), key=lambda i: _priority(samples[i]))[:MOST_SAMPLES]:
        listed[index] = _texts(samples[index])
        text_size += len(script_json(listed[index]))
        if text_size > budget / 2:
            break

    pictures = Pictures(runs, store, (samples[index] for index in listed), budget / 2)
    probes, n_illustrated = [probe_of(run) for run in runs], 0
    for index, packed in listed.items():
        length_before = len(store)
        media = pictures.add(samples[index])
        views = [_view(runs[i], probes[i], record, store) for i, record in samples[index].items()]
        if text_size + store.size > budget:
            store.truncate(length_before)
            break
        packed |= {"media": media, "views": views}
        n_illustrated += 1

    notes = _notes_on_room(len(samples), len(listed), n_illustrated)
    if pictures.n_missing:
        notes.append(f"Previews missing from the run folder: {pictures.n_missing:,}.")
    return [listed[index] for index in sorted(listed)], notes


def _samples_by_task(runs: Sequence[Run]) -> list[Match]:
    by_task: dict[str, dict[int, Run]] = {}
    for index, run in enumerate(runs):
        by_task.setdefault(run.manifest.task, {})[index] = run
    return [sample for same_task in by_task.values() for sample in match_samples(same_task)]


def _priority(sample: Match) -> int:
    """Room goes first to samples whose verdict changed, then to those reworded or failed."""
    records = sample.values()
    if any(record.change for record in records) or len({r.correct for r in records}) > 1:
        return 0
    reworded = any(r.baseline and r.baseline.prediction != r.prediction for r in records)
    return 1 if reworded or any(record.error for record in records) else 2


def _texts(sample: Match) -> dict[str, Any]:
    first = next(iter(sample.values()))
    question = first.model_dump(mode="json", include=_QUESTION_FIELDS)
    question |= first.model_dump(mode="json", include=_CONVERSATION_FIELDS, exclude_defaults=True)
    return question | {"answers": [_answer(run, record) for run, record in sample.items()]}


def _answer(run: int, record: Record) -> dict[str, Any]:
    def fields(answer: Answer) -> dict[str, Any]:
        return answer.model_dump(mode="json", include=_ANSWER_FIELDS, exclude_defaults=True)

    packed = fields(record) | {"run": run, "change": record.change}
    if record.baseline:
        packed["baseline"] = fields(record.baseline)
    if record.conditions:
        packed["conditions"] = {name: fields(answer) for name, answer in record.conditions.items()}
    reasons = {"error": record.error, "skipped": record.skipped}
    return packed | {key: without_folders(reason) for key, reason in reasons.items() if reason}


def _view(run: Run, probe: Probe | None, record: Record, store: Store) -> int:
    try:
        return store.add([pack_piece(piece, store) for piece in sample_pieces(run, probe, record)])
    except Exception as error:  # the probe's view holds something that is no valid piece
        return store.add([pack_piece(view_failed(record, error), store)])


def _notes_on_room(n_samples: int, n_listed: int, n_illustrated: int) -> list[str]:
    notes = []
    if n_listed < n_samples:
        notes.append(f"This page lists {n_listed:,} of {n_samples:,} samples.")
    if n_illustrated < n_listed:
        notes.append(
            f"To stay small, the page has pictures and views for {n_illustrated:,} samples only."
        )
    if notes:
        notes.append("Those whose answer changed came first. The run folder has all.")
    return notes
