from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, ClassVar, Literal

from flowbench import Media, Record, Row, Sample, UsageError, without_reasoning
from flowbench_tasks.answers import as_yes_no
from flowbench_tasks.kinds.closed import Closed
from flowbench_tasks.kinds.prompts import ONE_WORD
from flowbench_tasks.metrics.categories import Metrics, by_category
from flowbench_tasks.metrics.official import pope_reading
from flowbench_tasks.metrics.yes_no import YES_NO_METRICS, yes_no_metrics
from flowbench_tasks.sources.folder import find, find_media, json_rows
from flowbench_tasks.sources.hub import LMMS_LAB, hub_rows, is_hub_copy

SUBSETS = ("random", "popular", "adversarial")
LLAVA_ID_OFFSETS = {"adversarial": 0, "random": 10_000_000, "popular": 20_000_000}
"""LLaVA's scripts put the three subsets in one file, and add these to their ids."""


class Pope(Closed):
    """POPE: is this object in the picture? Metrics are the mean over its three subsets."""

    name = "pope"
    metric_names = (*YES_NO_METRICS, *(f"official_{name}" for name in YES_NO_METRICS))
    templates: ClassVar[Mapping[str, str]] = {"aif": f"{{question}} {ONE_WORD}"}

    template: str = f"{{question}}\n{ONE_WORD}"
    """The prompt, with {question}; or aif."""
    variant: Literal["coco", "aokvqa", "gqa"] = "coco"
    """The standard POPE, or the authors' variant on A-OKVQA's or GQA's pictures."""
    split: Literal["all", "random", "popular", "adversarial"] = "all"
    """Which subset."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        """The subsets take turns, so that `--limit` keeps all three."""
        subsets = SUBSETS if self.split == "all" else (self.split,)
        turns = zip_longest(*(self._subset(subset, data) for subset in subsets))
        return filter(None, chain.from_iterable(turns))

    def metrics(self, records: Sequence[Record]) -> Metrics:
        return by_category([record for record in records if record.score is not None], _metrics)

    def other_numberings(self, split: Sequence[Sample]) -> Iterator[dict[str, list[Sample]]]:
        """LLaVA's, and the publisher's in a file of one subset, as VCD's scripts write."""
        numbered = [(sample.id.partition("-")[2], sample) for sample in split]
        yield {
            str(int(number) + LLAVA_ID_OFFSETS[str(sample.category)]): [sample]
            for number, sample in numbered
            if number.isdecimal()
        }
        for subset in SUBSETS:
            yield {number: [sample] for number, sample in numbered if sample.category == subset}

    def from_saved_answer(self, sample: Sample, row: Row) -> list[Sample]:
        """VLMEvalKit asks a question once, and lists in `category` the subsets that have it."""
        if as_yes_no(sample.references[0]) is None:
            raise row.error(f"its reference is {sample.references[0]!r}, and POPE's are yes or no")
        subsets = (sample.category or sample.id.partition("-")[0]).split(",")
        if not set(subsets) <= set(SUBSETS):
            return [sample]
        if len(subsets) == 1 and sample.id.startswith(subsets[0]):
            return [replace(sample, category=subsets[0])]
        group = sample.group or sample.id
        return [replace(sample, id=f"{s}-{sample.id}", category=s, group=group) for s in subsets]

    def _subset(self, subset: str, data: Path | None) -> Iterator[Sample]:
        for key, question, label, picture in self._rows(subset, data):
            yield Sample(
                f"{subset}-{key}",
                (picture,),
                self.prompt(question=question.strip()),
                references=(label.strip().capitalize(),),
                category=subset,
                candidates=self.candidates("yes"),
                question=question.strip(),
            )

    def _rows(self, subset: str, data: Path | None) -> Iterator[tuple[Any, str, str, Media]]:
        if is_hub_copy(data):
            if self.variant != "coco":
                raise UsageError(
                    f"The hub has no {self.variant} variant. Give --data the publisher's folder."
                )
            for row, picture in hub_rows(f"{LMMS_LAB}/POPE", subset, data, "Full"):
                yield row["question_id"], row["question"], row["answer"], picture
            return
        # The publisher's variants have "seem" in their names, and VCD's copies of them do not.
        stems = f"{self.variant}_pope_{subset}", f"{self.variant}_pope_seem_{subset}"
        file = find(data, *(stem + suffix for suffix in (".json", ".jsonl") for stem in stems))
        folder_names = ("gqa/images", "images") if self.variant == "gqa" else ("val2014",)
        folder = find_media(data, *folder_names, required=self.needs_media)
        for row in json_rows(file):
            yield (
                row["question_id"],
                row["text"],
                row["label"],
                Media.picture(folder / row["image"]),
            )


def _metrics(records: Sequence[Record]) -> Metrics:
    ours = yes_no_metrics(records, [record.reading for record in records])
    replies = (without_reasoning(record.prediction or "") for record in records)
    official = yes_no_metrics(records, [pope_reading(reply) for reply in replies])
    return ours | {f"official_{name}": value for name, value in official.items()}
