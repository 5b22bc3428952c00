"""Whether the engine, on this model and adapter, gives what the definitions give."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from flowbench.engine.edits import Cut
from flowbench.inputs.sample import Sample
from flowbench.model.model import Model
from flowbench.model.trace import Trace
from flowbench.results.pieces import Table
from flowbench.testing.literal import Literal
from flowbench.testing.marker import misplaced_patches
from flowbench.testing.tiny import noise_picture, noise_video

FLOWS = (("image", "text"), ("image", "last"), ("text", "last"), ("last", "last"))
TOKENS = 3


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def check_model(model: Model, only: Sequence[str] = (), *, quiet: bool = True) -> list[Check]:
    """Run every check, or those whose names start with one of `only`."""
    chosen = [pair for pair in _Checks(model).all() if pair[0].startswith(tuple(only) or "")]
    results = []
    for name, check in track(chosen, "checks", console=Console(stderr=True), disable=quiet):
        try:
            results.append(Check(name, *check()))
        except Exception as error:
            results.append(Check(name, False, f"{type(error).__name__}: {error}"))
    return results


def results_table(results: Sequence[Check], title: str) -> Table:
    rows: list[list[Any]] = [[c.name, "pass" if c.passed else "FAIL", c.detail] for c in results]
    caption = f"{sum(check.passed for check in results)} of {len(results)} passed."
    return Table(title=title, caption=caption, columns=["check", "result", "found"], rows=rows)


Verdict = tuple[bool, str]


class _Checks:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.exact = model.dtype == "float32"
        self.tolerance = 1e-4 if self.exact else 0.5
        """In log-probability. Half precision rounds differently in a replay and a whole pass."""
        self.sample = Sample(
            "one", (noise_picture(400, 300),), "What is in the picture?", max_new_tokens=TOKENS
        )
        self.n_frames = 3 if model.prompter.takes_video else 2
        """As tiled pictures, three frames may not fit the model's context."""
        self._pairs: dict[str, tuple[Trace, Literal]] = {}

    def all(self) -> Iterator[tuple[str, Callable[[], Verdict]]]:
        for kind in self.samples:
            yield f"stock, {kind}", lambda kind=kind: self.stock(kind)  # type: ignore[misc]
            yield f"flows, {kind}", lambda kind=kind: self.flows(kind)  # type: ignore[misc]
        yield "stock, batch", self.batch
        yield "aif", self.masking
        yield "isolation", self.isolation
        shapes: dict[str, tuple[list[tuple[int, int]], int | None]] = {
            "wide": ([(1210, 410)], None),
            "tall": ([(370, 830)], None),
            "tiny": ([(61, 47)], None),
            "two pictures": ([(300, 200), (330, 480)], None),
            "video": ([(480, 270)], self.n_frames),
        }
        for shape, arguments in shapes.items():
            yield f"geometry, {shape}", lambda arguments=arguments: self.geometry(*arguments)  # type: ignore[misc]

    @cached_property
    def samples(self) -> dict[str, Sample]:
        return {
            "picture": self.sample,
            "two pictures": replace(
                self.sample, media=(noise_picture(200, 260, 1), noise_picture(330, 190, 2))
            ),
            "video": replace(self.sample, media=(noise_video(240, 160, self.n_frames),)),
        }

    def pair(self, kind: str) -> tuple[Trace, Literal]:
        if kind not in self._pairs:
            sample = self.samples[kind]
            self._pairs[kind] = self.model.trace([sample])[0], Literal(self.model, sample)
        return self._pairs[kind]

    def stock(self, kind: str) -> Verdict:
        return self._as_stock(*self.pair(kind))

    def batch(self) -> Verdict:
        """Questions of unequal length, two of which share a picture."""
        others = [
            replace(self.sample, prompt="Describe, as well as you can, all that you see here."),
            replace(self.samples["two pictures"], prompt="Which?"),
        ]
        traces = self.model.trace([self.sample, *others])
        self.model.replies(traces)
        literals = [self.pair("picture")[1], *(Literal(self.model, sample) for sample in others)]
        verdicts = [self._as_stock(*pair) for pair in zip(traces, literals, strict=True)]
        return min(verdicts, key=lambda verdict: verdict[0])

    def flows(self, kind: str) -> Verdict:
        trace, literal = self.pair(kind)
        tokens, half = trace.tokens_of("Two red cats")[:TOKENS], self.model.depth // 2
        windows = (range(half + 1), range(half, self.model.depth))
        edits = [[Cut(trace.group(a), trace.group(b), w)] for a, b in FLOWS for w in windows]
        edits = [[], *(edits if kind == "picture" else edits[:1] + edits[3::2])]
        ours = trace.logprobs_under(edits, tokens)
        theirs = np.array([literal.logprobs(tokens, edit) for edit in edits])
        return self._close(ours, theirs, effect=np.abs(theirs - theirs[0]).max())

    def masking(self) -> Verdict:
        """What AIF is made of: the text's attention to patches, and a reply with some hidden."""
        trace, literal = self.pair("picture")
        rows, patches = trace.group("after_image"), trace.patches.position
        layers = literal.attention()
        layers = [layers[layer] for layer in self.model.cross_layers or range(self.model.depth)]
        theirs = np.array([weights[rows.positions][:, patches] for weights in layers])
        error = np.abs(trace.attention(rows, trace.group("patches")) - theirs).max()
        cut = Cut(trace.patch_group(np.arange(len(patches)) % 3 > 0), rows)
        masked, tokens = trace.cut(cut), literal.greedy(TOKENS, [cut])
        scored = tokens or trace.tokens_of("No")
        close, detail = self._close(masked.logprobs(scored), literal.logprobs(scored, [cut]))
        same = masked.reply.tokens == tokens
        words = f"{detail}, attention {error:.1e}, {'same' if same else 'other'} tokens"
        return bool(close and (same or not self.exact) and error <= self.tolerance), words

    def isolation(self) -> Verdict:
        """Cut off from the text in all layers, a picture must have no effect."""
        first = self.pair("picture")[0]
        second = first.ask(media=(noise_picture(400, 300, seed=7),))
        cuts = [Cut(first.group("image"), first.group(name)) for name in ("text", "last")]
        effect = np.abs(_logprobs(first.next_logits()) - _logprobs(second.next_logits())).max()
        one, other = (_logprobs(trace.cut(*cuts).next_logits()) for trace in (first, second))
        return self._close(one, other, effect=effect)

    def geometry(self, sizes: list[tuple[int, int]], n_frames: int | None) -> Verdict:
        count = misplaced_patches(self.model, sizes, n_frames)
        return count == 0, f"{count} patches misplaced"

    def _as_stock(self, trace: Trace, literal: Literal) -> Verdict:
        ours, theirs = _logprobs(trace.next_logits()), _logprobs(literal.logits().numpy())
        close, detail = self._close(ours, theirs, whole_vocabulary=True)
        same = trace.reply.tokens == literal.generate(TOKENS)
        return close and (same or not self.exact), f"{detail}, {'same' if same else 'other'} tokens"

    def _close(
        self, ours: Any, theirs: Any, effect: float | None = None, whole_vocabulary: bool = False
    ) -> Verdict:
        """An edit with no `effect` would agree for nothing, and fails."""
        error = float(np.abs(ours - theirs).max())
        tolerance = self.tolerance * (5 if whole_vocabulary else 1)  # its far tail rounds more
        if effect is None:
            return error <= tolerance, f"error {error:.1e}"
        return bool(error <= tolerance and effect > 1e-2), f"error {error:.1e}, effect {effect:.2g}"


def _logprobs(logits: Any) -> Any:
    return logits - np.logaddexp.reduce(logits.astype(float))
