import csv
import io
import math

from flowbench import Estimate, Table
from flowbench.report.export import as_csv, as_latex, as_markdown
from flowbench.report.terminal import show_pieces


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


def test_text_that_looks_like_a_number_or_an_argument_is_left_as_it_is():
    rows = [["007", "1e3"], ["[a] b|c", "two\nlines"], ["*", "1.50"]]
    table = Table(title="", columns=["name", "text"], rows=rows)
    lines = [" ".join(line.split()) for line in as_latex(table).splitlines()]
    assert lines[5:8] == [r"007 & 1e3 \\", r"{[}a] b\textbar{}c & two lines \\", r"{*} & 1.50 \\"]
    assert "| 007 | 1e3 |" in " ".join(as_markdown(table).split())


def test_an_undefined_value_is_no_number_in_any_export():
    table = Table(title="", columns=["", "f1"], rows=[["a", Estimate(math.nan)]])
    assert "undefined" in as_markdown(table) and "undefined" in as_latex(table)
    assert as_csv(table).splitlines()[1] == "a,NaN,,"


def test_a_wide_table_is_shown_in_parts_with_every_number_whole(capsys):
    cells = [Estimate(n + 0.5, n, n + 1) for n in range(10, 30)]
    show_pieces([Table(title="", columns=["run", *"abcdefghijklmnopqrst"], rows=[["x", *cells]])])
    out = capsys.readouterr().out
    assert all(f"{n}.5 [{n}.0, {n + 1}.0]" in out for n in range(10, 30))
