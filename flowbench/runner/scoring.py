"""Scores saved answers, with no model."""

from pathlib import Path

from flowbench.errors import FlowbenchError
from flowbench.fingerprint import fingerprint
from flowbench.records import Answer, Settings
from flowbench.registry import registry
from flowbench.run import Run
from flowbench.runner.folder import open_folder
from flowbench.runner.job import check_text, check_unique, make_task, read_split, some
from flowbench.runner.loop import publish
from flowbench.runner.manifest import default_folder, new_manifest, option_words
from flowbench.runner.results import new_record
from flowbench.runner.summary import summarise
from flowbench.sample import Sample
from flowbench.tables import Row, read_table


def score_answers(settings: Settings, predictions: Path, out: Path | None) -> Run:
    task = make_task(settings, registry(*settings.load))
    rows = _read(predictions)
    if settings.data is None and all("references" in row for row in rows):
        split = samples = [_sample(row) for row in rows]
    else:
        split = read_split(task, settings.data)
        known = {sample.id: sample for sample in split}
        if unknown := [
            row["id"] for row in rows if row["id"] not in known and "references" not in row
        ]:
            raise FlowbenchError(
                f"{task.name} has no sample {some(unknown)}. Its ids look like {split[0].id!r}."
            )
        samples = [known.get(row["id"]) or _sample(row) for row in rows]
    task.prepare(split)
    records = []
    for sample, row in zip(samples, rows, strict=True):
        reply = str(row.get("prediction", ""))
        check_text(sample, predictions, reply)
        records.append(new_record(sample).answered(Answer.scored(reply, task.score(sample, reply))))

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


def _read(file: Path) -> list[Row]:
    """An empty prediction is a reply like any other, but some row must have one."""
    rows = read_table(file, "prediction")
    if not any("prediction" in row for row in rows):
        raise FlowbenchError(f"{file} has no rows with an id and a prediction.")
    for number, row in enumerate(rows, start=1):
        if "id" not in row:
            raise FlowbenchError(f"{file}, row {number} has no id.")
        row["id"] = str(row["id"])
        for key in ("references", "choices"):
            if not isinstance(row.get(key, []), list):
                raise FlowbenchError(f"{file}, row {number}: {key} must be a JSON list.")
    check_unique((row["id"] for row in rows), file)
    return rows


def _sample(row: Row) -> Sample:
    references, choices = (tuple(map(str, row.get(key, ()))) for key in ("references", "choices"))
    return Sample(row["id"], (), str(row.get("question", "")), references, choices)
