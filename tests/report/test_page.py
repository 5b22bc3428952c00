"""The page, in real Chromium."""

import io
import os
import shutil

import pytest
from PIL import Image, ImageStat
from playwright.sync_api import expect, sync_playwright

import flowbench
from flowbench import Mark, Turn
from flowbench.host.registry import registry
from flowbench.report.page import render_page
from flowbench.results.records import Answer
from flowbench.testing import noise_picture
from support import ROOT, questions, write_lines, write_video

NASTY = '</script><img src=x onerror="window.hacked=1"><b>[red]bold[/red]</b>'


@pytest.fixture(scope="module")
def browser():
    program = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    )
    if program is None:
        pytest.skip("needs Chromium: apt-get install chromium, or set CHROMIUM to its path")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def visit(browser):
    """Opens a file. Afterwards there must have been no error, and no request for anything else."""
    context, faults = browser.new_context(viewport={"width": 1366, "height": 2400}), []

    def open_page(file, anchor=""):
        page, address = context.new_page(), file.absolute().as_uri()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda r: r.url.startswith((address, "data:")) or faults.append(r.url))
        page.goto(address + anchor)
        return page

    yield open_page
    context.close()
    assert faults == []


@pytest.fixture
def run_of(tiny, tmp_path):
    def run(plugin, data=None, **settings):
        data = data or questions(tmp_path / "data", 2, 2)
        return flowbench.evaluate(
            plugin,
            "custom",
            data=data,
            model=tiny(),
            keep="all",
            task_options={"max_new_tokens": 3},
            **settings,
        )

    return run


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
    assert_drawn(page, "#overview")
    page.click("#to-samples")
    expect(page.locator("#detail canvas")).to_have_count(n_frames)
    expect(page.locator("#detail")).not_to_contain_text("could not draw")
    assert_drawn(page, "#detail")


@pytest.fixture
def varied(run_of):
    """One sample of each kind."""
    run, right, wrong = (
        run_of("aif"),
        Answer(prediction="Yes", score=1, correct=True),
        Answer(prediction="No", score=0, correct=False),
    )
    kinds = [
        {"baseline": right, **dict(right)},
        {"baseline": wrong, **dict(right)},
        {
            "baseline": right,
            **dict(wrong),
            "prediction": "Zebra",
            "unreadable": True,
            "cut_off": True,
        },
        {"baseline": None, **dict(Answer()), "probe": None, "error": "It broke."},
    ]
    run.samples = [
        record.model_copy(update=kind) for record, kind in zip(run.samples, kinds, strict=True)
    ]
    (run.folder / "report.html").write_text(render_page([run]), encoding="utf-8")
    return run


def test_filters_search_keys_and_links(visit, varied):
    page = visit(varied.folder / "report.html", "#sample/1-0")
    expect(page.locator("#detail")).to_contain_text("fixed")
    for name, count in {
        "right": 2,
        "wrong": 1,
        "fixed": 1,
        "broken": 1,
        "unreadable": 1,
        "cut off": 1,
        "failed": 1,
        "all": 4,
    }.items():
        page.get_by_role("button", name=f"{name} {count}").click()
        expect(page.locator("#list li")).to_have_count(count)
    page.keyboard.press("k")
    assert page.url.endswith("#sample/0-1")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#detail")).to_contain_text("It broke.")
    page.keyboard.press("/")
    page.keyboard.type("zebra")
    expect(page.locator("#list li")).to_have_count(1)
    assert page.url.endswith("#sample/0-1")
    expect(page.locator(".replies")).to_contain_text("cut off")


def test_a_small_page_says_so_and_keeps_the_samples_that_changed(visit, varied, tmp_path):
    (tmp_path / "small.html").write_text(render_page([varied], budget=14_000), encoding="utf-8")
    page = visit(tmp_path / "small.html", "#sample/1-0")
    expect(page.locator("aside")).to_contain_text("Those whose answer changed came first")
    expect(page.locator("#detail canvas")).to_have_count(1)
    page.keyboard.press("k")
    expect(page.locator("#detail")).to_contain_text("no room for this sample's picture")


def test_pointing_at_a_patch_shows_its_words(visit, run_of, tiny, tmp_path):
    write_video(tmp_path / "v.mp4", [noise_picture(64, 64, n).load().frames[0] for n in range(2)])
    run = run_of(
        "lens", write_lines(tmp_path / "v.jsonl", [{"video": "v.mp4", "question": "What?"}])
    )
    page = visit(run.folder / "report.html")
    canvas = page.locator("#detail canvas").nth(1)
    size = canvas.bounding_box()
    canvas.hover(position={"x": size["width"] * 0.6, "y": size["height"] * 0.3})
    patch = 16 + 4 + 2  # the second frame's second row and third column
    expect(page.locator(".lens strong")).to_have_text(f"Patch {patch}, by layer")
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
    for words in ("Unfinished, of 4", "Comparison", "The runs differ in samples"):
        expect(page.locator("#overview")).to_contain_text(words)
    assert_drawn(page, "#overview")
    assert (tmp_path / "both/figures/flow-by-layer.pdf").exists()
    page.click("#to-samples")
    expect(page.locator(".tokens")).to_have_count(2)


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
        expect(frame.locator("#overview .xtitle").last).to_have_text(NASTY)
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
