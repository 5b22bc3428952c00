from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from flowbench import Estimate, Record, Sample, Score, Task, statistics, without_reasoning
from flowbench_tasks.metrics.cider import Cider
from flowbench_tasks.sources.coco import annotations
from flowbench_tasks.sources.hub import LMMS_LAB, hub_rows, is_hub_copy

CORRECT_ABOVE = 0.2
"""FG-TRACER's threshold on a caption's CIDEr."""


class Coco(Task):
    """COCO captions, from the 2014 or the 2017 files. CIDEr."""

    name = "coco"
    template_fields = ()
    metric_names = ("cider",)
    raw_scale = ("score", "cider", "official_cider")

    template: str = "Provide a detailed description for the given image in one sentence."
    """The prompt. The default is FG-TRACER's."""
    max_new_tokens: PositiveInt = 64
    """The longest reply, in tokens."""
    split: Literal["val", "train"] = "val"
    """The hub has val only."""
    year: Literal[2014, 2017] | None = None
    """By default 2014, or 2017 where the folder has no 2014 files."""

    _cider: Cider | None = None

    def samples(self, data: Path | None) -> Iterator[Sample]:
        if is_hub_copy(data):
            repository = f"{LMMS_LAB}/COCO-Caption{'2017' * (self.year == 2017)}"
            for row, picture in hub_rows(repository, self.split, data):
                key = str(int(Path(row["question_id"]).stem.rpartition("_")[2]))
                yield Sample(key, (picture,), self.template, tuple(row["answer"]))
            return
        _, pictures = annotations(
            data, "captions", self.split, self.year, needs_media=self.needs_media
        )
        for key, picture, captions in pictures:
            yield Sample(key, (picture,), self.template, tuple(row["caption"] for row in captions))

    def prepare(self, samples: Sequence[Sample]) -> None:
        self._cider = Cider(sample.references for sample in samples if sample.references)

    def score(self, sample: Sample, reply: str) -> Score:
        if not sample.references:
            return Score(None)
        if self._cider is None:
            raise RuntimeError("Call prepare() with the split first: CIDEr weighs words by it.")
        caption = without_reasoning(reply)
        value = self._cider(caption, sample.references)
        return Score(value, correct=value > CORRECT_ABOVE, unreadable=not caption)

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        """COCO's tools weigh words by the answered pictures alone, and we by the whole split."""
        scored = [record for record in records if record.score is not None]
        if not scored:
            return {}
        groups = [record.group for record in scored]
        metrics = {
            "cider": statistics.mean([record.score or 0.0 for record in scored], groups).within(0)
        }
        if self._cider is not None and self._cider.n_pictures != len(scored):
            cider = Cider(record.references for record in scored)
            values = [cider(without_reasoning(r.prediction or ""), r.references) for r in scored]
            metrics["official_cider"] = statistics.mean(values, groups).within(0)
        return metrics
