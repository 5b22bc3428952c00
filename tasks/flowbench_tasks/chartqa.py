import re
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from flowbench import Estimate, Media, Record, Sample, Score, Task
from flowbench_tasks.answers import as_number, read_number, read_text, read_yes_no, same_text
from flowbench_tasks.kinds.prompts import ONE_WORD
from flowbench_tasks.metrics.categories import by_category, mean_of_ratios
from flowbench_tasks.sources.folder import find, json_rows
from flowbench_tasks.sources.hub import LMMS_LAB, hub_rows, is_hub_copy

SUBSETS = ("human", "augmented")
TOLERANCE = 0.05


class ChartQA(Task):
    """ChartQA's test set. Relaxed accuracy, as the mean over its human and augmented halves."""

    name = "chartqa"

    template: str = f"{{question}}\n{ONE_WORD}"
    """The prompt, with {question}."""
    split: Literal["all", "human", "augmented"] = "all"
    """Which half."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        """The halves take turns, so that `--limit` keeps both."""
        halves: dict[str, list[Sample]] = {half: [] for half in SUBSETS}
        for half, question, label, picture in self._rows(data):
            prompt, key = self.prompt(question=question.strip()), f"{half}-{len(halves[half])}"
            references = () if label in (None, "") else (str(label),)
            halves[half].append(Sample(key, (picture,), prompt, references, category=half))
        return filter(None, chain.from_iterable(zip_longest(*halves.values())))

    def score(self, sample: Sample, reply: str) -> Score:
        """A number may be 5% off the label. The filter, unlike the metric, wants a year exact."""
        if not sample.references:
            return Score(None)
        label = sample.references[0].strip()
        target = as_number(label)
        if target is None:
            reading = read_yes_no(reply) if label.lower() in ("yes", "no") else read_text(reply)
            right = bool(reading) and same_text(reading or "", label)
            return Score(float(right), reading=reading or None, unreadable=not reading)
        number = read_number(reply)
        if number is None:
            return Score(0.0, unreadable=True)
        right = any(
            abs(ours - theirs) <= TOLERANCE * abs(theirs)
            for ours in _readings(number, read_text(reply))
            for theirs in _readings(target, label)
        )
        is_year = re.fullmatch(r"(1[89]|20)\d\d", label)
        correct = number == target if is_year else right
        return Score(float(right), correct=correct, reading=f"{number:.15g}")

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        scored = [record for record in records if record.score is not None]
        return by_category(scored, _relaxed_accuracy) if scored else {}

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


def _readings(number: float, text: str) -> list[float]:
    """The labels write 70% as 70 in some places and as 0.7 in others."""
    return [number, number / 100] if "%" in text else [number]


def _relaxed_accuracy(records: Sequence[Record]) -> dict[str, Estimate]:
    scores = [record.score or 0.0 for record in records]
    return {"accuracy": mean_of_ratios(records, scores, [1] * len(records))}
