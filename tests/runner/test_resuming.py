"""Samples are reused where they would come out the same, and nowhere else."""

import json
import shutil

import pytest

import flowbench
from flowbench import UsageError
from flowbench.runner import pool
from support import ROOT

pytestmark = pytest.mark.usefixtures("no_report")
PROBE = """
from flowbench import Finding, Probe, hookimpl
class Mine(Probe):
    name = "mine"
    keep = "all"
    def run(self, trace):
        return Finding({"value": 1})
@hookimpl
def flowbench_probes(): return [Mine]
"""


def test_an_edited_probe_never_shows_its_old_results_in_one_process(evaluate, tmp_path):
    file = tmp_path / "mine.py"

    def values(**settings):
        run = evaluate("mine", load=[file], limit=2, **settings)
        return [record.probe["value"] for record in run.samples], run.n_reused

    file.write_text(PROBE)
    assert [values(), values(), values(out=None)] == [([1, 1], 0), ([1, 1], 2), ([1, 1], 0)]
    file.write_text(PROBE.replace(": 1", ": 2"))
    with pytest.raises(UsageError, match=r"the code of the probe has changed.*--fresh"):
        values()
    assert values(fresh=True) == values(out=None) == ([2, 2], 0)
    file.write_text(PROBE)
    assert values(out=None) == ([1, 1], 2)


@pytest.mark.parametrize("role", ["task", "adapter"])
def test_a_changed_task_or_adapter_is_named(evaluate, role):
    file = evaluate("baseline", limit=1).folder / "run.json"
    manifest = json.loads(file.read_text())
    manifest["code"][role] += "0"
    file.write_text(json.dumps(manifest))
    with pytest.raises(UsageError, match=f"the code of the {role} has changed"):
        evaluate("baseline", limit=1)


def test_a_finished_run_that_did_not_note_its_code_is_not_passed_off_as_new(evaluate):
    file = evaluate("baseline", limit=1).folder / "run.json"
    manifest = json.loads(file.read_text())
    old_keys = json.loads((ROOT / "tests/runner/format_1/run.json").read_text())
    file.write_text(json.dumps({key: manifest[key] for key in old_keys}))
    with pytest.raises(UsageError, match="an older flowbench wrote it"):
        evaluate("baseline", limit=1)


def test_a_finished_run_in_another_dtype_is_refused_without_loading_the_model(
    evaluate, tiny, tiny_folder, monkeypatch
):
    evaluate("baseline", limit=1)
    with pytest.raises(UsageError, match="dtype was float32, and is now mixed"):
        evaluate("baseline", limit=1, model=tiny(dtype="mixed"))
    monkeypatch.setattr(pool.LocalPool, "start", None)
    assert evaluate("baseline", limit=1, model=tiny_folder("smolvlm"), device="cpu").n_reused == 1
    with pytest.raises(UsageError, match="dtype was float32, and is now mixed"):
        evaluate("baseline", limit=1, model=tiny_folder("smolvlm"), device="cuda")


@pytest.mark.parametrize("out", ["run", None])
@pytest.mark.parametrize("fault", ["missing", "damaged"])
def test_a_run_goes_on_once_a_picture_is_supplied(evaluate, out, fault):
    whole, picture = evaluate("baseline", out="whole", limit=3), evaluate.data.with_name("0.png")
    content = picture.read_bytes()
    picture.unlink() if fault == "missing" else picture.write_text("not a picture")
    first = evaluate("baseline", out=out, limit=3)
    picture.write_bytes(content)
    second = evaluate("baseline", out=out, limit=3)
    assert (first.summary.n_failed, second.n_reused, second.folder) == (1, 2, first.folder)
    assert second.samples == whole.samples and second.summary.n_failed == 0


@pytest.mark.parametrize("out", ["run", None])
@pytest.mark.parametrize("setting", ["limit", "until_kept"])
def test_a_run_goes_on_to_a_higher_goal(evaluate, out, setting):
    runs = [evaluate("baseline", out=out, **{setting: goal}) for goal in (2, 7, None)]
    assert [(run.n_reused, run.summary.n) for run in runs] == [(0, 2), (2, 7), (7, 12)]
    last = flowbench.load_run(runs[0].folder)
    assert last.samples == evaluate("baseline", out="whole").samples
    assert getattr(last.manifest, setting) is None and "7" not in last.manifest.command.split()


def test_a_loaded_model_keeps_its_revision_when_its_folder_is_saved_over(
    evaluate, tiny_folder, tmp_path
):
    folder = shutil.copytree(tiny_folder("smolvlm"), tmp_path / "model")
    model, config = flowbench.load_model(folder), folder / "config.json"
    config.write_text(config.read_text() + "\n")
    evaluate("baseline", model=model, limit=1)
    with pytest.raises(UsageError, match="weights or files have changed"):
        evaluate("baseline", model=folder, limit=1)


def test_a_smaller_run_with_no_out_gets_a_folder_of_its_own(evaluate):
    large, small = (evaluate("baseline", out=None, limit=limit) for limit in (3, 2))
    assert small.summary.n == 2 and flowbench.load_run(large.folder).summary.n == 3
    assert evaluate("baseline", out=None, limit=4).folder == large.folder


def test_a_picture_beyond_the_limit_counts_only_if_the_probe_read_it(evaluate, tmp_path):
    def ablate():
        return evaluate("ablation", limit=1, keep="all", plugin_options={"reference": 3})

    drawn = {file for file, _ in ablate().manifest.drawn_media}
    beyond = {evaluate.data.with_name(f"{n}.png") for n in range(1, 6)}
    assert len(drawn) == 3
    min(beyond - drawn).write_text("changed")
    assert ablate().n_reused == 1
    min(beyond & drawn).write_text("changed")
    with pytest.raises(UsageError, match=r"png has changed, and the probe draws on it"):
        ablate()


def test_fresh_replaces_a_run_of_ours_and_nothing_else(evaluate, tmp_path):
    folder = shutil.copytree(ROOT / "tests/runner/format_1", tmp_path / "run")
    theirs = [folder / "notes.txt", folder / "media/mine.jpg"]
    for file in theirs:
        file.write_text("mine")
    before = (folder / "samples.jsonl").read_bytes()
    with pytest.raises(UsageError, match="no layer 99"):
        evaluate(fresh=True, plugin_options={"layers": [0, 99]})
    assert (folder / "samples.jsonl").read_bytes() == before

    run = evaluate("baseline", fresh=True, limit=1)
    previews = [folder / name for name in run.samples[0].media[0].files]
    assert {*folder.glob("*/*"), *folder.glob("*.txt")} == {*theirs, *previews}
    with pytest.raises(UsageError, match="not a run folder"):
        evaluate(fresh=True, out=evaluate.data.parent)
