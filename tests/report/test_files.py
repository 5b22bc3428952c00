"""Nothing of the user's is lost, and one fault costs one piece."""

import json
import math
import shutil

import pytest

from flowbench import Bars, Curves, Estimate, Overview, Probe, Series, Table
from flowbench.report.page import render_page
from flowbench.report.paths import without_folders
from flowbench.report.terminal import show_run
from made_runs import asked, made_run
from support import ROOT, with_views


@pytest.fixture
def run(tmp_path):
    return made_run(tmp_path / "run", [asked(n, n) for n in range(2)])


@pytest.mark.parametrize("name", ["report.html", "samples.csv", "figures/metrics.csv"])
def test_a_report_overwrites_only_what_it_wrote(cli, run, tmp_path, name):
    mine = tmp_path / "paper" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    status, _, err = cli("report", run.folder, "--out", "paper")
    assert status == 2 and name in err
    assert [file for file in (tmp_path / "paper").rglob("*") if file.is_file()] == [mine]

    mine.unlink()
    assert [cli("report", run.folder, "--out", "paper")[0] for _ in range(2)] == [0, 0]
    mine.write_text("edited")
    assert cli("report", run.folder, "--out", "paper")[0] == 2 and mine.read_text() == "edited"


def test_no_write_follows_a_link_out_of_a_run_folder(cli, run, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "metrics.csv").write_text("mine")
    (run.folder / "figures").symlink_to(outside)
    for name in ("report.html", "samples.csv", ".report.html.flowbench-partial"):
        (run.folder / name).symlink_to(outside / "metrics.csv")
    status, _, err = cli("report", run.folder)
    assert status == 0 and "leads out of its folder" in err
    assert [file.read_text() for file in outside.iterdir()] == ["mine"]
    assert "<html" in (run.folder / "report.html").read_text()


def test_a_missing_preview_costs_its_picture_alone(cli, tmp_path):
    folder = shutil.copytree(ROOT / "tests/runner/format_1", tmp_path / "old")
    next((folder / "media").iterdir()).unlink()
    status, _, err = cli("report", folder)
    assert status == 0 and "Left out the figure" in err and "has no file media/" in err
    assert "Previews missing from the run folder: 1" in (folder / "report.html").read_text()
    assert (folder / "figures/chosen-ratios.png").exists()


class Faulty(Probe):
    name = "faulty"

    def summarise(self, run):
        chart = {"x_label": "x", "y_label": "y", "headline": True}
        pieces = [
            Curves(title="Gap", x=[0, 1, 2], series=[Series("a", [1, math.nan, 2])], **chart),
            Curves(title="Short", x=[0, 1], series=[Series("a", [1])], **chart),
            Curves(title="Empty", x=[], series=[], **chart),
            Bars(title="Bar", labels=["a"], values=[Estimate(math.nan)], **chart),
            Table(title="Cells", columns=["", ""], rows=[["ratio", math.nan]], headline=True),
            "no piece",
        ]
        return Overview({"good": 1, "bad": math.nan}, pieces)


def test_a_fault_in_a_probes_summary_costs_that_piece_alone(cli, tmp_path, capsys):
    run = made_run(tmp_path / "run", [asked(0, 0, probe={})], probe=Faulty())
    summary = run.summary
    assert summary.probe == {"good": 1} and summary.metrics["accuracy"].value == 1
    assert [piece.title for piece in summary.pieces] == ["Gap", "Empty", "Bar", "Cells"]
    assert all(
        name in note for name, note in zip(("bad", "Short", "no piece"), summary.notes, strict=True)
    )
    show_run(run)
    out = " ".join(capsys.readouterr().out.split())
    assert "▁ █" in out and "ratio undefined" in out
    status, _, err = cli("report", run.folder)
    assert status == 0 and "Left out the figure figures/empty" in err
    assert (run.folder / "figures/gap.png").exists()


def test_the_page_holds_no_absolute_local_path(tmp_path):
    home = tmp_path / "my secret home"
    failed = asked(1, 1, error=f"There is no picture at {home}/1.png.")
    run = made_run(
        home / "run",
        [asked(0, 0, probe={"file": f"{home}/x.pt"}), failed],
        model=f"{home}/model",
        data=home / "q.jsonl",
        plugin_options={"vectors": f"{home}/v.pt"},
        command=f"flowbench eval --data '{home}/q.jsonl' -P 'vectors=\"{home}/v.pt\"'",
    )
    (run.folder / "summary.json").write_text("{")
    page = with_views(render_page([run]))
    assert "…/x.pt" in page and "secret" not in page and tmp_path.name not in page
    assert all(json.dumps(f"…/{name}")[1:-1] in page for name in ("q.jsonl", "1.png", "model"))


@pytest.mark.parametrize(
    ("text", "shortened"),
    [
        ("/a/b.png and /c d/e.png differ", "…/b.png and …/e.png differ"),
        (r"OSError('C:\\Users\\me\\x.png')", "OSError('…/x.png')"),
        ("org/model, 0 / 0, yes/no, /no_think, </a>, https://host/a/b", None),
    ],
)
def test_only_absolute_paths_are_shortened(text, shortened):
    assert without_folders(text) == (shortened or text)
