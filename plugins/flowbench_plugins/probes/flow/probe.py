"""Flow tracing (FG-TRACER). See docs/flow.md."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

import flowbench
from flowbench import Cut, Explanation, Finding, NotApplicable, Overview, Piece, Probe, Record, Run
from flowbench_plugins.probes.flow.views import FlowViews, change
from flowbench_plugins.probes.options import Flows, Several, own_sources, window_around
from flowbench_plugins.probes.terms import flow_terms


class Flow(Probe):
    """Cut each flow of attention in a sliding window of layers; see the answer's probability."""

    name = "flow"

    flows: Flows = Field(["image->text", "image->last", "text->last", "last->last"])
    """Each is SOURCE->TARGET, between groups of tokens."""
    window: Several[PositiveInt] = Field([9], min_length=1)
    """k: layers l - k//2 to l + k//2 are cut. Of several, the first gives `delta`."""
    temperature: PositiveFloat = 1.0
    """Divides the logits. The paper's code uses 0.6 (Qwen, Llama) and 0.2 (LLaVA)."""
    target: Literal["reply", "reference"] = "reply"
    """Whose probability is followed."""
    marker: str = Field("FINAL ANSWER:", min_length=1)
    """The tokens after it get curves of their own."""

    def run(self, trace: flowbench.Trace) -> Finding:
        tokens, depth = self._tokens(trace), trace.model.depth
        flows = [trace.flow(flow) for flow in self.flows]
        edits = [
            [Cut(source, target, window_around(layer, k))]
            for k in self.window
            for source, target in flows
            for layer in range(depth)
        ]
        logprobs = trace.logprobs_under([[], *edits], tokens, self.temperature)
        clean, cut = logprobs[0], logprobs[1:].reshape(len(self.window), len(flows), depth, -1)

        pieces = trace.model.pieces(tokens)
        values = {
            "delta": dict(zip(self.flows, change(cut[0] - clean).tolist(), strict=True)),
            "tokens": list(tokens),
            "pieces": pieces,
            "logprobs": clean.tolist(),
            "final_answer_from": self._after_marker(pieces, trace.model.adapter.reasoning_marks[1]),
            **own_sources(trace, self.flows),
        }
        return Finding(values, {"clean": clean, "cut": cut})

    def explain(self) -> Explanation:
        return Explanation(
            "To find where the picture reaches the answer, one group of tokens was kept from "
            "attending to another in a few layers at a time, and the answer's probability "
            "measured.",
            paper="FG-TRACER (Saporita et al., WACV 2026)",
            terms=flow_terms(self.flows),
        )

    def summarise(self, run: Run) -> Overview:
        return FlowViews(run, self.flows, self.window).overview()

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        return FlowViews(run, self.flows, self.window).sample(record)

    def _tokens(self, trace: flowbench.Trace) -> Sequence[int]:
        tokens: Sequence[int] = trace.reply.tokens
        if self.target == "reference":
            references = trace.sample.references
            tokens = trace.tokens_of(references[0].strip()) if references else ()
        if not tokens:
            raise NotApplicable(f"The {self.target} is missing or empty.")
        return tokens

    def _after_marker(self, pieces: list[str], closing: str) -> int | None:
        """The token that begins what follows the last marker, or the reasoning."""
        marker = re.escape(self.marker).replace(":", r"\**:")
        pattern = rf"(?:{marker}|{re.escape(closing)})[\s*]*(?=[^\s*])"
        matches = list(re.finditer(pattern, "".join(pieces), re.IGNORECASE))
        ends = np.cumsum([len(piece) for piece in pieces])
        return int(np.searchsorted(ends, matches[-1].end(), side="right")) if matches else None
