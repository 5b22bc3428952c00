"""Puts a report's files into a folder, without overwriting anything of the user's."""

import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import RootModel, ValidationError

from flowbench.errors import FlowbenchError, UsageError
from flowbench.results.files import MANIFEST, PAGE, inside, replace_file
from flowbench.results.run import Run

log = logging.getLogger("flowbench")
LEDGER = ".flowbench-report.json"
"""Lists what earlier reports wrote into a folder."""
_Ledger = RootModel[dict[str, list[str]]]
"""From a file's name to the hashes of the contents that flowbench may have left in it."""


def check_destination(runs: Sequence[Run], out: Path) -> None:
    if (out / MANIFEST).exists() and not _is_own_folder(runs, out):
        raise UsageError(f"{out} is a run folder, with a report of its own. Choose another --out.")


def save_files(files: Mapping[str, bytes], runs: Sequence[Run], out: Path) -> None:
    """Write the files by their names. The page comes last, so it marks a whole report."""
    try:
        if _is_own_folder(runs, out):
            _replace_old_figures(files, out)
        else:
            _claim(files, out)
        for name in sorted(files, key=lambda name: name == PAGE):
            try:
                replace_file(out, name, [files[name]])
            except FlowbenchError as error:  # its subfolder is a link that leads outside
                log.warning("Left out %s: %s", name, error)
    except OSError as error:
        raise FlowbenchError(f"Cannot write the report in {out}: {error.strerror}.") from None


def _is_own_folder(runs: Sequence[Run], out: Path) -> bool:
    return [run.folder.resolve() for run in runs] == [out.resolve()]


def _claim(files: Mapping[str, bytes], out: Path) -> None:
    """Enter the files in the ledger, or refuse if one would replace what a report did not write."""
    ledger = _read_ledger(out)
    present = {name: _hash_of_file(out / name) for name in files if os.path.lexists(out / name)}
    if foreign := [name for name, digest in present.items() if digest not in ledger.get(name, ())]:
        raise UsageError(
            f"The report would overwrite files in {out} that flowbench did not write, or that "
            f"were changed since: {', '.join(foreign)}. Move them, or choose another --out."
        )
    _enter(files, present, ledger, out)


def _replace_old_figures(files: Mapping[str, bytes], out: Path) -> None:
    """In a run's folder whose samples have changed, remove the figures of the earlier ones."""
    try:
        ledger, figures = _read_ledger(out), inside(out, "figures")
    except FlowbenchError:  # a damaged ledger or a link must not cost the run its report
        return
    if not (out / PAGE).exists():  # the runner removes it with any change
        for file in figures.glob("*"):
            if _hash_of_file(file) in ledger.pop(f"figures/{file.name}", ()):
                file.unlink()
    _enter(files, {}, ledger, out)


def _enter(
    files: Mapping[str, bytes],
    present: Mapping[str, str | None],
    ledger: dict[str, list[str]],
    out: Path,
) -> None:
    for name, content in files.items():
        # The old content stays listed, in case the process ends before the file is replaced.
        ledger[name] = [hashlib.sha256(content).hexdigest(), *filter(None, [present.get(name)])]
    replace_file(out, LEDGER, [_Ledger(ledger).model_dump_json(indent=2).encode()])


def _read_ledger(out: Path) -> dict[str, list[str]]:
    file = inside(out, LEDGER)
    try:
        return _Ledger.model_validate_json(file.read_bytes()).root if file.exists() else {}
    except ValidationError:
        raise UsageError(f"{file} is damaged. Remove it, or choose another --out.") from None


def _hash_of_file(file: Path) -> str | None:
    """None for a link or a folder, which no report writes."""
    if file.is_symlink() or not file.is_file():
        return None
    return hashlib.sha256(file.read_bytes()).hexdigest()
