"""Activation patching, and its estimate by attribution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

import flowbench
from flowbench import (
    At,
    Explanation,
    Finding,
    Group,
    NotApplicable,
    Overview,
    Piece,
    Probe,
    Record,
    Run,
    UsageError,
)
from flowbench_plugins.probes.causal import patching_views
from flowbench_plugins.probes.causal.counterfactuals import Fork, counterfactual_of, fork_of
from flowbench_plugins.probes.options import (
    GroupNames,
    Layers,
    check_below,
    is_empty,
    refuse_linear,
    window_around,
    with_rows,
)
from flowbench_plugins.probes.terms import group_terms

Floats = NDArray[np.float64]
DEFAULT_GROUPS = {"group": ["image", "question", "last"], "patch": ["patches"], "head": ["last"]}


class Column(NamedTuple):
    """What is patched at once, in each layer in turn."""

    rows: Group
    head: int | None = None


class Patching(Probe):
    """Put the sample's states into the run on a counterfactual, to see what restores the answer."""

    name = "patching"

    by: Literal["group", "patch", "head"] = "group"
    """What is patched at once, in one layer: a group's rows, one patch, or one head's output."""
    groups: GroupNames | None = None
    """Token groups. By default image, question and last; for heads, last."""
    site: Literal["residual", "attention", "mlp"] = "residual"
    """The output of the layer, of its attention or of its MLP."""
    layers: Layers | None = None
    """Such as 0,8..12. By default all, but only the first where each patch is patched exactly."""
    window: PositiveInt = 1
    """Patch so many layers together, around each layer. An odd number."""
    direction: Literal["restore", "corrupt"] = "restore"
    """With corrupt, the counterfactual's states go into the sample's run."""
    method: Literal["exact", "attribution"] = "exact"
    """Attribution estimates every site from one gradient, and patches the top ones for real."""
    top: NonNegativeInt | Literal["all"] = 10
    """How many sites that is: those with the largest estimates, of either sign."""
    min_gap: Annotated[float, Field(gt=0)] = 0.5
    """A pair whose logit differences are closer than this is not patched."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.window % 2 == 0:
            raise ValueError("a window has a middle layer, so its size is odd")
        if self.window > 1 and self.method == "attribution":
            raise ValueError("attribution estimates one layer at a time, so it takes no window")
        if self.by == "patch" and self.groups:
            raise ValueError("by=patch takes each patch in turn, and no groups")
        if self.by == "head" and self.site != "residual":
            raise ValueError("by=head patches the heads' outputs, and takes no other site")
        if self.method == "exact" and self.top != type(self).model_fields["top"].default:
            raise ValueError("top needs method=attribution; exact patches every site")
        return self

    @property
    def label(self) -> str:
        shown = {"by", "site", "window", "direction", "method"}
        changed = self.model_dump(include=shown, exclude_defaults=True)
        settings = ", ".join(f"{key}: {value}" for key, value in changed.items())
        return f"patching ({settings})" if changed else "patching"

    def check_model(self, model: flowbench.Model) -> None:
        check_below(model.depth, "layer", *self.layers or ())
        if self.by == "head":
            refuse_linear(model, "A head's output", self.layers or ())
        if self.by == "patch" and model.cross_layers:
            raise UsageError(
                "This model's patches are keys of its cross-attention layers, with no states to "
                "patch. Use by=group or by=head."
            )

    def run(self, trace: flowbench.Trace) -> Finding:
        groups = self._groups(trace)
        other, origin = counterfactual_of(trace)
        fork = fork_of(trace, other)
        own, others = (float(t.logit_differences([[]], *fork)[0]) for t in (trace, other))
        if abs(own - others) < self.min_gap:
            raise NotApplicable(
                f"The counterfactual changes the logit difference by less than {self.min_gap}."
            )
        receiver, source, start, end = other, trace, others, own
        if self.direction == "corrupt":
            receiver, source, start, end = trace, other, own, others

        layers, columns = self._layers(trace.model), self._columns(trace, groups)
        shares = {"restored": np.full((len(layers), len(columns)), np.nan)}
        chosen = np.arange(shares["restored"].size)
        if self.method == "attribution":
            estimates = self._estimates(receiver, source, layers, columns, fork)
            shares["estimated"] = estimates / (end - start)
            ranked = np.argsort(-np.abs(estimates), axis=None, kind="stable")
            chosen = ranked if self.top == "all" else ranked[: self.top]
        if len(chosen):
            places = zip(*np.divmod(chosen, len(columns)), strict=True)
            sites = [self._at(layers[row], columns[n]) for row, n in places]
            differences = receiver.patched(source, sites, *fork).astype(float)
            shares["restored"].flat[chosen] = (differences - start) / (end - start)

        values = {
            "counterfactual": origin,
            "answer": trace.model.spell(fork.tokens).strip(),
            "contrast": trace.model.spell([*fork.tokens[:-1], fork.contrast]).strip(),
            "logit_difference": {"sample": own, "counterfactual": others},
            "layers": layers,
        }
        return self._finding(trace, values, shares, list(groups))

    def explain(self) -> Explanation:
        how = {
            "restore": "the model read another picture, and was given its states on the real one",
            "corrupt": "the model read the real picture, and was given its states on another one",
        }
        estimated = ", as estimated from gradients" * (self.method == "attribution")
        return Explanation(
            f"To find what carries the answer, {how[self.direction]}, one place at a "
            f"time{estimated}.",
            paper="Meng et al. (NeurIPS 2022), and is known as activation patching",
            terms=group_terms(self.groups or DEFAULT_GROUPS[self.by]) | patching_views.TERMS,
        )

    def summarise(self, run: Run) -> Overview:
        return self._views(run).overview()

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        return self._views(run).of_sample(record)

    def _views(self, run: Run) -> patching_views.Views:
        return patching_views.Views(run, self.by, self.direction, self.method)

    @property
    def _site(self) -> Literal["residual", "attention", "mlp", "head"]:
        return "head" if self.by == "head" else self.site

    def _groups(self, trace: flowbench.Trace) -> dict[str, Group]:
        names = self.groups or with_rows(trace.model, DEFAULT_GROUPS[self.by])
        groups = {name: trace.group(name) for name in names}
        for name, group in groups.items():
            if is_empty(group):
                raise NotApplicable(f"The group {name} has no token in this sample.")
        return groups

    def _layers(self, model: flowbench.Model) -> list[int]:
        is_costly = self.by == "patch" and self.method == "exact"
        every = model.attention_layers if self.by == "head" else list(range(model.depth))
        return self.layers or ([0] if is_costly else every)

    def _columns(self, trace: flowbench.Trace, groups: Mapping[str, Group]) -> list[Column]:
        if self.by == "patch":
            return [Column(trace.patch_group([patch])) for patch in range(len(trace.patches))]
        heads = range(trace.model.heads) if self.by == "head" else [None]
        return [Column(group, head) for group in groups.values() for head in heads]

    def _at(self, layer: int, column: Column) -> At:
        return At(self._site, column.rows, window_around(layer, self.window), column.head)

    def _estimates(
        self,
        receiver: flowbench.Trace,
        source: flowbench.Trace,
        layers: Sequence[int],
        columns: Sequence[Column],
        fork: Fork,
    ) -> Floats:
        """[layers, columns]: of the change in the logit difference."""
        rows = reduce(or_, (column.rows for column in columns))
        found = receiver.attribution(source, At(self._site, rows, layers), *fork)
        by_head = found.numpy().reshape(*found.shape[:2], -1)
        sums = [
            by_head[:, column.rows.holds(found.positions, found.is_last), column.head or 0].sum(1)
            for column in columns
        ]
        return np.stack(sums, axis=1).astype(float)

    def _finding(
        self,
        trace: flowbench.Trace,
        values: dict[str, Any],
        shares: Mapping[str, Floats],
        names: Sequence[str],
    ) -> Finding:
        """`shares` are [layers, columns], with NaN at a site that was not patched."""
        if self.by == "patch":
            arrays: dict[str, NDArray[Any]] = {"patches": trace.patches.table()}
            arrays |= {key: table.astype(np.float32) for key, table in shares.items()}
            if trace.sample.regions:
                arrays["object"] = trace.patches.overlapping(trace.sample.regions)
            return Finding(values, arrays)
        for key, table in shares.items():
            with_gaps = table.astype(object)
            with_gaps[np.isnan(table)] = None
            parts = np.split(with_gaps, len(names), axis=1)
            values[key] = {
                name: (part if self.by == "head" else part[:, 0]).tolist()
                for name, part in zip(names, parts, strict=True)
            }
        return Finding(values)
