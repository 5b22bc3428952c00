import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from flowbench import Media, Record, Row, Sample, Score, Task, without_reasoning
from flowbench_tasks.answers import as_number, read_number, read_text
from flowbench_tasks.answers.statement import find_statement
from flowbench_tasks.kinds.closed import exact_score
from flowbench_tasks.kinds.prompts import ONE_WORD
from flowbench_tasks.metrics.categories import Metrics, by_category, mean_of_ratios
from flowbench_tasks.metrics.official import RELAXED_TOLERANCE, is_relaxed_match
from flowbench_tasks.sources.folder import find, json_rows
from flowbench_tasks.sources.hub import LMMS_LAB, hub_rows, is_hub_copy

SUBSETS = ("human", "augmented")


class ChartQA(Task):
    """ChartQA's test set. Relaxed accuracy, as the mean over its human and augmented halves."""

    name = "chartqa"
    metric_names = ("accuracy", "official_accuracy")

    template: str = f"{{question}}\n{ONE_WORD}"
    """The prompt, with {question}."""
    split: Literal["all", "human", "augmented"] = "all"
    """Which half."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        """The halves take turns, so that `--limit` keeps both."""
        halves: dict[str, list[Sample]] = {half: [] for half in SUBSETS}
        for half, question, label, picture in self._rows(data):
            sample = Sample(
                f"{half}-{len(halves[half])}",
                (picture,),
                self.prompt(question=question.strip()),
                references=() if label in (None, "") else (str(label),),
                category=half,
                question=question.strip(),
            )
            halves[half].append(sample)
        return filter(None, chain.from_iterable(zip_longest(*halves.values())))

    def score(self, sample: Sample, reply: str) -> Score:
        """A number may be 5% off the label. The filter, unlike the metric, wants a year exact."""
        label = "".join(sample.references[:1]).strip()
        target = as_number(label)
        if target is None:
            return exact_score(sample, reply)
        number = read_number(reply, cut_off=sample.reply_cut_off)
        if number is None:
            return Score(0.0, unreadable=True)
        is_near = any(
            abs(given - right) <= RELAXED_TOLERANCE * abs(right)
            for given in _meanings(number, find_statement(reply).text)
            for right in _meanings(target, label)
        )
        is_year = re.fullmatch(r"(1[89]|20)\d\d", label)
        correct = number == target if is_year else is_near
        return Score(float(is_near), correct=correct, reading=f"{number:.15g}")

    def metrics(self, records: Sequence[Record]) -> Metrics:
        scored = [record for record in records if record.score is not None]
        return by_category(scored, self._accuracies) if scored else {}

    def from_saved_answer(self, sample: Sample, row: Row) -> list[Sample]:
        """The half stands in our ids, in a column, or in the name of lmms-eval's metric."""
        clues = " ".join([sample.id, row.text("category", "split", "type", "subset") or "", *row])
        halves = [half for half in SUBSETS if half in clues]
        return [replace(sample, category=halves[0]) if len(halves) == 1 else sample]

    def _accuracies(self, records: Sequence[Record]) -> Metrics:
        official = [
            is_relaxed_match(self._official_answer(record.prediction or ""), record.references[0])
            for record in records
        ]
        return {
            "accuracy": mean_of_ratios(records, [record.score or 0.0 for record in records]),
            "official_accuracy": mean_of_ratios(records, official),
        }

    def _official_answer(self, reply: str) -> str:
        """What the official rule is given."""
        return without_reasoning(reply)

    def _rows(self, data: Path | None) -> Iterator[tuple[str, str, str, Media]]:
        wanted = SUBSETS if self.split == "all" else (self.split,)
        if is_hub_copy(data):
            for row, picture in hub_rows(f"{LMMS_LAB}/ChartQA", "test", data):
                if (half := row["type"].removesuffix("_test")) in wanted:
                    yield half, row["question"], row["answer"], picture
            return
        for half in wanted:
            file = find(data, f"test_{half}.json")
            for row in json_rows(file):
                picture = Media.picture(file.parent / "png" / row["imgname"])
                yield half, row["query"], row["label"], picture


class ChartQAChainOfThought(ChartQA):
    """ChartQA with FG-TRACER's chain-of-thought prompt. The final answer is scored."""

    name = "chartqa_cot"

    template: str = (
        "You are provided a chart image and will be asked a question. You have to think through "
        "your answer and provide a step-by-step solution. Once you have the solution, write the "
        "final answer in at most a few words at the end with the phrase 'FINAL ANSWER:'. "
        "The question is: {question} Let's think step by step."
    )
    """The prompt, with {question}."""
    max_new_tokens: PositiveInt = 512
    """The longest reply, in tokens."""

    def _official_answer(self, reply: str) -> str:
        """The official rule takes a bare answer, and would mark every chain of thought wrong."""
        return read_text(reply)


def _meanings(number: float, text: str) -> list[float]:
    """The labels write 70% as 70 in some places and as 0.7 in others."""
    return [number, number / 100] if "%" in text else [number]
