"""The papers and the words that several probes' reports explain."""

from collections.abc import Iterable

from flowbench import GROUPS, parse_flow

CIRCUITPROBE = "CircuitProbe (Zhang et al., 2025)"


def group_terms(groups: Iterable[str]) -> dict[str, str]:
    return {name: GROUPS[name] for name in groups}


def flow_terms(flows: Iterable[str]) -> dict[str, str]:
    """The groups at both ends of each flow."""
    return group_terms(name for flow in flows for name in parse_flow(flow))
