"""A run folder, opened for reading."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from pydantic import ValidationError

from flowbench.errors import FlowbenchError
from flowbench.results.pieces import Curves
from flowbench.results.records import FORMAT_VERSION, Answer, Manifest, Record, Summary

if TYPE_CHECKING:
    import pandas


@dataclass(repr=False)
class Run:
    """A run's settings, samples and summary."""

    folder: Path
    manifest: Manifest
    samples: list[Record]
    load: tuple[Path, ...] = field(default=(), kw_only=True)
    """Local plugin files that the reader vouches for. Those that run.json names are never run."""

    @cached_property
    def summary(self) -> Summary:
        """As saved or, for a run that stopped before it wrote one, from the samples so far."""
        file = self.folder / "summary.json"
        if file.exists():
            return Summary.model_validate_json(file.read_bytes())
        from flowbench.host.summary import summarise_unfinished

        return summarise_unfinished(self)

    @property
    def probed(self) -> list[Record]:
        return [record for record in self.samples if record.probe is not None]

    def arrays(self, record: Record) -> dict[str, NDArray[Any]]:
        """The bulky numbers that the probe kept for one sample."""
        from safetensors.numpy import load_file

        file = self.folder / arrays_file(record.id)
        return load_file(file) if file.exists() else {}

    def file(self, name: str) -> Path:
        """A file that a record names. A folder from elsewhere cannot point outside itself."""
        file = self.folder / name
        if not file.is_file() or not file.resolve().is_relative_to(self.folder.resolve()):
            raise FlowbenchError(f"{self.folder} has no file {name}.")
        return file

    def rows(self) -> Iterator[list[Any]]:
        """A header, then a row a sample."""
        own = ["id", "category", "prompt", "prediction", "score", "correct", "unreadable", "kept"]
        yield [*own, "references", "baseline", "baseline_score", "change", "error"]
        for record in self.samples:
            plain = record.baseline or Answer()
            others = [plain.prediction, plain.score, record.change, record.error]
            yield [*(getattr(record, key) for key in own), " | ".join(record.references), *others]

    def to_frame(self) -> "pandas.DataFrame":
        """A row a sample, with the probe's values as `probe.NAME`."""
        import pandas

        header, *rows = self.rows()
        found = pandas.json_normalize([{"probe": record.found} for record in self.samples])
        return pandas.DataFrame(rows, columns=header).join(found)

    def curves(self) -> "pandas.DataFrame":
        """A row for each point of each of the summary's curves."""
        import pandas

        from flowbench.report.export import numbers

        rows = [
            [piece.figure or piece.title, piece.title, *row]
            for piece in self.summary.pieces
            if isinstance(piece, Curves) and (table := numbers(piece))
            for row in table.rows
        ]
        return pandas.DataFrame(
            rows, columns=["figure", "panel", "series", "x", "y", "low", "high"]
        )

    def _repr_html_(self) -> str:
        from flowbench.report.page import render_frame

        return render_frame(self)

    def __repr__(self) -> str:
        what = f"{self.manifest.plugin} on {self.manifest.task}"
        return f"<Run {what}: {len(self.samples)} samples in {self.folder}>"


def load_run(folder: Path | str, *, load: Iterable[Path | str] = ()) -> Run:
    """Open a run folder, finished or not. It needs no model."""
    folder = Path(folder)
    return Run(folder, read_manifest(folder), read_records(folder), load=tuple(map(Path, load)))


def arrays_file(sample_id: str) -> str:
    """An id may hold any character, so the file is named by its hash."""
    return f"arrays/{hashlib.sha256(sample_id.encode()).hexdigest()[:24]}.safetensors"


def read_manifest(folder: Path) -> Manifest:
    file = folder / "run.json"
    try:
        content = json.loads(file.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise FlowbenchError(
                f"{folder} has format version {content['format_version']}, and this flowbench "
                f"reads up to {FORMAT_VERSION}. Upgrade flowbench to open it."
            )
        return Manifest.model_validate(content)
    except (FileNotFoundError, NotADirectoryError):
        raise FlowbenchError(f"{folder} is not a run folder: it has no run.json.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise FlowbenchError(f"{file} is not a flowbench run's: {error!r}") from None


def read_records(folder: Path) -> list[Record]:
    """The latest line of each sample. A last line that a crash left half written is none."""
    file = folder / "samples.jsonl"
    records: dict[str, Record] = {}
    if not file.exists():
        return []
    with file.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                record = Record.model_validate_json(line)
            except ValidationError as error:
                if line.endswith(b"\n") and line.strip():
                    fault = error.errors()[0]["msg"]
                    raise FlowbenchError(f"{file}, line {number} is damaged: {fault}") from None
            else:
                records[record.id] = record
    return list(records.values())
