"""Finds the sample that each saved answer belongs to, and refuses answers to other questions.

Tools number a benchmark's samples in their own ways, and two releases may give one id to different
questions. So a numbering is taken only if every row then agrees with its sample.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, permutations
from string import ascii_uppercase

from flowbench.errors import FlowbenchError
from flowbench.host.task import Task
from flowbench.inputs.sample import Sample
from flowbench.runner.job import some
from flowbench.runner.saved_answers.formats import SavedAnswer

Numbering = Mapping[str, Sequence[Sample]]
"""From an id in the file to the samples that may have it."""
_MOST_SUBSETS = 3
"""Up to so many categories are taken for subsets, which a tool may run alone or in any order."""
_WORD = re.compile(r"-?[0-9]+(?:\.[0-9]+)?|\w+")
# POPE's releases mend "a apple" and "imange", and tools drop the mark of where a picture stands.
_IGNORED = re.compile(r"\ban?\s(?=\w)|<image ?[0-9]*>|(?<=in\sthe\s)iman?ge\b")


def match_samples(
    task: Task, answers: Sequence[SavedAnswer], split: Sequence[Sample]
) -> list[Sample]:
    """Each answer's sample, by the task's own ids or else by the one numbering that fits."""
    id_column = answers[0].id_column
    own: list[Numbering] = [] if id_column == "doc_id" else [{s.id: [s] for s in split}]
    others = [] if id_column == "doc_id" else list(task.other_numberings(split))
    places = list(_numberings_by_place(split)) if id_column in ("doc_id", "index") else []
    for numberings in (own, others, places):
        fits = [_apply(task, numbering, answers) for numbering in numberings]
        distinct = {tuple(sample.id for sample in fit): fit for fit in fits if fit}
        if len(distinct) == 1:
            return distinct.popitem()[1]
        if distinct:
            meanings = next(set(ids) for ids in zip(*distinct, strict=True) if len(set(ids)) > 1)
            raise FlowbenchError(
                f"The ids in {answers[0].row.file} fit {task.name} in several ways: one may mean "
                f"{some(sorted(meanings))}. Say which subset it answers, with -T split=NAME."
            )
    raise _refusal(task, answers, [*own, *others, *places], split[0].id)


def _numberings_by_place(split: Sequence[Sample]) -> Iterator[Numbering]:
    subsets: dict[str | None, list[Sample]] = defaultdict(list)
    for sample in split:
        subsets[sample.category].append(sample)
    orders: list[Iterable[Sample]] = [split]
    if 1 < len(subsets) <= _MOST_SUBSETS:
        orders += [*subsets.values(), *(chain(*order) for order in permutations(subsets.values()))]
    for order in orders:
        yield {str(place): [sample] for place, sample in enumerate(order)}


def _apply(task: Task, numbering: Numbering, answers: Sequence[SavedAnswer]) -> list[Sample] | None:
    """The answers' samples under this numbering, or None if some row does not fit."""
    samples: list[Sample] = []
    taken: set[str] = set()
    for answer in answers:
        agreeing = _agreeing(task, numbering, answer)
        if not agreeing or (len(agreeing) > 1 and not answer.sample.prompt):
            return None
        # A picture may be asked the same question twice.
        samples.append(next((sample for sample in agreeing if sample.id not in taken), agreeing[0]))
        taken.add(samples[-1].id)
    return samples


def _agreeing(task: Task, numbering: Numbering, answer: SavedAnswer) -> list[Sample]:
    candidates = numbering.get(answer.sample.id, ())
    agreeing = [sample for sample in candidates if not _contradiction(task, answer.sample, sample)]
    # "What is the name" is also part of "What is the name of the shop".
    longest = max((len(sample.bare_question) for sample in agreeing), default=0)
    return [s for s in agreeing if len(s.bare_question) == longest or not answer.sample.prompt]


def _contradiction(task: Task, saved: Sample, sample: Sample) -> str | None:
    """What the row says that the data does not. The tools' own instructions are no difference."""
    if saved.prompt and task.template_fields:
        asked = _words(saved.question or saved.prompt)
        if _words(_gist(sample.bare_question)) not in asked and asked not in _words(sample.prompt):
            return f"asks {saved.bare_question!r}, but {sample.id} asks {sample.bare_question!r}"
    if saved.references and sample.references:
        theirs, ours = ({_words(text) for text in s.references} for s in (saved, sample))
        options = dict(zip(ascii_uppercase, sample.choices, strict=False))
        ours |= {_words(options[letter]) for letter in sample.references if letter in options}
        if not (theirs <= ours or ours <= theirs):
            given, right = some(saved.references), some(sample.references)
            return f"has the reference {given}, but {sample.id} has {right}"
    return None


def _gist(question: str) -> str:
    """The last line that asks something, as far as its question mark. Tools reword hints."""
    return question.rpartition("?")[0].rpartition("\n")[2] or question


@lru_cache(maxsize=2**16)
def _words(text: str) -> str:
    """Lower-case words between spaces, with decimals rounded, so that 4.0 meets 4."""
    words = _WORD.findall(_IGNORED.sub("", text.lower()))
    rounded = (f"{round(float(word), 3):.15g}" if "." in word else word for word in words)
    return f" {' '.join(rounded)} "


def _refusal(
    task: Task, answers: Sequence[SavedAnswer], numberings: Sequence[Numbering], example_id: str
) -> FlowbenchError:
    """Says what is wrong under the numbering that comes nearest."""

    def misfits(numbering: Numbering) -> list[SavedAnswer]:
        return [answer for answer in answers if not _agreeing(task, numbering, answer)]

    def distance(numbering: Numbering) -> tuple[int, int]:
        return len(misfits(numbering)), sum(answer.sample.id not in numbering for answer in answers)

    nearest, file = min(numberings, key=distance), answers[0].row.file
    wrong = misfits(nearest)
    has_references = all(answer.sample.references for answer in answers)
    cure = " To score it by its own references, leave out --data." if has_references else ""
    if contradicting := [answer for answer in wrong if answer.sample.id in nearest]:
        first = contradicting[0]
        fault = _contradiction(task, first.sample, nearest[first.sample.id][0])
        return FlowbenchError(
            f"{len(contradicting)} of the {len(answers)} rows in {file} contradict the data: "
            f"{first.row.place} {fault}. The answers may be to another release, variant or split "
            f"of {task.name}.{cure}"
        )
    if not wrong:
        return FlowbenchError(
            f"The ids in {file} each fit several samples. Its rows need questions."
        )
    return FlowbenchError(
        f"{task.name} has no sample {some([answer.sample.id for answer in wrong])} ({file}, "
        f"{wrong[0].row.place}). Its ids look like {example_id!r}.{cure}"
    )
