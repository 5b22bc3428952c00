"""Scores saved answers, with no model."""

from collections.abc import Generator
from pathlib import Path

from flowbench.host.code import code_fingerprint, options_of
from flowbench.host.registry import registry
from flowbench.host.summary import summarise
from flowbench.inputs.fingerprint import fingerprint
from flowbench.results.files import MANIFEST
from flowbench.results.records import Settings
from flowbench.results.run import Run, read_manifest
from flowbench.runner.folder import different_run, open_folder
from flowbench.runner.manifest import new_manifest, option_words
from flowbench.runner.resuming import changed_settings, named_folder
from flowbench.runner.saved_answers import read_answers


def score_answers(
    settings: Settings, predictions: Path, out: Path | None, *, fresh: bool = False
) -> Generator[Run, None, None]:
    """Gives the run while its folder is still locked, to add the report. Nothing is reused."""
    task = registry(*settings.load).task(settings.task, settings.task_options)
    answers = read_answers(task, predictions, settings.data)

    command = ["flowbench", "score", "--task", settings.task, "--predictions", str(predictions)]
    if settings.data:
        command += ["--data", str(settings.data)]
    command += option_words("-T", task)
    settings = settings.model_copy(update={"task_options": options_of(task)})
    manifest = new_manifest(
        settings,
        command,
        n_planned=answers.split_size,
        data_fingerprint=fingerprint([predictions]),
        code={"task": code_fingerprint(type(task))},
    )
    with open_folder(out or named_folder(settings, manifest.data_fingerprint)) as folder:
        if fresh:
            folder.clear()
        elif (folder.path / MANIFEST).exists():
            earlier = read_manifest(folder.path)
            if changes := changed_settings(earlier, settings):
                raise different_run(folder.path, changes)
            if earlier.data_fingerprint != manifest.data_fingerprint:
                raise different_run(folder.path, "the file of answers has changed")
        folder.begin(manifest, answers.records)
        run = Run(folder.path, manifest, answers.records, load=tuple(settings.load))
        folder.finish(summarise(run, task, None, {}))
        yield run
