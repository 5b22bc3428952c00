"""Real processes, ended in every way, against a run that was left alone."""

import ipaddress
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

import flowbench
from support import FLOWBENCH, questions

PLUGIN = Path(__file__).with_name("slow_plugin.py")


class Runs:
    def __init__(self, folder, model):
        self.orders = folder / "orders"
        self.orders.mkdir()
        self.words = [
            *("eval", "--load", PLUGIN, "--plugin", "slow", "-P", f"orders={self.orders}"),
            *(
                "--task",
                "custom",
                "--data",
                questions(folder / "data", 8, 4),
                "-T",
                "max_new_tokens=3",
            ),
            *("--model", model),
        ]
        self.whole = self.finish(folder / "whole")

    def start(self, out, *more, **options):
        command = [*FLOWBENCH, *map(str, (*self.words, "--out", out, *more))]
        return subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options
        )

    def finish(self, out, *more):
        process = self.start(out, *more)
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
        return flowbench.load_run(out)

    def assert_whole(self, run):
        assert (run.folder / "samples.jsonl").read_bytes() == (
            self.whole.folder / "samples.jsonl"
        ).read_bytes()
        assert run.summary.metrics == self.whole.summary.metrics and run.summary.n == 32
        assert all(
            run.arrays(r)["hidden"].nonzero()[0].tolist() == r.probe["hidden"] for r in run.samples
        )


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_folder):
    return Runs(tmp_path_factory.mktemp("processes"), tiny_folder())


def lines(folder):
    file = folder / "samples.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def wait_for_progress(process, folder):
    before, deadline = lines(folder), time.monotonic() + 300
    while lines(folder) <= before:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


def test_a_run_that_is_ended_again_and_again_loses_and_doubles_nothing(runs, tmp_path):
    out, chance = tmp_path / "run", random.Random(0)
    for ending, status in (
        (signal.SIGKILL, -9),
        (signal.SIGINT, 130),
        (signal.SIGKILL, -9),
        (signal.SIGTERM, 143),
    ):
        process = runs.start(
            out, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
        )
        wait_for_progress(process, out)
        time.sleep(chance.uniform(0, 0.3))
        process.send_signal(ending)
        assert "Traceback" not in process.communicate()[1] and process.returncode == status
        assert not flowbench.load_run(out).summary.complete
    runs.assert_whole(runs.finish(out))


def test_a_full_disk_stops_the_run_and_loses_nothing(runs, tmp_path):
    """A limit on file size fails a write halfway, as a full disk does, and needs no privileges."""
    limit = 12_000
    process = runs.start(
        tmp_path / "run",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    errors = process.communicate()[1]
    assert process.returncode == 1 and "Cannot write to" in errors and "Traceback" not in errors
    assert (tmp_path / "run/samples.jsonl").stat().st_size == limit
    runs.assert_whole(runs.finish(tmp_path / "run"))


def test_two_workers_one_of_them_killed_give_the_same_run_on_a_private_cluster(runs, tmp_path):
    out = tmp_path / "run"
    for file in runs.orders.iterdir():
        file.unlink()
    (runs.orders / "once-3-0").touch()
    process = runs.start(out, "--workers", 2, "--batch-size", 4)  # a batch for each picture
    wait_for_progress(process, out)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    listening = [
        c.laddr.ip for p in family for c in connections(p) if c.status == psutil.CONN_LISTEN
    ]
    errors = process.communicate()[1]
    assert process.returncode == 0 and "A worker died" in errors, errors
    assert listening and all(
        ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening
    )
    runs.assert_whole(flowbench.load_run(out))

    seen = [file.name.split("-") for file in runs.orders.glob("saw-*")]
    assert len({pid for *_, pid in seen}) >= 2
    assert len({(picture, pid) for _, picture, _, pid in seen}) == 8


def test_a_sample_that_kills_every_worker_fails_alone_and_one_worker_can_resume(runs, tmp_path):
    out, order = tmp_path / "run", runs.orders / "always-7-3"
    order.touch()
    process = runs.start(out, "--workers", 2, "--plugin", "baseline", "--batch-size", 4)
    process.communicate()
    order.unlink()
    assert process.returncode == 1
    slow, beside = (flowbench.load_run(out / name) for name in ("slow", "baseline"))
    [failed] = [record for record in slow.samples if record.error]
    assert (failed.id, failed.prediction) == ("7-3", beside.samples[-1].prediction)
    assert [r.prediction for r in beside.probed] == [
        r.baseline.prediction for r in runs.whole.samples
    ]
    runs.assert_whole(runs.finish(out / "slow"))


def connections(process):
    try:
        return process.net_connections()
    except psutil.Error:
        return []
