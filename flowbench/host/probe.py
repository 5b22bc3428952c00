"""What a method supplies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray

from flowbench.inputs.options import Plugin
from flowbench.inputs.sample import Sample
from flowbench.model.adapter import Capability
from flowbench.results.pieces import Explanation, Piece
from flowbench.results.records import Keep, Record

if TYPE_CHECKING:
    from flowbench.model.model import Model
    from flowbench.model.replies import JointReply, Reply
    from flowbench.model.trace import Trace
    from flowbench.results.run import Run


@dataclass(frozen=True)
class Finding:
    """What a probe found on one sample.

    An answer is an edited trace, a `JointReply`, a `Reply` or a text. The runner decodes
    those of many samples together, and the task scores every reply.
    """

    values: Mapping[str, Any] = field(default_factory=dict)
    """JSON values, for the sample's line."""
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Bulky numbers, for `Run.arrays`."""
    answer: Trace | JointReply | Reply | str | None = None
    """Takes the place of the plain model's answer."""
    conditions: Mapping[str, Trace | JointReply | Reply | str] = field(default_factory=dict)
    """Further answers, each compared with the plain one."""


@dataclass(frozen=True)
class Overview:
    """What a probe found on a whole run."""

    values: Mapping[str, Any] = field(default_factory=dict)
    pieces: Sequence[Piece] = ()
    result: str = ""
    """The main result in a sentence; see `in_words`. Without it, the page tells the scores."""


class Probe(Plugin):
    """Edits a trace and reads from it. Only `run` is required."""

    keep: ClassVar[Keep] = "correct"
    """The default of `--keep`."""
    changes_answer: ClassVar[bool] = False
    needs: ClassVar[tuple[Capability, ...]] = ()
    """What the model must have. A family that lacks it is refused before it loads."""

    @property
    def label(self) -> str:
        """The name in tables, with any setting that their reader must know."""
        return self.name

    @property
    def draws_on_split(self) -> bool:
        """Whether its results may depend on samples beyond `--limit`, which `prepare` is given."""
        return type(self).prepare is not Probe.prepare

    def check(self, samples: Sequence[Sample]) -> None:
        """Refuse a task that the probe cannot run on, before the model loads."""

    def check_model(self, model: Model) -> None:
        """Refuse options that the loaded model cannot serve, such as a layer that it lacks."""

    def prepare(self, model: Model, samples: Sequence[Sample], seed: int) -> None:
        """Called once in each worker with the whole split, whatever `--limit` is."""

    def run(self, trace: Trace) -> Finding:
        """Probe one sample."""
        raise NotImplementedError

    def explain(self) -> Explanation:
        """What its report opens with, and the terms that it explains. By default, its docstring."""
        return Explanation(f"The probe {self.name} was run. {self.about()}".strip())

    def summarise(self, run: Run) -> Overview:
        """Sum up `run.probed`, which is not empty."""
        return Overview()

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        """Show one probed sample."""
        return ()
