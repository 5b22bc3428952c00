"""Everything that needs a GPU, in one command: python -m benchmarks.gpu

It runs the engine's tests on CUDA. Then, on random weights of two 7B models' full shapes, it runs
the conformance checks, and times the probes and decoding beside stock transformers in float16.
"""

import argparse
import gc
import os
import subprocess
import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import causal, decoding, flow, rivals, subjects
from benchmarks.aif import plain_replies
from benchmarks.timing import Side, race
from flowbench import Media, Sample
from flowbench.report.terminal import show_pieces
from flowbench.testing import Literal, check_model, noise_picture, results_table
from flowbench_plugins.probes import Aif
from flowbench_plugins.probes.causal.counterfactuals import Fork
from flowbench_tasks import Pairs

ROOT = Path(__file__).resolve().parents[1]
REPLY = 2
"""POPE's replies are a word and the closing token. Random weights would never stop."""


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a rehearsal: tiny models, on the CPU")
    parser.add_argument("--dtype", default="mixed", help="flowbench's; default: %(default)s")
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument("--nnsight", action="store_true", help="time its flow and patching too")
    options = parser.parse_args()
    if not options.tiny and not torch.cuda.is_available():
        parser.error("torch sees no GPU. --tiny rehearses the command without one.")

    start, device = time.perf_counter(), "cpu" if options.tiny else "cuda"
    passed = options.skip_tests or run_tests(device)
    for shape in subjects.WIDTHS:
        parts = subjects.tiny(shape) if options.tiny else subjects.whole(shape)
        name = f"a tiny {shape}" if options.tiny else shape
        model, stock = (
            subjects.random_model(name, *parts, device, dtype)
            for dtype in (options.dtype, "float16")
        )
        checks = check_model(model, ["stock, batch", "flows, picture", "aif", "isolation"])
        show_pieces([results_table(checks, f"Checks, {name} in {model.dtype}")])
        passed &= all(check.passed for check in checks)
        for table in timings(name, model, stock, options.tiny, options.nnsight):
            show_pieces([table])
        del model, stock
        gc.collect()
    where = "the CPU" if options.tiny else torch.cuda.get_device_name()
    print(f"{time.perf_counter() - start:.0f} s on {where}, with torch {torch.__version__}.")
    return 0 if passed else 1


def run_tests(device):
    """test_devices.py is about pretend GPUs. On a CPU, one quick file shows that the call works."""
    chosen = ["tests/engine/test_kernels.py"]
    if device != "cpu":
        chosen = ["tests/engine", "--ignore=tests/engine/test_devices.py"]
        chosen += ["tests/probes/test_rivals.py"]
        chosen += ["-n", str(min(12, os.cpu_count() or 1))] if find_spec("xdist") else []
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *chosen]
    environment = os.environ | {"FLOWBENCH_TEST_DEVICE": device}
    return subprocess.run(command, cwd=ROOT, env=environment).returncode == 0


def timings(name, model, stock, tiny, peers):
    repeats = 1 if tiny else 3
    [trace] = model.variant().trace([replace(subjects.CAT, prompt="Describe.")])
    # As in a run, which looks for changed weights only at its start.
    yield flow.sweep(name, trace, 16, 9, repeats if tiny else 5, peers=peers, stock=stock)
    pair = replace(next(Pairs().samples(None)), prompt="What color is it?")
    own, other = trace.model.trace([pair, replace(pair, media=pair.counterfactual)])
    if peers:
        yield causal.sweep(name, own, other, Fork([5], 9), repeats, stock=stock)
    yield causal.heads(name, own, repeats, stock)
    del trace, own, other
    for pictures, each in ((2, 3), (3, 1)) if tiny else ((28, 18), (96, 1)):
        yield aif(name, model, stock, pictures, each, repeats)
    for batch in (1, 32):
        yield decoding.compare(name, model, batch, 4 if tiny else 100, repeats, peer=stock)
    yield from of_rivals(name, model, stock, tiny, repeats)


def of_rivals(name, model, stock, tiny, repeats):
    length, batch = (3, 2) if tiny else (64, 8)
    for size in (1, batch):
        yield rivals.beams(name, model, size, length, repeats, stock)
    yield rivals.opera_table(name, model, batch, length // 2, repeats, stock)
    yield rivals.pai(name, model, 4 * batch, length, repeats, stock)
    yield rivals.fastv(name, model, repeats)


def aif(name, model, stock, n_pictures, each, repeats):
    """Through the runner's worker, from JPEG files of COCO's size. A character is a token here."""
    with TemporaryDirectory() as folder:
        files = [Path(folder, f"{n}.jpg") for n in range(n_pictures)]
        for seed, file in enumerate(files):
            noise_picture(640, 480, seed).load().frames[0].save(file)
        samples = [
            Sample(f"{file.stem}-{n}", (Media.picture(file),), f"Is a {n} in it?", ("yes",))
            for file in files
            for n in range(each)
        ]
        samples = [replace(sample, max_new_tokens=REPLY) for sample in samples]
        step = max(1, len(samples) // 8)

        def generate():
            return [stock.spell(Literal(stock, s).generate(REPLY)).strip() for s in samples[::step]]

        sides = [
            Side("flowbench, AIF and baseline", lambda: plain_replies(model, Aif(), samples)),
            Side("stock generate, no AIF", generate, len(samples) / len(samples[::step])),
        ]
        table = race(
            f"AIF, {name}: {each} questions a picture, {len(samples)} in all",
            sides,
            repeats,
            lambda ours, theirs: decoding.agree(model.dtype, ours[::step], theirs),
        )
    rate = len(samples) / table.rows[0][1]
    return replace(table, caption=f"{rate:.0f} questions a second. {table.caption}")


if __name__ == "__main__":
    sys.exit(main())
