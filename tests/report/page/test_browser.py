"""Finding samples, and moving about the page."""

import pytest
from playwright.sync_api import expect

from flowbench import Finding, NotApplicable, Probe
from flowbench.report.files import write_report
from flowbench.report.page import render_page
from flowbench_plugins.probes import Flow
from made_runs import asked, long_flow, made_run, yes_or_no

RIGHT, WRONG = yes_or_no(True, True), yes_or_no(False, True)
KINDS = {
    "same": {"baseline": RIGHT},
    "fixed": {"baseline": WRONG, "category": "birds"},
    "broken": {"baseline": RIGHT, **dict(WRONG), "prediction": "Zebra", "unreadable": True},
    "cut": {"baseline": RIGHT, "cut_off": True, "conditions": {"a->b": WRONG, "other": RIGHT}},
    "filtered": {"baseline": WRONG, **dict(WRONG), "probe": None, "kept": False},
    "skipped": {"baseline": RIGHT, "probe": None, "skipped": "It has no box."},
    "failed": {"baseline": RIGHT, "prediction": None, "probe": None, "error": "It broke."},
}


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """One sample of each kind, after 250 that are all alike."""
    results = [asked(f"a/{n}", 0, probe={"n": n}, baseline=RIGHT) for n in range(250)]
    results += [asked(key, n, **{"probe": {}} | KINDS[key]) for n, key in enumerate(KINDS, 1)]
    settings = {"plugin": "edit", "keep": "correct", "command": "flowbench eval --plugin edit"}
    run = made_run(tmp_path_factory.mktemp("varied") / "run", results, **settings)
    write_report([run], run.folder)
    return run


def chips(page):
    return dict(text.rsplit(" ", 1) for text in page.locator("#filters button").all_inner_texts())


def listed(page):
    return page.locator("#list li > :first-child").all_inner_texts()


def test_filters_take_any_condition_and_their_counts_follow_the_search(visit, varied):
    page = visit(varied.folder / "report.html", "#samples")
    assert chips(page)["all"] == "257" and chips(page)["right"] == "255"
    for name, ids in {
        "fixed": ["fixed · birds"],
        "broken": ["broken", "cut"],
        "unreadable": ["broken"],
        "cut off": ["cut"],
        "not probed": ["filtered", "skipped"],
        "failed": ["failed"],
    }.items():
        page.get_by_role("button", name=f"{name} {len(ids)}").click()
        assert listed(page) == ids
    page.get_by_role("button", name="broken 2").click()
    for condition, ids in {"a->b": ["cut"], "other": [], "edit": ["broken"]}.items():
        page.select_option("#condition", condition)
        assert listed(page) == ids and chips(page)["broken"] == str(len(ids))
    page.select_option("#condition", "")
    page.fill("#search", "zebra")
    assert [chips(page)[name] for name in ("all", "broken", "fixed")] == ["1", "1", "0"]


@pytest.mark.parametrize(
    ("key", "mark", "reason"),
    [
        ("filtered", "not probed", "answered it wrongly, and the run has --keep correct"),
        ("skipped", "not probed", "It has no box."),
        ("failed", "failed", "It broke."),
    ],
)
def test_an_unprobed_sample_has_its_reason_and_no_edited_reply(visit, varied, key, mark, reason):
    page = visit(varied.folder / "report.html", f"#sample/{key}")
    expect(page.locator("#detail .note")).to_contain_text(reason)
    expect(page.locator("#list [aria-current=true] .badge").first).to_contain_text(mark)
    expect(page.locator(".replies th")).to_have_text(["baseline", "reference"])


class Fussy(Probe):
    name = "fussy"
    changes_answer = True

    def run(self, trace):
        if trace.sample.id == "0-0":
            raise NotApplicable("Not this one.")
        return Finding(answer=trace)


def test_a_method_is_not_named_for_a_sample_that_it_left_alone(visit, run_of):
    page = visit(run_of("baseline", under=Fussy()).folder / "report.html", "#sample/0-0")
    expect(page.locator(".replies th").first).to_have_text("baseline")
    page.keyboard.press("j")
    expect(page.locator(".replies th").first).to_have_text("fussy")


def test_a_run_without_an_edit_fixes_and_breaks_the_first_runs_answers(visit, tmp_path):
    runs = [
        made_run(
            tmp_path / model,
            [asked(n, n, said, probe={}) for n, said in enumerate(replies)],
            model=model,
        )
        for model, replies in {"small": [True, False, False], "large": [False, True, True]}.items()
    ]
    page = visit(write_report(runs, tmp_path / "both"), "#samples")
    assert (chips(page)["fixed"], chips(page)["broken"]) == ("2", "1")


def test_keys_step_through_samples_or_scroll_and_back_gives_the_overview(visit, varied):
    page = visit(varied.folder / "report.html", height=300)
    page.click("#to-samples")
    expect(page.locator("#detail h2")).to_be_visible()
    for key in ("Space", "ArrowDown"):
        page.keyboard.press(key)
        page.wait_for_function("() => scrollY > 0")
        assert page.url.endswith("#sample/a%2F0")
        page.wait_for_timeout(300)  # the scroll is animated
        page.evaluate("scrollTo(0, 0)")
    page.keyboard.press("/")
    page.keyboard.type("a/24")
    page.keyboard.press("Enter")
    for key in "jjk":
        page.keyboard.press(key)
    assert page.url.endswith("#sample/a%2F240")
    page.go_back()
    expect(page.locator("#overview")).to_be_visible()
    page.go_forward()
    expect(page.locator("#detail .heading").first).to_contain_text("a/240")


def test_links_are_followed_and_copied(visit, varied):
    file = varied.folder / "report.html"
    expect(visit(file, "#sample/nobody%").locator("#detail")).to_contain_text("no sample “nobody%”")
    page = visit(file, "#sample/a/249")
    expect(page.locator("#list [aria-current=true]")).to_be_in_viewport()

    def copied(button):
        page.get_by_role("button", name=button).click()
        page.click("#to-samples")
        page.fill("#search", "")
        page.press("#search", "ControlOrMeta+v")
        return page.input_value("#search")

    assert copied("Copy link") == f"{file.as_uri()}#sample/a%2F249"
    page.click("#to-overview")
    assert copied("Copy command") == "flowbench eval --plugin edit"


def test_a_small_page_says_so_and_keeps_the_samples_that_changed(visit, varied, tmp_path):
    (tmp_path / "small.html").write_text(render_page([varied], budget=30_000), encoding="utf-8")
    page = visit(tmp_path / "small.html", "#sample/fixed")
    expect(page.locator("aside")).to_contain_text("Those whose answer changed came first")
    expect(page.locator("#detail canvas")).to_have_count(1)
    page.locator("#list li").first.click()
    expect(page.locator("#detail")).to_contain_text("no room for this sample's picture")


def test_long_answers_all_get_a_view_and_share_the_room_for_curves(visit, tmp_path):
    """A tenth of 2,000 samples, in a tenth of the room."""
    results = [long_flow(asked(n, n), n, 256, 32) for n in range(200)]
    run = made_run(tmp_path / "run", results, plugin="flow", probe=Flow(), depth=32)
    empty = len(render_page([run], budget=0))
    (file := tmp_path / "page.html").write_text(
        render_page([run], 4_000_000, wanted=["7"]), "utf-8"
    )
    assert file.stat().st_size < empty + 4_000_000

    def tokens_with_curves(key):
        page = visit(file, f"#sample/{key}")
        expect(page.locator(".tokens span")).to_have_count(256)
        expect(page.locator(".inner .trace")).to_have_count(4)
        return page, page.evaluate(
            "async () => Object.keys((await piecesOf(browser.current))[0].curves)"
        )

    assert len(tokens_with_curves(7)[1]) == 256
    page, kept = tokens_with_curves(199)
    assert 10 < len(kept) < 256
    page.locator(".tokens span").nth(next(n for n in range(256) if str(n) not in kept)).click()
    expect(page.locator(".inner")).to_contain_text(f"only the {len(kept)} strongest tokens")
    page.click("#to-overview")
    words = page.locator(".card", has=page.get_by_role("heading", name="Word curves"))
    expect(words).to_contain_text("These curves are clipped")
