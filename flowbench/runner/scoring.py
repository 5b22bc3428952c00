"""Scores saved answers, with no model."""

from pathlib import Path

from flowbench.host.registry import registry
from flowbench.host.summary import summarise
from flowbench.inputs.fingerprint import fingerprint
from flowbench.results.records import Settings
from flowbench.results.run import Run
from flowbench.runner.folder import open_folder
from flowbench.runner.loop import publish
from flowbench.runner.manifest import default_folder, new_manifest, option_words
from flowbench.runner.saved_answers import read_answers


def score_answers(settings: Settings, predictions: Path, out: Path | None) -> Run:
    task = registry(*settings.load).task(settings.task, settings.task_options)
    answers = read_answers(task, predictions, settings.data)
    records = answers.records

    command = ["flowbench", "score", "--task", settings.task, "--predictions", str(predictions)]
    command += [
        *(["--data", str(settings.data)] if settings.data else []),
        *option_words("-T", task),
    ]
    settings = settings.model_copy(update={"task_options": task.model_dump(mode="json")})
    manifest = new_manifest(settings, command, len(records), fingerprint([predictions]))
    with open_folder(out or default_folder(manifest)) as folder:
        folder.earlier(manifest)
        folder.begin(manifest, records)
        run = Run(folder.path, manifest, records, load=tuple(settings.load))
        with folder.writing():
            publish(run, folder, summarise(run, task, None, {}))
    return run
