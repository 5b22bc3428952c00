"""Which samples a worker takes together."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from flowbench.inputs.sample import Sample
from flowbench.model.prompts import scene_key
from flowbench.runner.faults import Fault

PICTURES, QUESTIONS = 32, 128
"""Without `--batch-size`, a batch has up to so many pictures, and so many questions in all."""
CPU_QUESTIONS = 32
"""A CPU then takes so many at once. More would be no faster, and be saved less often."""


@dataclass(frozen=True)
class Order:
    """A batch. The model reads all of it, so that its numbers do not depend on what is wanted."""

    ids: Sequence[str]
    wanted: Sequence[set[str]]
    """For each job, the ids that it lacks. They may be taken out while the order waits or runs."""
    fault: Fault | None = None
    """If given, the samples are only answered, and this is recorded as the probe's failure."""

    @property
    def is_wanted(self) -> bool:
        return any(not ids.isdisjoint(self.ids) for ids in self.wanted)


def make_orders(
    samples: Sequence[Sample], size: int | None, wanted: Sequence[set[str]]
) -> list[Order]:
    """An order for each batch of which some job wants a sample."""
    batches = ([samples[index].id for index in batch] for batch in make_batches(samples, size))
    orders = (Order(ids, [of_job.intersection(ids) for of_job in wanted]) for ids in batches)
    return [order for order in orders if order.is_wanted]


def make_batches(samples: Sequence[Sample], size: int | None) -> list[list[int]]:
    """Batches of indices, each filled with whole pictures up to `size` samples.

    All questions on a picture are in one batch, wherever they stand in the task. If they are more
    than `size`, the worker runs them in parts. Batches depend on the settings alone, so that the
    numbers are the same with any workers and after any resume.
    """
    by_scene: dict[Hashable, list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        by_scene[scene_key(sample)].append(index)
    batches: list[list[int]] = []
    n_pictures = 0
    for indices in by_scene.values():
        fits = batches and len(batches[-1]) + len(indices) <= (size or QUESTIONS)
        if not fits or n_pictures == (size or PICTURES):
            batches.append([])
            n_pictures = 0
        batches[-1] += indices
        n_pictures += 1
    return batches
