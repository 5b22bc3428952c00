"""Writes a run folder so that it can be read, and resumed, whenever the process ends."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from flowbench.errors import FlowbenchError, UsageError
from flowbench.results.records import Manifest, Record, Settings, Summary
from flowbench.results.run import read_manifest
from flowbench.runner.results import Result

FREE = {"device", "batch_size", "memory", "load"}
"""Settings that may change on a resume."""
_LOCK, _PARTIAL = ".lock", ".partial"


@contextmanager
def open_folder(path: Path) -> Iterator["RunFolder"]:
    """Take a new, empty or run folder for this process alone."""
    if path.exists() and not (path / "run.json").exists():
        if not path.is_dir() or {file.name for file in path.iterdir()} - {_LOCK, _PARTIAL}:
            raise UsageError(f"{path} exists and is not a run folder. Choose another --out.")
    elif path.exists():
        read_manifest(path)
    is_new, lock = not path.exists(), FileLock(path / _LOCK, blocking=False)
    folder = RunFolder(path)
    try:
        with folder.writing():
            path.mkdir(parents=True, exist_ok=True)
            with suppress(Timeout):
                lock.acquire()
        if not lock.is_locked:
            raise FlowbenchError(f"Another run is writing to {path}.")
        yield folder
    finally:
        if lock.is_locked:
            lock.release()
            if is_new and not (path / "run.json").exists():
                with suppress(OSError):
                    (path / _LOCK).unlink(missing_ok=True)
                    path.rmdir()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def earlier(self, wanted: Manifest) -> Manifest | None:
        """The manifest of the run that is here already, which must be the same run."""
        if not (self.path / "run.json").exists():
            return None
        found = read_manifest(self.path)
        binding = set(Settings.model_fields) - FREE
        old, new = (one.model_dump(mode="json", include=binding) for one in (found, wanted))
        changes = list(_differences(old, new))
        if not changes and found.data_fingerprint != wanted.data_fingerprint:
            changes.append("the data's questions, answers or media files have changed")
        self.refuse(changes)
        return found

    def refuse(self, changes: list[str]) -> None:
        if changes:
            raise UsageError(
                f"{self.path} holds a different run: {'; '.join(changes)}. Choose another --out."
            )

    def begin(self, manifest: Manifest, records: Iterable[Record]) -> None:
        """What is derived from the samples is out of date from here on."""
        self._replace("run.json", [manifest.model_dump_json(indent=2).encode()])
        with self.writing():
            for name in ("summary.json", "report.html"):
                (self.path / name).unlink(missing_ok=True)
        self.rewrite(records)

    def add(self, result: Result) -> None:
        """The line comes last: a sample that has one has all its files."""
        for name, content in result.files.items():
            if name.startswith("arrays/") or not (self.path / name).exists():
                self._replace(name, [content], sync=False)
        with self.writing(), (self.path / "samples.jsonl").open("ab") as file:
            file.write(_line(result.record))

    def rewrite(self, records: Iterable[Record]) -> None:
        self._replace("samples.jsonl", map(_line, records))

    def finish(self, summary: Summary) -> None:
        """A probe's pieces may hold NumPy's numbers."""
        text = summary.model_dump_json(indent=2, warnings=False, fallback=lambda v: v.tolist())
        self._replace("summary.json", [text.encode()])

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with suppress(OSError):
                (self.path / _PARTIAL).unlink()
            raise FlowbenchError(
                f"Cannot write to {self.path}: {error.strerror}. The samples so far are kept; "
                "when it is mended, the same command goes on."
            ) from None

    def _replace(self, name: str, content: Iterable[bytes], *, sync: bool = True) -> None:
        with self.writing():
            with (self.path / _PARTIAL).open("wb") as file:
                file.writelines(content)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.path / _PARTIAL).replace(self.path / name)


def _line(record: Record) -> bytes:
    """In ASCII, so that no reader takes a character of a reply for the end of the line."""
    fields = record.model_dump(mode="json", exclude_defaults=True)
    always = {"prediction": record.prediction, "score": record.score, "probe": record.probe}
    if record.baseline is not None:
        fields["baseline"] |= {"score": record.baseline.score}
    return json.dumps({"id": record.id} | always | fields).encode() + b"\n"


def _differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in old | new:
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            yield from _differences(old[key], new[key], f"{prefix}{key}.")
        elif (was := old.get(key)) != (now := new.get(key)):
            yield f"{prefix}{key} was {json.dumps(was)}, and is now {json.dumps(now)}"
