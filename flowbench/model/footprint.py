"""How much of the memory budget prompts and traces hold."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from flowbench.engine.cache import Slab
from flowbench.engine.decoder import Decoder
from flowbench.model.scenes import Prompt, Scene
from flowbench.model.trace import Trace


def expected_bytes(decoder: Decoder, prompts: Sequence[Prompt]) -> int:
    """What these prompts will hold once they are read together, padded to the longest."""
    scenes = {prompt.scene for prompt in prompts}
    cross_share = sum(kind.cross for kind in decoder.kinds) / decoder.depth
    prefix_rows = max(s.length + int(cross_share * len(s.layout.patches)) for s in scenes)
    question_rows = max(len(prompt.ids) - prompt.scene.length for prompt in prompts)
    row = decoder.cache_bytes + decoder.hidden_size * decoder.dtype.itemsize
    return (
        sum(scene.nbytes for scene in scenes)
        + len(scenes) * (prefix_rows * row + decoder.state_bytes)
        + len(prompts) * question_rows * (row + decoder.query_bytes)
    )


class Footprint:
    """Adds up the frames, embeddings and keys of traces. What they share counts once."""

    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}
        self._counted: list[object] = []  # held, so that no id is given to another object

    @property
    def nbytes(self) -> int:
        return sum(self._sizes.values())

    def add(self, traces: Iterable[Trace]) -> None:
        for trace in traces:
            prefill = trace.prefill
            slabs = [span.slab for span in (*prefill.spans, prefill.cross) if span]
            queries = [queries.query for queries in prefill.queries.values()]
            parts: list[Scene | Slab | Tensor] = [trace.scene, *slabs, *prefill.feed.streams]
            for part in parts + queries:
                if id(part) not in self._sizes:
                    self._sizes[id(part)] = part.nbytes
                    self._counted.append(part)
