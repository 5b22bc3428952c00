"""Run folders written without a model, for the tests of what reads them."""

import numpy as np
from safetensors.numpy import save

import flowbench
from flowbench import Answer, Record, Run, Sample, Task
from flowbench.host.run_plugins import task_of
from flowbench.host.summary import summarise
from flowbench.results.records import Manifest, ModelFacts
from flowbench.runner.folder import open_folder
from flowbench.runner.results import Result, new_record, previews
from flowbench.testing import noise_picture
from support import write_lines


def scored(folder, right, question="q"):
    """The folder of `flowbench score` on replies that are right or wrong as listed."""
    rows = [
        {"id": n, "question": question, "prediction": "yes" if hit else "no", "references": ["yes"]}
        for n, hit in enumerate(right)
    ]
    file = write_lines(folder.with_suffix(".jsonl"), rows)
    return flowbench.score("custom", file, out=folder).folder


def yes_or_no(said, truth, **fields):
    """An answer, with `said` and `truth` as booleans."""
    word, right = "yes" if said else "no", bool(said == truth)
    return Answer(prediction=word, reading=word, score=float(right), correct=right, **fields)


def yes_no_records(said, truth, groups):
    return [
        Record(id=str(n), group=str(group), references=["yes" if label else "no"]).answered(
            yes_or_no(reply, label)
        )
        for n, (reply, label, group) in enumerate(zip(said, truth, groups, strict=True))
    ]


def asked(key, picture, said=True, truth=True, prompt="Is it?", **fields):
    """A worker's result for a yes-or-no question on the noise picture of this number."""
    sample = Sample(
        str(key), (noise_picture(256, 256, picture),), prompt, ("yes" if truth else "no",)
    )
    media, files = previews(sample, [sample.media[0].load()])
    record = new_record(sample, media=media, kept=True).answered(yes_or_no(said, truth))
    return Result(record.model_copy(update=fields), files)


def long_flow(result, seed, n_tokens, depth):
    """The result as that of `flow` on a long reply, with random words and flows."""
    random = np.random.default_rng(seed)
    pieces = [f" w{word}" for word in random.zipf(1.3, n_tokens) % 5000]
    clean = -random.random(n_tokens, dtype=np.float32)
    cut = clean - random.exponential(0.3, (1, 4, depth, n_tokens)).astype(np.float32)
    found = {"pieces": pieces, "final_answer_from": None}
    record = result.record.model_copy(update={"probe": found, "prediction": "".join(pieces)})
    arrays = {flowbench.arrays_file(record.id): save({"clean": clean, "cut": cut})}
    return Result(record, result.files | arrays)


def made_run(folder, results, *, probe=None, depth=4, load=(), **settings):
    """Write a finished run of these results, with no report, and open it."""
    settings = {"plugin": "baseline", "task": "custom", "model": "org/small"} | settings
    facts = ModelFacts(adapter="a", revision=settings["model"], dtype="float32", depth=depth)
    manifest = Manifest(**settings, n_planned=len(results), checkpoint=facts)
    run = Run(folder, manifest, [result.record for result in results], load=tuple(load))
    with open_folder(folder) as writer:
        writer.begin(manifest, [])
        for result in results:
            writer.add(result)
        writer.finish(summarise(run, task_of(run) or Task(), probe, {}))
    return flowbench.load_run(folder, load=load)
