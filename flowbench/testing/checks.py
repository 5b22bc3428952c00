"""Whether the engine, on this model and adapter, gives what the definitions give."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from flowbench.engine.faults import is_fatal
from flowbench.engine.replay import replay
from flowbench.engine.stream import Stream
from flowbench.errors import UsageError
from flowbench.inputs.options import unknown
from flowbench.inputs.sample import Sample
from flowbench.model.edits import Cut, Edit
from flowbench.model.model import Model
from flowbench.model.trace import Trace
from flowbench.results.pieces import Table
from flowbench.testing.judging import EXACT, LEAST_EFFECT, Floats, Verdict, judge
from flowbench.testing.literal import Literal
from flowbench.testing.marker import misplaced_patches
from flowbench.testing.thin_vision import thin_vision
from flowbench.testing.tiny import noise_picture, noise_video

TOKENS = 3
"""The logits that are compared are those of a reply's third token."""


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def check_model(model: Model, only: Sequence[str] = (), *, quiet: bool = True) -> list[Check]:
    """Run every check, or those whose names start with one of `only`."""
    checks = _Checks(model.variant()).by_name()
    only = [only] if isinstance(only, str) else only
    for start in only:
        if not any(name.startswith(start) for name in checks):
            raise UsageError(unknown("check", start, checks))
    chosen = [name for name in checks if name.startswith(tuple(only) or "")]
    on_cpu, results = model.decoder.device.type == "cpu", []
    with thin_vision(model.module) if on_cpu else nullcontext():
        for name in track(chosen, "checks", console=Console(stderr=True), disable=quiet):
            try:
                results.append(Check(name, *checks[name]()))
            except Exception as error:
                results.append(Check(name, False, f"{type(error).__name__}: {error}"))
                if is_fatal(error):
                    break
    return results


def results_table(results: Sequence[Check], title: str) -> Table:
    rows: list[list[Any]] = [[c.name, "pass" if c.passed else "FAIL", c.detail] for c in results]
    caption = f"{sum(check.passed for check in results)} of {len(results)} passed."
    return Table(title=title, caption=caption, columns=["check", "result", "found"], rows=rows)


class _Checks:
    """The pictures are narrow, so that a family which cuts them into tiles makes few."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.n_frames = 3 if model.prompter.takes_video else 2
        """As tiled pictures, three frames may not fit the model's context."""
        media = {
            "picture": (noise_picture(400, 100),),
            "two pictures": (noise_picture(70, 280, 1), noise_picture(330, 80, 2)),
            "video": (noise_video(260, 64, self.n_frames, gap=10),),
            "another picture": (noise_picture(400, 100, 7),),
        }
        self.samples = {
            name: Sample(name, own, "What is in the picture?", max_new_tokens=TOKENS)
            for name, own in media.items()
        }
        self.tokens = model.tokens("Two red cats")[:TOKENS]
        self._traces: dict[str, Trace] = {}
        self._literals: dict[tuple[type[Literal], str], Literal] = {}
        self._plain: dict[Literal, Floats] = {}

    def by_name(self) -> dict[str, Callable[[], Verdict]]:
        checks: dict[str, Callable[[], Verdict]] = {}
        for kind in ("picture", "two pictures", "video"):
            checks[f"stock, {kind}"] = partial(self.stock, kind)
            checks[f"flows, {kind}"] = partial(self.flows, kind)
        return checks | {
            "stock, batch": self.batch,
            "aif": self.masking,
            "isolation": self.isolation,
            "geometry, wide": partial(self.geometry, [(1210, 410)]),
            "geometry, tall": partial(self.geometry, [(370, 830)]),
            "geometry, tiny": partial(self.geometry, [(61, 47)]),
            "geometry, two pictures": partial(self.geometry, [(300, 200), (330, 480)]),
            "geometry, video": partial(self.geometry, [(480, 270)], self.n_frames),
        }

    def stock(self, kind: str) -> Verdict:
        trace = self._trace(kind)
        verdict = self._judge(self._decoded([trace]), [(trace.sample, ())])
        if kind != "picture" or self.model.dtype != "float32":  # rounding may tip a near tie
            return verdict
        same = trace.reply.tokens == self._literal(Literal, trace.sample).generate(TOKENS)
        return verdict & Verdict(same, f"{'the same' if same else 'other'} tokens as generate")

    def batch(self) -> Verdict:
        """Questions of unequal length, two of which share a picture."""
        picture = self.samples["picture"]
        samples = [
            picture,
            replace(picture, id="longer", prompt="Describe, as well as you can, all that you see."),
            replace(self.samples["another picture"], id="shorter", prompt="Which?"),
        ]
        traces = [*self.model.variant().trace(samples), self._trace("two pictures")]
        return self._judge(self._decoded(traces), [(trace.sample, ()) for trace in traces])

    def flows(self, kind: str) -> Verdict:
        trace, depth = self._trace(kind), self.model.depth
        early, late = range(depth // 2 + 1), range(depth // 2, depth)
        windows = {"image->text": early}
        if kind == "picture":
            windows |= {"image->last": late, "text->last": late, "last->last": early}
        edits = [[], *([Cut(*trace.flow(flow), layers)] for flow, layers in windows.items())]
        cases = [(trace.sample, edit) for edit in edits]
        return self._judge(self._replayed(trace, edits), cases, edited=True)

    def masking(self) -> Verdict:
        """What AIF is made of: the text's attention to patches, and a reply with some hidden."""
        trace = self._trace("picture")
        rows, patches = trace.group("after_image"), trace.patches.position
        cut = Cut(trace.patch_group(np.arange(len(patches)) % 3 > 0), rows)
        cases: list[tuple[Sample, Edit]] = [(trace.sample, ()), (trace.sample, [cut])]
        verdict = self._judge(self._decoded([trace, trace.cut(cut)]), cases, edited=True)

        def stock_attention(kind: type[Literal]) -> Floats:
            by_layer = self._literal(kind, trace.sample).attention()
            layers = self.model.picture_layers
            return np.array([by_layer[n][np.ix_(rows.positions, patches)].ravel() for n in layers])

        ours = trace.attention(rows, trace.group("patches"))
        attention = judge(
            ours.reshape(len(ours), -1), stock_attention, self.model.dtype, exact=1e-4
        )
        return verdict & Verdict(attention.passed, f"attention: {attention.detail}")

    def isolation(self) -> Verdict:
        """Cut off from the text in all layers, a picture must have no effect."""
        traces = [self._trace(kind) for kind in ("picture", "another picture")]
        cuts = [Cut(*traces[0].flow(flow)) for flow in ("image->text", "image->last")]
        effect, leak = (
            float(np.abs(np.subtract(*(self._decoded([t.cut(*edit)]) for t in traces))).max())
            for edit in ([], cuts)
        )
        passed = leak <= EXACT and effect > LEAST_EFFECT
        return Verdict(passed, f"error {leak:.1e}; effect {effect:.2g}")

    def geometry(self, sizes: list[tuple[int, int]], n_frames: int | None = None) -> Verdict:
        is_thin = self.model.decoder.device.type == "cpu"
        with nullcontext() if is_thin else thin_vision(self.model.module):
            count = misplaced_patches(self.model, sizes, n_frames)
        return Verdict(count == 0, f"{count} patches misplaced")

    def _trace(self, kind: str) -> Trace:
        if kind not in self._traces:
            [self._traces[kind]] = self.model.trace([self.samples[kind]])
        return self._traces[kind]

    def _literal(self, kind: type[Literal], sample: Sample) -> Literal:
        if (kind, sample.id) not in self._literals:
            self._literals[kind, sample.id] = kind(self.model, sample)
        return self._literals[kind, sample.id]

    @torch.no_grad()
    def _decoded(self, traces: Sequence[Trace]) -> Floats:
        """[traces, vocabulary]: the last token's log-probabilities, by decoding."""
        stream = Stream(self.model.decoder, [trace.branch for trace in traces], TOKENS)
        for token in self.tokens[:-1]:
            stream.advance(torch.tensor([token] * len(traces)))
        return _logprobs(self.model.decoder.logits(stream.states))

    @torch.no_grad()
    def _replayed(self, trace: Trace, edits: Sequence[Edit]) -> Floats:
        """[edits, vocabulary]: the same, by one replay."""
        by_edit: dict[int, Tensor] = {}
        bound = [trace.binder.edit(edit) for edit in edits]
        for outcomes, states in replay(self.model.decoder, trace.prefill, self.tokens, bound):
            for indices, final in zip(outcomes, states[:, -1], strict=True):
                by_edit |= dict.fromkeys(indices, final)
        finals = torch.stack([by_edit[index] for index in range(len(edits))])
        return _logprobs(self.model.decoder.logits(finals))

    def _judge(
        self, ours: Floats, cases: Sequence[tuple[Sample, Edit]], *, edited: bool = False
    ) -> Verdict:
        def stock(kind: type[Literal]) -> Floats:
            return np.array([self._stock(self._literal(kind, s), edit) for s, edit in cases])

        return judge(ours, stock, self.model.dtype, edited=edited)

    def _stock(self, literal: Literal, edit: Edit) -> Floats:
        if edit:
            return _logprobs(literal.logits(self.tokens[:-1], edit))
        if literal not in self._plain:
            self._plain[literal] = _logprobs(literal.logits(self.tokens[:-1]))
        return self._plain[literal]


def _logprobs(logits: Tensor) -> Floats:
    return logits.cpu().double().log_softmax(dim=-1).numpy()
