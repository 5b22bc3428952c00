"""Writes a run folder so that it can be read, and resumed, whenever the process ends."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from filelock import FileLock, Timeout

from flowbench.errors import FlowbenchError, UsageError
from flowbench.results.files import (
    MANIFEST,
    PAGE,
    SAMPLES,
    SUMMARY,
    inside,
    partial_name,
    replace_file,
)
from flowbench.results.records import Manifest, Record, Settings, Summary
from flowbench.results.run import read_manifest, read_summary
from flowbench.runner.results import Result

FIXED_SETTINGS = set(Settings.model_fields) - {"device", "batch_size", "memory", "load"}
"""The settings that make a run what it is. The others may change when it is resumed."""
_LOCK = ".lock"


@contextmanager
def open_folder(path: Path) -> Iterator["RunFolder"]:
    """Lock a new folder, an empty one or a run's, so that no other process writes to it."""
    _refuse_foreign_folder(path)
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

    def earlier_manifest(self, wanted: Manifest) -> Manifest | None:
        """The manifest of the run that is here already, which must be the same run."""
        if not (self.path / MANIFEST).exists():
            return None
        earlier = read_manifest(self.path)
        old, new = (m.model_dump(mode="json", include=FIXED_SETTINGS) for m in (earlier, wanted))
        if changes := list(_differences(old, new)):
            self.refuse("; ".join(changes))
        if earlier.data_fingerprint != wanted.data_fingerprint:
            self.refuse("the data's questions, answers or media files have changed")
        return earlier

    def refuse(self, change: str) -> NoReturn:
        raise UsageError(f"{self.path} holds a different run: {change}. Choose another --out.")

    def has_summary(self) -> bool:
        """Whether there is a summary that can be read. It is written after the last sample."""
        with suppress(FlowbenchError):
            return read_summary(self.path) is not None
        return False

    def begin(self, manifest: Manifest, records: Iterable[Record]) -> None:
        """Start from these records. Any summary and page are out of date from here on."""
        self._replace(MANIFEST, [manifest.model_dump_json(indent=2).encode()])
        self._remove(SUMMARY, PAGE)
        self.rewrite(records)

    def add(self, result: Result) -> None:
        """The line is written last, so a sample that has a line has all its files."""
        for name, content in result.files.items():
            # The questions on one picture share its previews.
            if name.startswith("arrays/") or not (self.path / name).exists():
                self._replace(name, [content], sync=False)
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


def _refuse_foreign_folder(path: Path) -> None:
    if (path / MANIFEST).exists():
        read_manifest(path)  # raises if another program wrote it
    elif path.exists():
        leftovers = {_LOCK, partial_name(MANIFEST)}
        if not path.is_dir() or {file.name for file in path.iterdir()} - leftovers:
            raise UsageError(f"{path} exists and is not a run folder. Choose another --out.")


def _line(record: Record) -> bytes:
    """The line is ASCII, so that no reader takes a character of a reply for its end."""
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
