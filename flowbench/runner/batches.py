"""Which samples a worker takes together."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from flowbench.inputs.sample import Sample
from flowbench.model.prompts import scene_key


def make_batches(samples: Sequence[Sample], size: int) -> list[list[int]]:
    """Batches of indices, each filled with whole pictures up to `size` samples.

    All questions on a picture are in one batch, wherever they stand in the task. If they are more
    than `size`, the worker runs them in parts. Batches depend on the settings alone, so that the
    numbers are the same with any workers and after any resume.
    """
    by_scene: dict[Hashable, list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        by_scene[scene_key(sample)].append(index)
    batches: list[list[int]] = []
    for indices in by_scene.values():
        if not batches or len(batches[-1]) + len(indices) > size:
            batches.append([])
        batches[-1] += indices
    return batches
