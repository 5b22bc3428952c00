import json
import shutil

import pytest

import flowbench
from flowbench import FlowbenchError
from support import ROOT


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/runner/format_1", tmp_path / "run")


def test_a_star_in_an_old_summary_puts_every_metric_on_its_own_scale(folder):
    file = folder / "summary.json"
    assert flowbench.load_run(folder).summary.is_share("f1")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"raw_scale": ["*"]}))
    summary = flowbench.load_run(folder).summary
    assert summary.raw_scale == ["score", "accuracy", "precision", "recall", "f1", "yes_ratio"]


@pytest.mark.parametrize("content", [b"", b'{"n": 2', b'{"n": "two"}', b"\xff\x00"])
def test_a_damaged_summary_is_made_again_from_the_samples(folder, content):
    (folder / "summary.json").write_bytes(content)
    summary = flowbench.load_run(folder).summary
    assert summary.metrics["accuracy"].value == 0.5 and summary.pieces
    assert "summary.json is damaged" in summary.notes[-1]


@pytest.mark.parametrize("name", ["run.json", "samples.jsonl", "arrays", "media"])
def test_no_read_follows_a_link_out_of_the_folder(folder, tmp_path, name):
    (folder / name).symlink_to((folder / name).rename(tmp_path / name))
    with pytest.raises(FlowbenchError, match=f"{name}.* leads out of its folder"):
        run = flowbench.load_run(folder)
        run.arrays(run.samples[0])
        run.file(run.samples[0].media[0].files[0])


def test_a_linked_summary_is_not_read_but_a_link_to_the_whole_folder_is_fine(folder, tmp_path):
    (tmp_path / "latest").symlink_to(folder)
    assert flowbench.load_run(tmp_path / "latest").summary.notes == []
    (folder / "summary.json").symlink_to((folder / "summary.json").rename(tmp_path / "other"))
    assert "leads out of its folder" in flowbench.load_run(folder).summary.notes[-1]
