"""Which samples a worker takes together."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from flowbench.inputs.sample import Sample
from flowbench.model.prompts import scene_key

FEW = 4
"""A picture with fewer questions shares its batch with other pictures."""


def make_batches(samples: Sequence[Sample], size: int) -> list[list[int]]:
    """Indices. All questions on a picture are in one batch, wherever they stand in the task.

    A batch may be longer than `size` for that; the worker runs it in parts. Batches depend on the
    settings alone, so that the numbers are the same with any workers and after any resume.
    """
    by_scene: dict[Hashable, list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        by_scene[scene_key(sample)].append(index)
    batches: list[list[int]] = []
    room = 0
    for indices in by_scene.values():
        if len(indices) >= FEW or room == 0:
            batches.append([])
            room = 1 if len(indices) >= FEW else max(1, size // FEW)
        batches[-1] += indices
        room -= 1
    return batches
