"""The pages of runs of 2,000 samples, each on a photo of its own, opened in Chromium."""

import json
import random
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import sync_playwright

import flowbench
from benchmarks import subjects
from flowbench import Table
from flowbench.report.files import write_report
from flowbench.runner.results import Result
from flowbench_plugins.probes import Flow
from flowbench_tasks.demo import PHOTOS

N_SAMPLES, N_TOKENS, DEPTH = 2000, 256, 32


def tables(options):
    rows = []
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with TemporaryDirectory() as name, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        aif = aif_run(Path(name))
        for title, run in {"aif": aif, f"flow, {N_TOKENS} tokens": as_long_flow(aif)}.items():
            start = time.perf_counter()
            file = write_report([run], Path(name, run.manifest.plugin))
            written, times = time.perf_counter() - start, []
            for _ in range(options.repeats):
                page, start = (
                    browser.new_page(viewport={"width": 1366, "height": 1000}),
                    time.perf_counter(),
                )
                page.goto(f"{file.as_uri()}#sample/2")
                page.wait_for_selector("#detail .trace")
                times.append(time.perf_counter() - start)
                shown = page.evaluate("data.samples.filter((sample) => sample.views).length")
                page.close()
            rows.append([title, file.stat().st_size / 1e6, written, min(times), max(times), shown])
    columns = ["", "MB", "written in (s)", "opens in (s)", "slowest (s)", "with views"]
    yield Table(title=f"Pages of {N_SAMPLES:,} samples", columns=columns, rows=rows)


def aif_run(folder):
    chance, photos = random.Random(0), [Image.open(file) for file in sorted(PHOTOS.glob("*.jpg"))]
    with (folder / "questions.jsonl").open("w") as rows:
        for n in range(N_SAMPLES):
            box = chance.randrange(40), chance.randrange(40), *photos[n % 4].size
            photos[n % 4].resize((640, 480), box=box).save(folder / f"{n}.jpg")
            print(
                json.dumps({"image": f"{n}.jpg", "question": "Is it?", "answer": "yes"}), file=rows
            )
    model = subjects.tiny_models().save("smolvlm", folder / "model")
    settings = {"model": model, "out": folder / "run", "task_options": {"max_new_tokens": 2}}
    return flowbench.evaluate(
        "aif", "custom", data=folder / "questions.jsonl", quiet=True, **settings
    )


def as_long_flow(run):
    """The same pictures, with long replies and random flows, which compress badly."""
    from made_runs import long_flow, made_run

    results = []
    for seed, record in enumerate(run.samples):
        previews = {name: run.file(name).read_bytes() for name in record.media[0].files}
        result = Result(record.model_copy(update={"baseline": None}), previews)
        results.append(long_flow(result, seed, N_TOKENS, DEPTH))
    return made_run(run.folder.with_name("long"), results, plugin="flow", probe=Flow(), depth=DEPTH)
