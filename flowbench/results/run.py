"""A run folder, opened for reading."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from pydantic import ValidationError

from flowbench.errors import FlowbenchError
from flowbench.inputs.options import Plugin
from flowbench.results.files import MANIFEST, SAMPLES, SUMMARY, inside
from flowbench.results.files import arrays_file as arrays_file
from flowbench.results.numbers import numbers
from flowbench.results.pieces import Curves
from flowbench.results.records import FORMAT_VERSION, Answer, Manifest, Record, Summary

if TYPE_CHECKING:
    import pandas


@dataclass(repr=False)
class Run:
    """A run's settings, samples and summary. `flowbench.load_run` opens one."""

    folder: Path
    manifest: Manifest
    samples: list[Record]
    _: KW_ONLY
    load: tuple[Path, ...] = ()
    """Local plugin files that the reader vouches for. Those that run.json names are never run."""
    plugins: tuple[Plugin, ...] = ()
    """The probe and the task themselves, in the process that made the run."""
    n_reused: int = 0
    """How many samples the command that gave this run took from an earlier one."""
    summariser: Callable[["Run"], Summary] | None = None
    """Sums up the samples, if the folder has no summary that can be read."""
    renderer: Callable[["Run"], str] | None = None
    """Gives the HTML that a notebook shows."""

    @cached_property
    def summary(self) -> Summary:
        """The saved summary or, if it is missing or damaged, one made from the samples."""
        notes = []
        try:
            if saved := read_summary(self.folder):
                return saved
        except FlowbenchError as error:
            notes.append(f"{error} This summary was made again from the samples.")
        if self.summariser is None:
            raise FlowbenchError(f"{self.folder} has no summary yet.")
        summary = self.summariser(self)
        summary.notes.extend(notes)
        return summary

    @property
    def answered(self) -> list[Record]:
        """The samples in the metrics. Only a probe that changes answers loses one by failing."""
        changes_answer = any(record.baseline for record in self.samples)
        return [
            record
            for record in self.samples
            if not record.error or (record.has_plain_answer and not changes_answer)
        ]

    @property
    def probed(self) -> list[Record]:
        return [record for record in self.samples if record.probe is not None]

    def arrays(self, record: Record, *names: str) -> dict[str, NDArray[Any]]:
        """The bulky numbers that the probe kept for one sample: all, or those with these names."""
        from safetensors import safe_open

        file = inside(self.folder, arrays_file(record.id))
        if not file.exists():
            return {}
        with safe_open(file, "numpy") as saved:
            return {name: saved.get_tensor(name) for name in names or saved.keys()}

    def file(self, name: str) -> Path:
        """A file that a record names. A folder from elsewhere cannot point outside itself."""
        file = inside(self.folder, name)
        if not file.is_file():
            raise FlowbenchError(f"{self.folder} has no file {name}.")
        return file

    def rows(self) -> Iterator[list[Any]]:
        """A header, then a row a sample."""
        yield list(_row(Record(id="")))
        for record in self.samples:
            yield list(_row(record).values())

    def to_frame(self) -> "pandas.DataFrame":
        """A row a sample, with the probe's values as `probe.NAME`."""
        import pandas

        header, *rows = self.rows()
        probe_values = pandas.json_normalize([{"probe": record.found} for record in self.samples])
        return pandas.DataFrame(rows, columns=header).join(probe_values)

    def curves(self) -> "pandas.DataFrame":
        """A row for each point of each of the summary's curves."""
        import pandas

        rows = [
            [piece.figure or piece.title, piece.title, *row]
            for piece in self.summary.pieces
            if isinstance(piece, Curves) and (table := numbers(piece))
            for row in table.rows
        ]
        return pandas.DataFrame(
            rows, columns=["figure", "panel", "series", "x", "y", "low", "high"]
        )

    def _repr_html_(self) -> str | None:
        return self.renderer(self) if self.renderer else None

    def __repr__(self) -> str:
        what = f"{self.manifest.plugin} on {self.manifest.task}"
        return f"<Run {what}: {len(self.samples)} samples in {self.folder}>"


def read_manifest(folder: Path) -> Manifest:
    file = inside(folder, MANIFEST)
    try:
        content = json.loads(file.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise FlowbenchError(
                f"{folder} has format version {content['format_version']}, and this flowbench "
                f"reads up to {FORMAT_VERSION}. Upgrade flowbench to open it."
            )
        return Manifest.model_validate(content)
    except (FileNotFoundError, NotADirectoryError):
        raise FlowbenchError(f"{folder} is not a run folder: it has no {MANIFEST}.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise FlowbenchError(f"{file} is not a flowbench run's: {error!r}") from None


def read_records(folder: Path) -> list[Record]:
    """The latest line of each sample. A last line that a crash left half written is ignored."""
    file = inside(folder, SAMPLES)
    records: dict[str, Record] = {}
    if not file.exists():
        return []
    with file.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                record = Record.model_validate_json(line.removeprefix(BOM_UTF8))
            except ValidationError as error:
                if line.endswith(b"\n") and line.strip():
                    fault = error.errors()[0]["msg"]
                    raise FlowbenchError(f"{file}, line {number} is damaged: {fault}") from None
            else:
                records[record.id] = record
    return list(records.values())


def read_summary(folder: Path) -> Summary | None:
    """None for a run that stopped before it wrote its summary."""
    file = inside(folder, SUMMARY)
    try:
        return Summary.model_validate(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        raise FlowbenchError(f"{file} is damaged.") from None


def _row(record: Record) -> dict[str, Any]:
    plain = record.baseline or Answer()
    return {
        "id": record.id,
        "category": record.category,
        "prompt": record.prompt,
        "prediction": record.prediction,
        "score": record.score,
        "correct": record.correct,
        "unreadable": record.unreadable,
        "kept": record.kept,
        "references": " | ".join(record.references),
        "baseline": plain.prediction,
        "baseline_score": plain.score,
        "change": record.change,
        "error": record.error,
        "cut_off": record.cut_off,
        "baseline_cut_off": plain.cut_off if record.baseline else None,
    }
