import csv
import io

import pytest
from scipy import stats

import flowbench
from flowbench import Estimate, Table
from flowbench.report.export import as_csv, as_latex, as_markdown
from flowbench.report.terminal import show_pieces
from support import write_lines

FIRST, SECOND = [1, 0, 0, 1, 0, 0, 1, 0], [1, 1, 1, 1, 0, 1, 0, 1]


def scored(folder, right, question="q"):
    rows = [
        {"id": n, "question": question, "prediction": "yes" if hit else "no", "references": ["yes"]}
        for n, hit in enumerate(right)
    ]
    return flowbench.score(
        "custom", write_lines(folder.with_suffix(".jsonl"), rows), out=folder
    ).folder


def test_compare_gives_the_paired_t_test(cli, tmp_path):
    status, out, err = cli(
        "compare", scored(tmp_path / "a", FIRST), scored(tmp_path / "b", SECOND), "--format", "csv"
    )
    row = list(csv.DictReader(io.StringIO(out)))[1]
    expected = stats.ttest_rel(SECOND, FIRST)
    assert status == 0 and "differ" not in err
    assert (row["run"], row["fixed"], row["broken"], float(row["accuracy (%)"])) == (
        "b",
        "4",
        "1",
        75,
    )
    assert float(row["p"]) == pytest.approx(expected.pvalue)
    assert float(row["difference low"]) == pytest.approx(100 * expected.confidence_interval().low)


@pytest.mark.parametrize("form", ["table", "markdown", "latex"])
def test_compare_says_when_samples_or_prompts_differ(cli, tmp_path, form):
    runs = scored(tmp_path / "a", FIRST), scored(tmp_path / "b", SECOND[:6], "other")
    out = " ".join(cli("compare", *runs, "--format", form)[1].split())
    assert (
        "differ in samples (8, 6)" in out and "prompts differ on 6 samples" in out and "33.3" in out
    )


def test_text_stays_text_in_every_export(capsys):
    cells = ["=cmd()", "-1+1", "007", "a|b<i>_[red]x[/red]\x1b[2J", "50% & \\input{x}"]
    table = Table(
        title="[b]t",
        columns=["text", "value"],
        rows=[[cell, Estimate(-5, -6, -4)] for cell in cells],
    )
    rows = list(csv.reader(io.StringIO(as_csv(table))))[1:]
    assert [row[:2] for row in rows[:3]] == [["'=cmd()", "-5"], ["'-1+1", "-5"], ["'007", "-5"]]
    assert r"a\|b\<i\>\_\[red\]" in as_markdown(table)
    assert r"50\% \& \textbackslash{}input\{x\}" in as_latex(table)
    show_pieces([table])
    out = capsys.readouterr().out
    assert "[b]t" in out and r"[red]x[/red]\x1b[2J" in out and "\x1b" not in out


def test_samples_come_as_a_data_frame_and_as_csv(tmp_path):
    run = flowbench.load_run(scored(tmp_path / "a", FIRST, "=1+1"))
    assert run.to_frame()["score"].tolist() == FIRST
    assert next(csv.DictReader((run.folder / "samples.csv").open()))["prompt"] == "'=1+1"
