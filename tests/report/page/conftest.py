"""The page's tests run in real Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import flowbench
from support import questions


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
    context, faults = browser.new_context(has_touch=True), []

    def open_page(file, anchor="", width=1366, height=2400):
        page, address = context.new_page(), file.absolute().as_uri()
        page.set_viewport_size({"width": width, "height": height})
        own = address, "data:", "blob:"
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda r: r.url.startswith(own) or faults.append(r.url))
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
