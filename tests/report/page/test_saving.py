"""Figures and numbers that are saved from the page, and the page in print."""

import csv
import io
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageStat
from playwright.sync_api import expect

from flowbench.report.page import render_page

SVG = "{http://www.w3.org/2000/svg}"


def saved(page, title, form):
    heading = page.locator("main:visible .heading", has=page.get_by_role("heading", name=title))
    with page.expect_download() as download:
        heading.get_by_role("button", name=form).click()
    return download.value.path().read_bytes()


def rows_of(content):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def texts_of(drawing):
    return ["".join(text.itertext()) for text in drawing.iter(f"{SVG}text")]


def test_a_chart_is_saved_a_column_wide_with_arrows_and_no_title(visit, run_of):
    run = run_of("flow")
    page = visit(run.folder / "report.html")
    page.emulate_media(color_scheme="dark")
    drawing = ElementTree.fromstring(saved(page, "Flow by layer", "SVG"))
    texts = texts_of(drawing)
    assert drawing.get("width") == "3.25in"
    assert {"image→text", "Layer"} <= set(texts) and "Flow by layer" not in texts
    picture = Image.open(io.BytesIO(saved(page, "Flow by layer", "PNG"))).convert("L")
    assert (
        picture.width == 1300 and picture.getpixel((0, 0)) == 255 and picture.getextrema()[0] < 30
    )

    in_folder = rows_of((run.folder / "figures/flow-by-layer.csv").read_bytes())
    from_page = rows_of(saved(page, "Flow by layer", "CSV"))
    assert from_page[0] == in_folder[0]
    assert [(r[0], float(r[2])) for r in from_page[1:]] == [
        (r[0], float(r[2])) for r in in_folder[1:]
    ]
    assert saved(page, "Metrics", "CSV") == (run.folder / "figures/metrics.csv").read_bytes()

    panels = ElementTree.fromstring(saved(page, "Normalisation", "SVG"))
    names = [text for text in texts_of(panels) if "ormalis" in text]
    assert panels.get("width") == "6.875in" and names == ["Normalised", "Unnormalised"]


def test_a_coloured_reply_is_a_figure_whose_text_stays_text(visit, run_of, tmp_path):
    run = run_of("flow")
    pieces = ["=1+1", " <b>\x07", ' "a",\n']
    record = run.samples[0]
    run.samples[0] = record.model_copy(update={"probe": record.found | {"pieces": pieces}})

    (tmp_path / "page.html").write_text(render_page([run]), encoding="utf-8")
    page = visit(tmp_path / "page.html", "#sample/0-0")
    title = "Dependence on the picture"
    assert texts_of(ElementTree.fromstring(saved(page, title, "SVG")))[:2] == ["=1+1", " <b> "]
    assert [row[0] for row in rows_of(saved(page, title, "CSV"))[1:]] == ["'=1+1", *pieces[1:]]
    assert "last→last" in texts_of(ElementTree.fromstring(saved(page, "Token", "SVG")))


def test_an_overlay_is_saved_with_its_keys_and_its_numbers(visit, run_of):
    run = run_of("aif")
    page, title = visit(run.folder / "report.html", "#sample/0-0"), "Mask and attention"
    drawing = ElementTree.fromstring(saved(page, title, "SVG"))
    assert len(list(drawing.iter(f"{SVG}image"))) == 1
    assert "box of the object that is asked about" in texts_of(drawing)
    picture = Image.open(io.BytesIO(saved(page, title, "PNG")))
    assert ImageStat.Stat(picture.crop((0, 0, 600, 600))).stddev[0] > 5
    header, *rows = rows_of(saved(page, title, "CSV"))
    columns = dict(zip(header, np.array(rows, dtype=float).T, strict=True))
    assert np.flatnonzero(columns["mask"]).tolist() == run.samples[0].found["masked"]
    assert columns["entropy"] == pytest.approx(run.arrays(run.samples[0])["entropy"], rel=1e-3)


def test_the_lens_is_saved_with_its_words(visit, run_of):
    page = visit(run_of("lens").folder / "report.html", "#sample/0-0")
    assert rows_of(saved(page, "Words of each patch", "CSV"))[0][-1].startswith("layer ")
    expect(page.locator(".lens li").first).to_be_visible()
    drawn = texts_of(ElementTree.fromstring(saved(page, "Words of each patch", "SVG")))
    assert drawn[0] == f"0 {page.locator('.lens li').first.text_content()[1:]}"
    grid = texts_of(ElementTree.fromstring(saved(page, "Words of the text tokens", "SVG")))
    assert len(grid) > page.locator(".words td").count() > 0


def test_the_page_prints_whole(visit, run_of):
    page = visit(run_of("knockout").folder / "report.html", width=390, height=100)
    charts = page.locator("#overview .chart")
    expect(charts.last.locator(".hm")).to_have_count(0)  # it is far out of view
    page.evaluate(
        """addEventListener("beforeprint", () => window.printed = {
            drawn: document.querySelectorAll("#overview .hm").length,
            folded: document.querySelectorAll("#overview details:not([open], .known)").length,
        })"""
    )
    assert page.pdf().count(b"/Type /Page\n") > 2
    assert page.evaluate("printed") == {"drawn": charts.count(), "folded": 0}
