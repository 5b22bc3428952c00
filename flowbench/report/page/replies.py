"""A sample's question and replies, as the page lists them."""

from collections.abc import Sequence
from typing import Any

from flowbench.report.comparison.pairing import Match
from flowbench.report.paths import without_folders
from flowbench.report.tables import unprobed_name
from flowbench.results.records import Answer, Record
from flowbench.results.run import Run

_QUESTION_FIELDS = {"id", "prompt", "references", "choices", "category", "regions"}
_CONVERSATION_FIELDS = {"system", "earlier"}
_ANSWER_FIELDS = {"prediction", "score", "correct", "unreadable", "cut_off", "marks"}


def pack_texts(sample: Match, runs: Sequence[Run]) -> dict[str, Any]:
    first = next(iter(sample.values()))
    question = first.model_dump(mode="json", include=_QUESTION_FIELDS)
    question |= first.model_dump(mode="json", include=_CONVERSATION_FIELDS, exclude_defaults=True)
    answers = [{"run": i} | _answer(runs[i], record, first) for i, record in sample.items()]
    return question | {"answers": answers}


def _answer(run: Run, record: Record, first: Record) -> dict[str, Any]:
    """What one run answered. An edit that was not made has no reply.

    An edit fixes or breaks the run's own unprobed answer; a run with no edit, that of the `first`.
    """
    plain = record.baseline or record
    if record.baseline and record.probe is not None:
        packed = _reply(record, plain) | {"baseline": _reply(plain)}
    else:
        packed = _reply(plain, None if record is first or record.baseline else first)
    if record.conditions:
        packed["conditions"] = {name: _reply(own, plain) for name, own in record.conditions.items()}
    texts = {
        "plain_name": unprobed_name(run, record),
        "error": record.error,
        "unprobed": _why_unprobed(run, record),
    }
    return packed | {key: without_folders(text) for key, text in texts.items() if text}


def _reply(answer: Answer, before: Answer | None = None) -> dict[str, Any]:
    fields = answer.model_dump(mode="json", include=_ANSWER_FIELDS, exclude_defaults=True)
    change = before and answer.change_from(before)
    return fields | {"change": change} if change else fields


def _why_unprobed(run: Run, record: Record) -> str | None:
    """None for a sample that was probed, or that failed, or whose run only scored answers."""
    if record.probe is not None or record.error or run.manifest.model is None:
        return None
    verdict = "rightly" if record.correct else "wrongly"
    return record.skipped or (
        f"The model answered it {verdict}, and the run has --keep {run.manifest.keep}."
    )
