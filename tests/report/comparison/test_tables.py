import csv
import io
import shutil

import pytest
from scipy import stats

from flowbench.report.comparison.results import compare_runs
from made_runs import asked, made_run, scored
from support import ROOT

FIRST, SECOND = [1, 0, 0, 1, 0, 0, 1, 0], [1, 1, 1, 1, 0, 1, 0, 1]
TRUTH = [1, 1, 1, 1, 1, 1, 0, 0]


@pytest.fixture
def rows_of(cli):
    def compare(*words):
        status, out, err = cli("compare", *words, "--format", "csv")
        assert status == 0, err
        return {row["run"]: row for row in csv.DictReader(io.StringIO(out))}, err

    return compare


def saying(folder, said, pictures=range(8), **settings):
    results = [
        asked(n, p, *pair) for n, (p, *pair) in enumerate(zip(pictures, said, TRUTH, strict=True))
    ]
    return made_run(folder, results, **settings).folder


def test_compare_gives_the_paired_t_test(rows_of, tmp_path):
    rows, err = rows_of(scored(tmp_path / "a", FIRST), scored(tmp_path / "b", SECOND))
    row, expected = rows["b"], stats.ttest_rel(SECOND, FIRST)
    assert "runs differ" not in err and "The difference is in accuracy" in err
    assert (row["fixed"], row["broken"], float(row["accuracy (%)"])) == ("4", "1", 75)
    assert float(row["p"]) == pytest.approx(expected.pvalue)
    assert float(row["difference low"]) == pytest.approx(100 * expected.confidence_interval().low)


@pytest.mark.parametrize("form", ["table", "markdown", "latex"])
def test_compare_says_when_samples_prompts_or_settings_differ(cli, tmp_path, form):
    plain = made_run(tmp_path / "a", [asked(n, n, hit) for n, hit in enumerate(FIRST)])
    other = made_run(
        tmp_path / "b",
        [asked(n, n, hit, prompt="Say: Is it?") for n, hit in enumerate(SECOND[:6])],
        task_options={"template": "Say: {question}"},
        seed=3,
    )
    out = " ".join(cli("compare", plain.folder, other.folder, "--format", form)[1].split())
    assert "differ in samples (8, 6)" in out and "prompts differ on 6 samples" in out
    assert "33.3" in out and "seed (0, 3)" in out


def test_the_difference_in_f1_is_f1s_own(rows_of, tmp_path):
    runs = saying(tmp_path / "a", FIRST, task="pope"), saying(tmp_path / "b", SECOND, task="pope")
    row = rows_of(*runs)[0]["b"]
    # 2 hits, 1 false alarm and 4 misses; then 5 hits, 1 false alarm and 1 miss.
    assert float(row["f1 difference"]) == pytest.approx(100 * (10 / 12 - 4 / 9))
    assert float(row["accuracy difference"]) == pytest.approx(100 * 3 / 8)
    assert "recall (%)" in row and "recall (%)" not in rows_of(*runs, "--metric", "f1")[0]["b"]


def test_an_unknown_metric_is_refused_with_the_choices(cli, tmp_path):
    runs = saying(tmp_path / "a", FIRST, task="pope"), saying(tmp_path / "b", SECOND, task="pope")
    status, _, err = cli("compare", *runs, "--metric", "recal")
    assert status == 2 and "Did you mean 'recall'?" in err


def test_several_tasks_are_columns_and_each_method_is_one_row(rows_of, tmp_path):
    rows, _ = rows_of(
        saying(tmp_path / "a", FIRST, task="pope"),
        saying(tmp_path / "b", SECOND, range(8, 16), plugin="vcd"),
        saying(tmp_path / "c", TRUTH, range(8, 16)),
        saying(tmp_path / "d", SECOND, task="pope", plugin="vcd"),
        *("--metric", "pope.recall"),
    )
    assert list(rows) == ["baseline", "vcd"]
    assert float(rows["vcd"]["pope recall difference"]) == pytest.approx(50)
    assert float(rows["vcd"]["custom accuracy difference"]) == pytest.approx(-25)


def test_methods_on_several_splits_of_one_task_get_a_column_for_each(rows_of, tmp_path):
    runs = [
        saying(
            tmp_path / plugin / split,
            said,
            plugin=plugin,
            task="pope",
            task_options={"split": split},
        )
        for plugin, said in (("baseline", FIRST), ("vcd", TRUTH))
        for split in ("random", "popular")
    ]
    rows, _ = rows_of(*runs, "--metric", "f1")
    assert list(rows) == ["baseline", "vcd"]
    assert float(rows["vcd"]["pope (split=popular) f1 (%)"]) == 100


def test_runs_with_equal_settings_are_named_by_their_folders_across_tasks(rows_of, tmp_path):
    runs = [
        saying(tmp_path / name / task, FIRST, pictures, task=task)
        for name in ("monday", "friday")
        for task, pictures in (("pope", range(8)), ("custom", range(8, 16)))
    ]
    assert list(rows_of(*runs)[0]) == ["monday", "friday"]
    assert list(rows_of(runs[0], runs[0])[0]) == ["monday (1)", "monday (2)"]


def test_without_its_task_the_mean_score_is_not_called_accuracy(rows_of, tmp_path):
    runs = (saying(tmp_path / n, said, task="absent") for n, said in (("a", FIRST), ("b", SECOND)))
    rows, err = rows_of(*runs)
    assert float(rows["b"]["score difference"]) == 37.5 and rows["b"]["score p"]
    assert "absent is not at hand" in err


def test_folders_of_format_1_compare(rows_of, tmp_path):
    rows, err = rows_of(*(shutil.copytree(ROOT / "tests/runner/format_1", n) for n in "ab"))
    assert (float(rows["b"]["accuracy (%)"]), float(rows["b"]["accuracy difference"])) == (50, 0)
    assert "n = 2" in err and "Too few pictures" in err


def test_an_lmms_task_says_that_only_its_mean_score_is_tested(tmp_path):
    results = [asked(n, n) for n in range(2)]
    runs = [made_run(tmp_path / name, results, task="lmms:pope", plugin=name) for name in "ab"]
    assert "only `score`, the samples' mean score, is tested" in compare_runs(runs)[0].notes[-1]


def test_runs_of_an_edited_probe_are_said_to_differ_in_its_code(tmp_path):
    runs = [made_run(tmp_path / code, [asked(0, 0)], code={"probe": code}) for code in "ab"]
    assert compare_runs(runs)[0].notes == ["The runs differ in the code of baseline (a, b)."]
