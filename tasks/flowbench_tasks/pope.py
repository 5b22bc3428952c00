from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import ClassVar, Literal

from flowbench import Estimate, Media, Record, Sample, UsageError
from flowbench_tasks.kinds.closed import Closed
from flowbench_tasks.kinds.prompts import ONE_WORD
from flowbench_tasks.metrics.categories import by_category
from flowbench_tasks.metrics.yes_no import YES_NO_METRICS, yes_no_metrics
from flowbench_tasks.sources.folder import find, json_rows
from flowbench_tasks.sources.hub import LMMS_LAB, hub_rows, is_hub_copy

SUBSETS = ("random", "popular", "adversarial")


class Pope(Closed):
    """POPE: is this object in the picture? Metrics are the mean over its three subsets."""

    name = "pope"
    metric_names = YES_NO_METRICS
    templates: ClassVar[Mapping[str, str]] = {"aif": f"{{question}} {ONE_WORD}"}

    template: str = f"{{question}}\n{ONE_WORD}"
    """The prompt, with {question}; or aif."""
    variant: Literal["coco", "aokvqa"] = "coco"
    """The standard POPE, or the authors' variant on A-OKVQA's pictures."""
    split: Literal["all", "random", "popular", "adversarial"] = "all"
    """Which subset."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        """The subsets take turns, so that `--limit` keeps all three."""
        subsets = SUBSETS if self.split == "all" else (self.split,)
        turns = zip_longest(*(self._subset(subset, data) for subset in subsets))
        return filter(None, chain.from_iterable(turns))

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        return by_category(records, yes_no_metrics)

    def _subset(self, subset: str, data: Path | None) -> Iterator[Sample]:
        if not is_hub_copy(data):
            pattern = f"{self.variant}_pope_{'seem_' * (self.variant == 'aokvqa')}{subset}.json"
            file, pictures = find(data, pattern), find(data, "val2014")
            rows = (
                (
                    row["question_id"],
                    row["text"],
                    row["label"],
                    Media.picture(pictures / row["image"]),
                )
                for row in json_rows(file)
            )
        elif self.variant == "coco":
            rows = (
                (row["question_id"], row["question"], row["answer"], picture)
                for row, picture in hub_rows(f"{LMMS_LAB}/POPE", subset, data, "Full")
            )
        else:
            raise UsageError("The hub has no A-OKVQA variant. Give --data the publisher's folder.")
        for key, question, label, picture in rows:
            yield Sample(
                f"{subset}-{key}",
                (picture,),
                self.prompt(question=question.strip()),
                references=(label.strip().capitalize(),),
                category=subset,
                candidates=self.candidates("yes"),
            )
