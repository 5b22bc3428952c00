"""Everything that a user waits for, on a small and a large input, each beside its limit."""

import json
import os
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from huggingface_hub import constants
from PIL import Image

import flowbench
from benchmarks import subjects
from benchmarks.limits import BARE_SCRIPT, counted_arithmetic, multiply_rate, seconds_of
from flowbench import Table
from flowbench.host.registry import registry
from flowbench.testing import check_model

ON_VIDEO = ("amplify", "frame_order")
SIZES = {"small": (1, 1), "large": (4, 3)}
"""So many pictures, and questions on each. A video of two frames stands for three pictures."""
FLOWBENCH = "-m", "flowbench"


def tables(options):
    if options.dtype or options.device:
        sys.exit("The limits of `waits` are counted in float32 on a CPU.")
    model = subjects.smolvlm(options, subjects.UNTILED)
    start_up = median(seconds_of(BARE_SCRIPT, subjects.SMOLVLM)[0] for _ in range(options.repeats))
    with TemporaryDirectory() as name:
        waits = Waits(Path(name), model, start_up)
        inputs = write_inputs(
            Path(name), subjects.pope(options, None, subjects.many_pictures(options))
        )
        waits.in_python("aif", inputs["small", False])  # imports what a run and its report need
        probes = options.probes.split(",") if options.probes else registry().probes.names
        rows = [[probe, *waits.of_probe(probe, inputs)] for probe in probes]
        interfaces = ("Python", "command", "lmms-eval")
        yield Table(
            title="Probes: seconds (times the limit)",
            caption=f"A bare start-up takes {start_up:.1f} s, and products reach "
            f"{multiply_rate(model) / 1e9:.0f} GFLOP/s. Python has the model loaded. One run each.",
            columns=["", *(f"{interface}, {size}" for interface in interfaces for size in SIZES)],
            rows=rows,
        )
        yield waits.without_a_probe()


class Waits:
    def __init__(self, folder, model, start_up):
        self.folder, self.model, self.start_up = folder, model, start_up
        self.count = 0

    def out(self):
        self.count += 1
        return self.folder / f"run-{self.count}"

    def of_probe(self, probe, inputs):
        files = [inputs[size, probe in ON_VIDEO] for size in SIZES]
        timed = [self.in_python(probe, file) for file in files]
        cells = [beside(*pair) for pair in timed]
        is_served = probe == "baseline" or registry().probes[probe].changes_answer
        for wait in (self.as_command, *[self.through_lmms] * is_served):
            for file, (_, limit) in zip(files, timed, strict=True):
                cells.append(beside(wait(probe, file), self.start_up + limit))
        return cells + [""] * (3 * len(SIZES) - len(cells))

    def in_python(self, probe, file):
        settings = {"model": self.model, "keep": "all", "out": self.out(), "quiet": True}
        settings["task_options"] = {"max_new_tokens": 16, "frames": 2}
        return self.timed(lambda: flowbench.evaluate(probe, "custom", data=file, **settings))

    def timed(self, call):
        """Its seconds, and those of its arithmetic."""
        with counted_arithmetic() as counts:
            start = time.perf_counter()
            call()
            seconds = time.perf_counter() - start
        return seconds, sum(counts) / multiply_rate(self.model)

    def as_command(self, probe, file):
        return seconds_of(
            *(*FLOWBENCH, "eval", "--plugin", probe, "--task", "custom", "--data", file),
            *("--model", subjects.SMOLVLM, "-M", "do_image_splitting=false", "--keep", "all"),
            *("-T", "max_new_tokens=16", "-T", "frames=2", "--out", self.out()),
        )[0]

    def through_lmms(self, probe, file):
        with patch.dict(os.environ, XDG_CACHE_HOME=str(self.out()), HF_HOME=constants.HF_HOME):
            tasks = "lmms-tasks", "--data", f"custom={file}", "-T", "custom.max_new_tokens=16"
            folder = seconds_of(*FLOWBENCH, *tasks, "-T", "custom.frames=2")[1].strip()
            settings = f"pretrained={subjects.SMOLVLM},plugin={probe},do_image_splitting=false"
            seconds, output = seconds_of(
                *("-m", "lmms_eval", "--model", "flowbench", "--model_args", settings),
                *("--tasks", "flowbench_custom", "--include_path", folder),
            )
        if "accuracy" not in output:  # it exits 0 when it fails
            sys.exit(output)
        return seconds

    def without_a_probe(self):
        """`score`, `report` and `compare` do next to no arithmetic, and load no model."""
        least = seconds_of("-c", "import numpy, pydantic, rich.console, scipy.special")[0]
        rows = [["score"], ["report"], ["compare"]]
        for count in (100, 10_000):
            files = [write_answers(self.folder / f"{count}-{n}.jsonl", count, n) for n in (3, 4)]
            runs = [self.out(), self.out()]
            start = time.perf_counter()
            flowbench.score("custom", files[1], out=runs[1])
            in_python = f"{time.perf_counter() - start:.2f}", "", ""
            commands = [
                ("score", "--task", "custom", "--predictions", files[0], "--out", runs[0]),
                ("report", runs[0]),
                ("compare", *runs),
            ]
            for row, own, command in zip(rows, in_python, commands, strict=True):
                row += [own, beside(seconds_of(*FLOWBENCH, *command)[0], least)]
        seconds, limit = self.timed(lambda: check_model(self.model))
        checked = "check", "--model", subjects.SMOLVLM, "-M", "do_image_splitting=false"
        whole = beside(seconds_of(*FLOWBENCH, *checked)[0], self.start_up + limit)
        return Table(
            title="Other commands: seconds (times the limit)",
            caption=f"Small is 100 answers and large 10,000. Their limit is the {least:.2f} s in "
            "which Python imports the libraries that they need.",
            columns=["", "Python, small", "command, small", "Python, large", "command, large"],
            rows=[*rows, ["check", beside(seconds, limit), whole, "", ""]],
        )


def beside(seconds, limit):
    return f"{seconds:.1f} ({seconds / limit:.1f}×)"


def write_inputs(folder, samples):
    """By size and by whether they are videos: files on POPE's last pictures, with a made-up box."""
    subjects.tiny_models()
    from support import write_lines, write_video

    by_picture = {}
    for sample in reversed(samples):
        by_picture.setdefault(sample.media[0], []).append(sample)
    inputs = {}
    for size, (n_pictures, n_questions) in SIZES.items():
        pictures, videos = [], []
        for n, (media, own) in enumerate(list(by_picture.items())[:n_pictures]):
            picture = media.load().frames[0].resize((640, 480))
            picture.save(folder / f"{n}.jpg")
            write_video(folder / f"{n}.mp4", [picture, picture.transpose(Image.FLIP_LEFT_RIGHT)])
            asked = [
                ("Describe the image.", "A photo."),
                *((s.prompt, s.references[0]) for s in own),
            ]
            for question, answer in asked[:n_questions]:
                row = {"question": question, "answer": answer, "name": "thing"}
                row["box"] = [200, 150, 420, 330]
                pictures.append(row | {"image": f"{n}.jpg"})
                videos += [row | {"video": f"{n}.mp4"}] * (n % 3 == 0)
        inputs[size, False] = write_lines(folder / f"{size}.jsonl", pictures)
        inputs[size, True] = write_lines(folder / f"{size}-videos.jsonl", videos)
    return inputs


def write_answers(file, count, every):
    """Six questions a picture, of which one in `every` is answered wrongly."""
    rows = (
        {"id": n, "image_id": n // 6, "question": f"Is there a thing {n}?", "references": ["yes"]}
        | {"prediction": "Yes, there is one." if n % every else "No, I see none."}
        for n in range(count)
    )
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file
