"""The page of an AIF run of 2,000 samples, each on a photo of its own, opened in Chromium."""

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
from flowbench_tasks.demo import PHOTOS


def tables(options):
    with TemporaryDirectory() as name, sync_playwright() as playwright:
        file = make_run(Path(name)).folder / "report.html"
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser, times = (
            playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags),
            [],
        )
        for _ in range(options.repeats):
            page, start = browser.new_page(), time.perf_counter()
            page.goto(f"{file.as_uri()}#sample/2")
            page.wait_for_selector("#detail .trace")
            times.append(time.perf_counter() - start)
        shown = page.evaluate("data.samples.filter((sample) => sample.media).length")
        row = [file.stat().st_size / 1e6, min(times), max(times), shown]
    yield Table(
        title="A page of 2,000 samples",
        columns=["MB", "quickest (s)", "slowest (s)", "with pictures"],
        rows=[row],
    )


def make_run(folder):
    chance, photos = random.Random(0), [Image.open(file) for file in sorted(PHOTOS.glob("*.jpg"))]
    with (folder / "questions.jsonl").open("w") as rows:
        for n in range(2000):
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
