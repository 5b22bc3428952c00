"""Writes a run folder so that it can be read, and resumed, whenever the process ends."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from flowbench.errors import FlowbenchError, UsageError
from flowbench.results.files import (
    MANIFEST,
    PAGE,
    SAMPLES,
    SPREADSHEET,
    SUMMARY,
    inside,
    partial_name,
    replace_file,
)
from flowbench.results.records import Manifest, Record, Summary
from flowbench.results.run import read_manifest, read_summary
from flowbench.runner.results import Result

_LOCK = ".lock"
_SAMPLE_FILES = {"arrays": r"[0-9a-f]{24}\.safetensors", "media": r"[0-9a-f]{16}-\d+\.jpg"}
"""The names of the files that flowbench puts in these subfolders."""


def folder_name(text: str) -> str:
    return re.sub(r"[^\w+-]", "_", text)


def different_run(path: Path, change: str) -> UsageError:
    return UsageError(
        f"{path} holds a different run: {change}. Choose another --out, or replace that run with "
        "--fresh."
    )


@contextmanager
def open_folder(path: Path) -> Iterator["RunFolder"]:
    """Lock a new folder, an empty one or a run's, so that no other process writes to it."""
    refuse_foreign_folder(path)
    is_new, lock = not path.exists(), FileLock(inside(path, _LOCK), blocking=False)
    folder = RunFolder(path)
    try:
        with folder.explaining_write_errors():
            path.mkdir(parents=True, exist_ok=True)
            with suppress(Timeout):
                lock.acquire()
        if not lock.is_locked:
            raise FlowbenchError(f"Another run is writing to {path}.")
        yield folder
    finally:
        if lock.is_locked:
            lock.release()
            if is_new and not (path / MANIFEST).exists():
                with suppress(OSError):
                    (path / _LOCK).unlink(missing_ok=True)
                    path.rmdir()


class RunFolder:
    """A folder that this process has locked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written: set[str] = set()

    def has_summary(self) -> bool:
        """Whether there is a summary that can be read. It is written after the last sample."""
        with suppress(FlowbenchError):
            return read_summary(self.path) is not None
        return False

    def clear(self) -> None:
        """Remove an earlier run's samples with their files. Whatever else is here stays."""
        subfolders = {inside(self.path, name): pattern for name, pattern in _SAMPLE_FILES.items()}
        self._remove(SUMMARY, PAGE, SAMPLES, SPREADSHEET)
        for subfolder, pattern in subfolders.items():
            names = [file.name for file in subfolder.glob("*") if re.fullmatch(pattern, file.name)]
            self._remove(*(f"{subfolder.name}/{name}" for name in names))

    def begin(self, manifest: Manifest, records: Iterable[Record]) -> None:
        """Start from these records. Any summary and page are out of date from here on."""
        self._remove(SUMMARY, PAGE)
        self._replace(MANIFEST, [manifest.model_dump_json(indent=2).encode()])
        self.rewrite(records)

    def add(self, result: Result) -> None:
        """The line is written last, so a sample that has a line has all its files."""
        for name in result.files.keys() - self._written:  # questions share a picture's previews
            self._replace(name, [result.files[name]], sync=False)
            self._written.add(name)
        with self.explaining_write_errors(), (self.path / SAMPLES).open("ab") as file:
            file.write(_line(result.record))

    def rewrite(self, records: Iterable[Record]) -> None:
        self._replace(SAMPLES, map(_line, records))

    def finish(self, summary: Summary) -> None:
        """Save the summary, and drop any page that was made while the run was under way."""
        self._remove(PAGE)
        # A task's metrics may be NumPy's numbers.
        text = summary.model_dump_json(indent=2, warnings=False, fallback=lambda v: v.tolist())
        self._replace(SUMMARY, [text.encode()])

    @contextmanager
    def explaining_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FlowbenchError(
                f"Cannot write to {self.path}: {error.strerror}. The samples so far are kept; "
                "when it is mended, the same command goes on."
            ) from None

    def _replace(self, name: str, content: Iterable[bytes], *, sync: bool = True) -> None:
        with self.explaining_write_errors():
            replace_file(self.path, name, content, sync=sync)

    def _remove(self, *names: str) -> None:
        with self.explaining_write_errors():
            for name in names:
                (self.path / name).unlink(missing_ok=True)


def refuse_foreign_folder(path: Path) -> None:
    if (path / MANIFEST).exists():
        read_manifest(path)  # raises if another program wrote it
    elif path.exists():
        leftovers = {_LOCK, partial_name(MANIFEST)}
        if not path.is_dir() or {file.name for file in path.iterdir()} - leftovers:
            runs = sorted(file.parent for file in path.glob(f"*/{MANIFEST}"))
            hint = f", such as {runs[0]} to go on with that run alone" if runs else ""
            raise UsageError(f"{path} exists and is not a run folder. Choose another --out{hint}.")


def _line(record: Record) -> bytes:
    """The line is ASCII, so that no reader takes a character of a reply for its end."""
    fields = record.model_dump(mode="json", exclude_defaults=True)
    always = {"prediction": record.prediction, "score": record.score, "probe": record.probe}
    if record.baseline is not None:
        fields["baseline"] |= {"score": record.baseline.score}
    return json.dumps({"id": record.id} | always | fields).encode() + b"\n"
