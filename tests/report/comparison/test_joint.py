import pytest

from flowbench import Bars, Curves, Overview, Probe, Series
from flowbench.report.comparison.joint import joint_overview
from made_runs import asked, made_run


def right_on(folder, count, **settings):
    return made_run(folder, [asked(n, n, n < count) for n in range(8)], **settings)


def charts(runs):
    return [piece for piece in joint_overview(runs).pieces if isinstance(piece, Curves | Bars)]


def test_the_one_option_that_differs_is_the_axis_of_a_figure(cli, tmp_path):
    runs = [right_on(tmp_path / "plain", 1)] + [
        right_on(tmp_path / str(count), count, plugin="aif", plugin_options={"ratio": ratio})
        for ratio, count in ((0.5, 4), (0.1, 6), (0.9, 2))
    ]
    [curves] = charts(runs)
    assert (curves.x_label, curves.x, curves.y_label) == ("ratio", [0.1, 0.5, 0.9], "accuracy (%)")
    assert {line.name: line.y for line in curves.series} == {
        "aif": [75, 50, 25],
        "baseline": [12.5] * 3,
    }
    assert cli("report", *(run.folder for run in runs), "--out", "all")[0] == 0
    assert (tmp_path / "all/figures/custom-by-ratio.pdf").exists()


def test_words_give_bars_and_two_differing_options_give_no_figure(tmp_path):
    def run(name, count, **options):
        return right_on(tmp_path / name, count, plugin="aif", plugin_options=options)

    gain = run("a", 2, rule="gain", spare=0)
    [bars] = charts([gain, run("b", 4, rule="shift", spare=0)])
    assert (bars.labels, [bar.value for bar in bars.values]) == (["gain", "shift"], [25, 50])
    assert charts([gain, run("c", 4, rule="shift", spare=0.1)]) == []


class ByLayer(Probe):
    name = "by_layer"

    def summarise(self, run):
        layers = list(range(run.manifest.checkpoint.depth))
        line = Series("image->last", layers)
        return Overview(
            pieces=[Curves(title="Flow", x=layers, series=[line], x_label="Layer", y_label="y")]
        )


def test_checkpoints_are_overlaid_by_relative_depth(tmp_path):
    runs = [
        made_run(
            tmp_path / name,
            [asked(0, 0, probe={})],
            probe=ByLayer(),
            model=f"org/{name}",
            depth=depth,
        )
        for name, depth in (("small", 3), ("large", 5))
    ]
    overlay = charts(runs)[-1]
    assert (overlay.figure, overlay.title) == ("Flow, by relative depth", "image->last")
    assert {line.name: line.x for line in overlay.series} == {
        "small": [0, 0.5, 1],
        "large": pytest.approx([0, 0.25, 0.5, 0.75, 1]),
    }
