"""Estimates with intervals clustered by picture, for the summaries of probes and tasks."""

from flowbench.results.statistics import (
    Estimate,
    estimate,
    jackknife,
    mean,
    means,
    p_value,
    ratios,
    share,
    share_of,
    verdict,
)

__all__ = [
    "Estimate",
    "estimate",
    "jackknife",
    "mean",
    "means",
    "p_value",
    "ratios",
    "share",
    "share_of",
    "verdict",
]
