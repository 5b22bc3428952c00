"""See how a vision-language model uses the picture, and change it at inference time.

Importing this package does not import torch: the names that need it load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flowbench import statistics
from flowbench.engine.decoding_settings import Decoding
from flowbench.engine.feed import CrossFeed, Feed
from flowbench.engine.groups import Group
from flowbench.engine.search import BeamSearch, Ending, Offers, Search
from flowbench.errors import FlowbenchError, NotApplicable, SampleError, UsageError
from flowbench.host.hookspecs import hookimpl
from flowbench.host.probe import Finding, Overview, Probe
from flowbench.host.task import Task
from flowbench.inputs.frame_order import FrameOrder, reordered
from flowbench.inputs.geometry import Layout, Patches, View, strip
from flowbench.inputs.hub import hub_files, hub_or_copy
from flowbench.inputs.media import Clip, Media
from flowbench.inputs.replies import without_reasoning
from flowbench.inputs.rows import Row
from flowbench.inputs.sample import Box, BoxUnits, Mark, Region, Sample, Score, Turn
from flowbench.inputs.tables import read_json, read_table, read_text
from flowbench.model.adapter import Adapter, Capability, Conversion, Encoding
from flowbench.model.edits import At, Cut, Drop, Edit, Reweigh, Write, parse_range
from flowbench.model.groups import GROUPS, parse_flow, token_group
from flowbench.model.values import Values
from flowbench.results.display import PatchMap, render_with
from flowbench.results.pieces import (
    Bars,
    ColouredText,
    Curves,
    Explanation,
    Grid,
    Overlay,
    Piece,
    Series,
    Shading,
    Table,
)
from flowbench.results.records import Answer, Record
from flowbench.results.run import Run, arrays_file
from flowbench.results.statistics import Estimate
from flowbench.results.words import in_words

if TYPE_CHECKING:
    from flowbench.api import ask, evaluate, load_model, load_run, score
    from flowbench.model.model import Model
    from flowbench.model.replies import JointReply, Reply
    from flowbench.model.trace import Trace

_ON_FIRST_USE = {
    "ask": "api",
    "evaluate": "api",
    "score": "api",
    "load_model": "api",
    "load_run": "api",
    "Model": "model.model",
    "JointReply": "model.replies",
    "Reply": "model.replies",
    "Trace": "model.trace",
}

__all__ = [
    "GROUPS",
    "Adapter",
    "Answer",
    "At",
    "Bars",
    "BeamSearch",
    "Box",
    "BoxUnits",
    "Capability",
    "Clip",
    "ColouredText",
    "Conversion",
    "CrossFeed",
    "Curves",
    "Cut",
    "Decoding",
    "Drop",
    "Edit",
    "Encoding",
    "Ending",
    "Estimate",
    "Explanation",
    "Feed",
    "Finding",
    "FlowbenchError",
    "FrameOrder",
    "Grid",
    "Group",
    "JointReply",
    "Layout",
    "Mark",
    "Media",
    "Model",
    "NotApplicable",
    "Offers",
    "Overlay",
    "Overview",
    "PatchMap",
    "Patches",
    "Piece",
    "Probe",
    "Record",
    "Region",
    "Reply",
    "Reweigh",
    "Row",
    "Run",
    "Sample",
    "SampleError",
    "Score",
    "Search",
    "Series",
    "Shading",
    "Table",
    "Task",
    "Trace",
    "Turn",
    "UsageError",
    "Values",
    "View",
    "Write",
    "arrays_file",
    "ask",
    "evaluate",
    "hookimpl",
    "hub_files",
    "hub_or_copy",
    "in_words",
    "load_model",
    "load_run",
    "parse_flow",
    "parse_range",
    "read_json",
    "read_table",
    "read_text",
    "reordered",
    "score",
    "statistics",
    "strip",
    "token_group",
    "without_reasoning",
]


def _render(shown: object) -> str | None:
    from flowbench.report.notebook import render

    return render(shown)


render_with(_render)


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'flowbench' has no attribute {name!r}")
    return getattr(import_module(f"flowbench.{_ON_FIRST_USE[name]}"), name)
