"""Adaptive information flow (AIF), reconstructed from its supplement. See docs/aif.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

import flowbench
from flowbench import Cut, Explanation, Finding, NotApplicable, Overview, Piece, Probe, Record, Run
from flowbench_plugins.probes.aif import views
from flowbench_plugins.probes.options import LayerRange, Several, check_below

RATIOS = tuple(tenths / 10 for tenths in range(1, 10))
SINKS = 0.1
"""The share of the patches that the control `spare_sinks` spares."""
TOP = 0.2
"""The share of the patches in which the paper counts an object's."""
Rule = Literal["shift", "gain", "normalised"]
Order = Literal["entropy", "low_entropy", "low_attention", "high_attention", "random"]
Control = Literal[Rule, Order, "pruning", "spare_sinks", "no_picture"]
Floats = NDArray[np.floating[Any]]


class Mask(NamedTuple):
    ratio: float
    order: str
    spare: float
    prune: bool

    def patches(self, ranked: Mapping[str, NDArray[np.intp]]) -> NDArray[np.intp]:
        """The indices of the masked patches, given each order's ranking of them."""
        first, sinks = ranked[self.order], ranked["high_attention"]
        spared = sinks[: count(self.spare, len(sinks))]
        return np.setdiff1d(first[: count(self.ratio, len(first))], spared)


class Aif(Probe):
    """Hide from the text the patches whose attention is most evenly spread over the layers."""

    name = "aif"
    keep = "all"
    changes_answer = True

    rule: Rule = "gain"
    """How the ratio is chosen."""
    ratio: float | None = Field(None, ge=0, le=1)
    """A fixed share of the patches, in place of a rule."""
    order: Order = "entropy"
    """Which patches go first. All but the default are controls, at the ratio that AIF chooses."""
    spare: float = Field(0.0, ge=0, le=1)
    """Never mask this share of the patches, those with the most attention. Not in the paper."""
    prune: bool = False
    """Take the masked patches out altogether, so that other patches do not see them either."""
    layers: LayerRange | None = None
    """Mask in these layers only, such as 10..29."""
    controls: Several[Literal[Control, "all"]] = Field(default_factory=list)
    """Also answer under these other rules and controls."""
    sweep: bool = False
    """Also answer under all nine ratios, and report the oracle."""
    maps: bool = False
    """Also map the attention after masking. It costs one more replay."""

    @property
    def label(self) -> str:
        how = f"rule: {self.rule}" if self.ratio is None else f"ratio: {self.ratio}"
        changed = self.model_dump(
            include={"order", "spare", "prune", "layers"}, exclude_defaults=True
        )
        return f"aif ({', '.join([how, *(f'{key}: {value}' for key, value in changed.items())])})"

    def check_model(self, model: flowbench.Model) -> None:
        check_below(model.depth, "layer", *self.layers or ())

    def run(self, trace: flowbench.Trace) -> Finding:
        if not len(trace.patches):
            raise NotApplicable("The sample has no picture.")
        with trace.model.clock("attention"):
            dynamics = token_dynamics(trace)
        with trace.model.clock("entropy"):
            mean, spread = dynamics.mean(axis=0), entropy(dynamics)
        with trace.model.clock("mask"):
            keys = {
                "entropy": -spread,
                "low_entropy": spread,
                "low_attention": mean,
                "high_attention": -mean,
                "random": trace.random().random(len(mean)),
            }
            ranked = {order: np.argsort(key, kind="stable") for order, key in keys.items()}
            staying = [mean[ranked["entropy"][count(r, len(mean)) :]] for r in (0, *RATIOS)]
            curve = np.array([entropy(weights) for weights in staying])
            by_rule = choose_ratios(curve, np.array([len(weights) for weights in staying]))
            ratio = by_rule[self.rule] if self.ratio is None else self.ratio

        @cache  # the same trace for the same mask, so that it is decoded once
        def masked(mask: Mask) -> flowbench.Trace:
            """Algorithm 1, line 17. Patches that no row sees are as good as gone."""
            layers = self.layers and range(self.layers[0], self.layers[1] + 1)
            readers = trace.group("all" if mask.prune else "after_image")
            return trace.cut(Cut(trace.patch_group(mask.patches(ranked)), readers, layers))

        mask = Mask(ratio, self.order, self.spare, self.prune)
        others = {
            **{rule: mask._replace(ratio=chosen) for rule, chosen in by_rule.items()},
            **{order: mask._replace(order=order) for order in ranked},
            "pruning": mask._replace(prune=True),
            "spare_sinks": mask._replace(spare=SINKS),
        }
        conditions = {f"ratio {r}": masked(mask._replace(ratio=r)) for r in RATIOS if self.sweep}
        for name in get_args(Control) if "all" in self.controls else self.controls:
            blind = name == "no_picture"
            conditions[name] = trace.blind() if blind else masked(others[name])

        arrays = {"patches": trace.patches.table(), "attention": mean, "entropy": spread}
        if self.maps:
            arrays["attention_after"] = token_dynamics(masked(mask)).mean(axis=0)
        values = {
            "ratio": ratio,
            "masked": mask.patches(ranked).tolist(),
            "patches": len(mean),
            "ratio_by_rule": by_rule,
            "entropy_by_ratio": curve.tolist(),
        }
        with suppress(NotApplicable):  # the sample has no box, or no patch shows it
            values["object"] = object_shares(trace.object_patches(), ranked)
        return Finding(values, arrays, answer=masked(mask), conditions=conditions)

    def explain(self) -> Explanation:
        which = "those whose attention is most evenly spread over the layers"
        if self.order != "entropy":
            which = views.ORDERS[self.order]
        return Explanation(
            "The model answered again with some patches of the picture hidden from the text"
            f"{' and from each other' * self.prune}: {which}.",
            paper="AIF (CVPR 2026), in our reconstruction",
            terms=views.TERMS,
        )

    def summarise(self, run: Run) -> Overview:
        return views.overview(run, RATIOS, self.rule if self.ratio is None else None)

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        return views.sample(run, record, RATIOS)


def token_dynamics(trace: flowbench.Trace) -> Floats:
    """[layers, patches]: the largest weight that any text row after the picture gives a patch."""
    weights = trace.attention(trace.group("after_image"), trace.group("patches"))
    return np.asarray(weights.max(axis=1), dtype=np.float64)


def object_shares(
    on_object: NDArray[np.bool_], ranked: Mapping[str, NDArray[np.intp]]
) -> dict[str, float]:
    """The object's share of all patches; and the share of its patches at the top of two orders."""
    n_top = count(TOP, len(on_object))
    return {"size": float(on_object.mean())} | {
        order: float(on_object[ranked[order][:n_top]].sum() / on_object.sum())
        for order in ("low_entropy", "high_attention")
    }


def entropy(weights: Floats) -> Floats:
    """The entropy of `weights / sum(weights)` along the first axis."""
    from scipy.special import entr

    return np.asarray(entr(weights / np.maximum(weights.sum(axis=0), 1e-300)).sum(axis=0))


def count(ratio: float, n_patches: int) -> int:
    """The floor of the product, which in floating point may fall just short of a whole number."""
    return int(ratio * n_patches + 1e-9)


def choose_ratios(curve: Floats, n_staying: NDArray[np.intp]) -> dict[str, float]:
    """Each rule's choice, from the entropy of the patches that stay at ratio 0 and at `RATIOS`."""
    normalised = curve / np.log(np.maximum(n_staying, 2))
    merits = {
        "shift": np.abs(curve[1:] - curve[0]),
        "gain": curve[1:] - curve[0],
        "normalised": np.abs(normalised[1:] - normalised[0]),
    }
    return {rule: RATIOS[merit.argmax()] for rule, merit in merits.items()}
