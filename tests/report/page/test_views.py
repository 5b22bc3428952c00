"""What each probe's page shows."""

import io
import re

import numpy as np
import pytest
from PIL import Image, ImageStat
from playwright.sync_api import expect

import flowbench
from flowbench import Mark, Turn
from flowbench.host.registry import registry
from flowbench.report.page import render_page
from flowbench.testing import noise_picture
from support import ROOT, questions, write_lines, write_video

NASTY = '</script><img src=x onerror="window.hacked=1"><b>[red]bold[/red]</b>'
PAPERS = {"flow": "FG-TRACER", "aif": "AIF", "lens": "CircuitProbe", "opera": "Huang et al."}
CHARTS_ARE_DRAWN = """(view) => [...document.querySelectorAll(`${view} .chart`)]
    .every((chart) => chart.layout?.width === chart.clientWidth)"""
CLIPPED_LABELS = """(view) => [...document.querySelectorAll(`${view} .chart .infolayer text`)]
    .filter((text) => {
        const [own, chart] = [text, text.closest(".chart")].map((e) => e.getBoundingClientRect());
        const beyond = [chart.left - own.left, own.right - chart.right, chart.top - own.top];
        return Math.max(...beyond, own.bottom - chart.bottom) > 2;
    }).map((text) => text.textContent)"""


def assert_drawn(page, view):
    for chart in page.locator(f"{view} .chart").all():
        chart.scroll_into_view_if_needed()
        expect(chart.locator(".trace, .hm").first).to_be_attached()
    for canvas in page.locator(f"{view} canvas").all()[:1]:
        assert max(ImageStat.Stat(Image.open(io.BytesIO(canvas.screenshot()))).stddev) > 5


@pytest.mark.parametrize("plugin", [*registry().probes.names, "blind"])
def test_each_probes_page_draws(visit, run_of, plugin, tmp_path):
    data, n_frames = None, 1
    if plugin in ("amplify", "frame_order"):
        n_frames = 3
        frames = [noise_picture(64, 48, n).load().frames[0] for n in range(n_frames)]
        row = {"video": write_video(tmp_path / "v.mp4", frames).name, "answer": "yes"}
        data = write_lines(tmp_path / "q.jsonl", [row | {"question": q} for q in "ABCD"])
    options = {"patching": {"min_gap": 1e-4}, "var": {"tau": 2.2}}.get(plugin, {})
    run = run_of(plugin, data, load=[ROOT / "examples/blind.py"], plugin_options=options)
    assert run.summary.notes == [] and run.summary.n_probed == 4
    page = visit(run.folder / "report.html")
    for piece in run.summary.pieces:
        expect(page.locator("#overview")).to_contain_text(piece.title)
    expect(page.locator("#overview")).to_contain_text(
        f"flowbench eval --task custom --plugin {plugin}"
    )
    opening = page.locator(".opening p").inner_text()
    assert 2 <= len(re.findall(r"(?<! al)\.(?: |$)", opening)) <= 3
    assert re.search(r"too few|\d (picture|video)", opening) and "95%" not in opening
    assert_reads_well(page, "#overview")
    page.click("#to-samples")
    expect(page.locator("#detail canvas")).to_have_count(n_frames)
    expect(page.locator("#detail")).not_to_contain_text("could not")
    assert_reads_well(page, "#detail")
    if PAPERS.get(plugin):
        assert PAPERS[plugin] in opening


def assert_reads_well(page, view):
    """Each figure has its caption, and at a phone's width nothing is cut off or too narrow."""
    for card in page.locator(f"{view} .card:has(.figure)").all():
        expect(card.locator(".about p")).not_to_be_empty()
    assert "95%" not in page.locator(view).inner_text()  # so few pictures give no interval
    for width in (390, 640, 1366):
        page.set_viewport_size({"width": width, "height": 4000})
        page.wait_for_function(CHARTS_ARE_DRAWN, arg=view)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(CLIPPED_LABELS, view) == []
        for reply in page.locator(f"{view} .said:visible").all():
            assert reply.bounding_box()["width"] > 200
    assert_drawn(page, view)


def test_terms_and_claims_are_explained_where_they_stand(visit, run_of):
    page = visit(run_of("ablation").folder / "report.html")
    table = page.locator(".card", has=page.get_by_role("heading", name="Ablation", exact=True))
    expect(table.locator(".terms").first).to_contain_text(
        "object+1 the object's patches, and one ring"
    )
    expect(page.locator("#overview td", has_text="Eq. 5")).to_contain_text(
        "needs the object's patches"
    )
    metrics = page.locator(".card", has=page.get_by_role("heading", name="Metrics"))
    expect(metrics).not_to_contain_text("one ring")


class Explained(flowbench.Probe):
    name = "explained"

    def run(self, trace):
        return flowbench.Finding({"n": 1})

    def explain(self):
        return flowbench.Explanation("Nothing was cut.", "Nobody (2020)", {"a+b (c)": NASTY})

    def summarise(self, run):
        mean = flowbench.statistics.mean(range(6), [record.group for record in run.probed])
        bars = flowbench.Bars(title="B", labels=["a+b (c)"], values=[mean], x_label="", y_label="")
        result = f"It is {flowbench.in_words(mean, run.probed, ' points')}."
        return flowbench.Overview(pieces=[bars], result=result)


def test_a_plugin_explains_itself_to_a_reader_who_lacks_it(visit, run_of, cli, tmp_path):
    run = run_of(Explained(), questions(tmp_path / "six", 6, 1))
    assert cli("report", run.folder, "--out", "sent")[0] == 0
    page = visit(tmp_path / "sent/report.html")
    expect(page.locator(".opening p")).to_have_text(
        "Nothing was cut. The method is from Nobody (2020). "
        "It is 2.5 points (95% interval 0.5 to 4.5, from 6 pictures)."  # 2.57 * 1.87 / sqrt(6)
    )
    about = page.locator(".card:has(.chart) .about")
    expect(about.locator("p")).to_have_text("Whiskers are 95% intervals.")
    expect(about.locator("dd")).to_have_text(NASTY)


def test_attention_before_and_after_share_a_scale_and_stay_chosen(visit, run_of):
    run = run_of("aif", plugin_options={"maps": True})
    page = visit(run.folder / "report.html", "#sample/0-0")
    expect(page.locator("#detail .keys").first).to_contain_text("box of the object")
    page.get_by_role("button", name="attention before").click()
    page.keyboard.press("j")
    expect(page.locator("#detail .heading").first).to_contain_text("1-0")
    before, after = (canvas.bounding_box() for canvas in page.locator("#detail canvas").all())
    assert before["y"] == after["y"] and before["x"] + before["width"] <= after["x"]
    arrays = run.arrays(run.samples[1])
    grids = arrays["patches"][:, 3].astype(int)
    finest = grids == np.bincount(grids).argmax()
    both = np.sort([*arrays["attention"][finest], *arrays["attention_after"][finest]])
    [name, low, high] = page.locator("#detail .key").first.locator("span").all_inner_texts()
    expected = both[0], both[int(0.98 * (len(both) - 1))]
    assert name == "attention"
    assert (float(low), float(high.lstrip("≥"))) == pytest.approx(expected, rel=0.01)


def test_a_grids_colours_do_not_magnify_a_slight_change(visit, run_of, tmp_path):
    run = run_of("baseline")
    grid = flowbench.Grid.of([[46.9, 46.6]], "G", unit="probability (%)", centre=46.9)
    run.summary.pieces.append(grid)
    (tmp_path / "page.html").write_text(render_page([run]), encoding="utf-8")
    page = visit(tmp_path / "page.html")
    assert_drawn(page, "#overview")
    limits = page.locator(".chart").evaluate("({data}) => [data[0].zmin, data[0].zmax]")
    assert limits == pytest.approx([36.9, 56.9])


def test_the_lens_follows_the_pointer_until_a_tap_holds_a_patch(visit, run_of, tiny, tmp_path):
    write_video(tmp_path / "v.mp4", [noise_picture(64, 64, n).load().frames[0] for n in range(2)])
    run = run_of(
        "lens", write_lines(tmp_path / "v.jsonl", [{"video": "v.mp4", "question": "What?"}])
    )
    page = visit(run.folder / "report.html")
    canvas = page.locator("#detail canvas").nth(1)
    canvas.wait_for()
    size = canvas.bounding_box()
    canvas.hover(position={"x": size["width"] * 0.6, "y": size["height"] * 0.3})
    patch = 16 + 4 + 2  # the second frame's second row and third column
    expect(page.locator(".lens strong")).to_have_text(f"Patch {patch}, by layer")
    canvas.tap(position={"x": size["width"] * 0.6, "y": size["height"] * 0.3})
    page.locator("#detail canvas").first.hover(position={"x": 5, "y": 5})
    expect(page.locator(".lens strong")).to_have_text(f"Patch {patch}, by layer")
    scroll = page.locator(".scroll")
    scroll.evaluate("(box) => box.scrollTo(0, 200)")
    assert scroll.evaluate("(box) => box.scrollTop") > 0
    layers = scroll.locator("thead th").last.bounding_box()
    assert layers["y"] == pytest.approx(scroll.bounding_box()["y"], abs=1)
    arrays = run.arrays(run.samples[0])
    words = [
        tiny().prompter.spell([t], special=True) for t in arrays["top"][arrays["position"][patch]]
    ]
    assert page.locator(".lens li").all_text_contents() == [
        f"{n}{w}".replace("\n", "↵") for n, w in enumerate(words)
    ]


def test_choosing_a_token_shows_its_curves(visit, run_of):
    run = run_of("flow", plugin_options={"target": "reference"})
    page = visit(run.folder / "report.html", "#sample/0-0")
    for letter in "ye":
        page.locator(".tokens span", has_text=letter).click()
        expect(page.locator("#detail")).to_contain_text(f"Token '{letter}'")
        assert_drawn(page, "#detail")


def test_an_unfinished_run_and_several_runs_get_a_page(visit, run_of, cli, tmp_path):
    first, second = run_of("flow"), run_of("flow", plugin_options={"window": 1})
    (first.folder / "summary.json").unlink()
    file = first.folder / "samples.jsonl"
    file.write_bytes(file.read_bytes()[:-9])
    assert cli("report", first.folder, second.folder, "--out", "both")[0] == 0
    page = visit(tmp_path / "both/report.html")
    for words in (
        "This page sets 2 runs",
        "Unfinished, of 4",
        "Comparison",
        "The runs differ in samples",
    ):
        expect(page.locator("#overview")).to_contain_text(words)
    assert_drawn(page, "#overview")
    assert (tmp_path / "both/figures/flow-by-layer.pdf").exists()
    page.click("#to-samples")
    expect(page.locator(".tokens")).to_have_count(2)
    assert_drawn(page, "#detail")
    expect(page.locator("#detail .several h4")).to_have_text(["window=[9]", "window=[1]"])
    first, second = page.locator("#detail .several .chart").evaluate_all(
        "(charts) => charts.map((chart) => chart.layout.yaxis.range)"
    )
    assert first == second


def test_markup_stays_text_in_the_page_and_the_notebook(visit, run_of, tmp_path):
    name = '<img src=x onerror="window.hacked=1">.png'
    noise_picture(64, 64).load().frames[0].save(tmp_path / name)
    row = {"id": NASTY, "image": name, "question": NASTY, "answer": NASTY}
    run = run_of(
        "flow",
        write_lines(tmp_path / "q.jsonl", [row]),
        plugin_options={"target": "reference", "window": 1},
    )
    run.samples = [run.samples[0].model_copy(update={"prediction": NASTY})]
    run.summary.pieces.append(
        flowbench.Bars(
            title=NASTY, labels=[NASTY], values=[flowbench.Estimate(1)], x_label=NASTY, y_label=""
        )
    )
    (tmp_path / "page.html").write_text(render_page([run]), encoding="utf-8")
    (tmp_path / "notebook.html").write_text(
        f'<link rel="icon" href="data:,">{run._repr_html_()}', encoding="utf-8"
    )
    for frame in (
        visit(tmp_path / "page.html").main_frame,
        visit(tmp_path / "notebook.html").frames[1],
    ):
        expect(frame.locator("#detail h2")).to_have_text(NASTY)
        expect(frame.locator(".replies")).to_contain_text(NASTY)
        expect(frame.locator("#detail")).to_contain_text(name)
        frame.click("#to-overview")
        frame.locator("#overview .chart").last.scroll_into_view_if_needed()
        expect(frame.locator("#overview .ytitle").last).to_contain_text("</script><img")
        assert frame.evaluate("window.hacked") is None and frame.locator("img, b").count() == 0


def test_a_folder_from_elsewhere_cannot_put_other_files_in_the_page(run_of, tmp_path):
    run = run_of("baseline")
    (tmp_path / "secret").write_text("secret")
    [media] = run.samples[0].media
    run.samples = [
        run.samples[0].model_copy(
            update={"media": [media.model_copy(update={"files": ["../../secret"]})]}
        )
    ]
    assert '"frames":[null]' in render_page([run])


def test_marks_and_earlier_turns_are_shown_as_text(visit, run_of, tmp_path):
    run = run_of("baseline")
    marks = [Mark(4, 7, "real object"), Mark(12, 15, NASTY, is_fault=True)]
    fields = {"prediction": "🐈 A dog, no cat", "marks": marks, "earlier": [Turn(NASTY, "Yes.", 1)]}
    run.samples[0] = run.samples[0].model_copy(update=fields | {"system": "Be brief."})
    (file := tmp_path / "marked.html").write_text(render_page([run]))
    page = visit(file, f"#sample/{run.samples[0].id}")
    expect(page.locator("#detail td mark")).to_have_text(["dog", "cat"])
    expect(page.locator("#detail mark.fault")).to_have_text(["cat", NASTY])
    expect(page.locator("#detail details td")).to_have_text(["Be brief.", NASTY, "Yes."])
