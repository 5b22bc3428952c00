"""Scores saved answers, with no model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowbench.host.registry import registry
from flowbench.host.summary import summarise
from flowbench.inputs.fingerprint import fingerprint
from flowbench.results.records import Settings
from flowbench.results.run import Run
from flowbench.runner.folder import open_folder
from flowbench.runner.manifest import default_folder, new_manifest, option_words
from flowbench.runner.saved_answers import read_answers


@contextmanager
def score_answers(settings: Settings, predictions: Path, out: Path | None) -> Iterator[Run]:
    """The block gets the run while its folder is still locked, to add the report."""
    task = registry(*settings.load).task(settings.task, settings.task_options)
    answers = read_answers(task, predictions, settings.data)

    command = ["flowbench", "score", "--task", settings.task, "--predictions", str(predictions)]
    if settings.data:
        command += ["--data", str(settings.data)]
    command += option_words("-T", task)
    settings = settings.model_copy(update={"task_options": task.model_dump(mode="json")})
    manifest = new_manifest(settings, command, answers.split_size, fingerprint([predictions]))
    with open_folder(out or default_folder(manifest)) as folder:
        folder.earlier_manifest(manifest)  # raises if the folder holds a different run
        folder.begin(manifest, answers.records)
        run = Run(folder.path, manifest, answers.records, load=tuple(settings.load))
        folder.finish(summarise(run, task, None, {}))
        yield run
