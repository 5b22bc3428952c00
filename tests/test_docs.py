import re
import runpy
import shlex

import pytest

from flowbench.cli.parser import build_parser
from flowbench.host.catalogue import Catalogue
from flowbench.host.registry import registry
from flowbench.inputs.options import parse_options, parse_sweeps
from flowbench.runner.study import Study
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_the_generated_pages_are_up_to_date():
    for page, sections in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert (ROOT / "docs" / page).read_text() == "\n".join(sections()), "run `make docs`"


@each_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(
        r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', page.read_text()
    ):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]


def test_every_command_in_the_manual_has_valid_names_and_options():
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    plugins = registry(ROOT / "examples/blind.py")
    commands = re.findall(
        r"(?:^|`)flowbench ((?:eval|ask) [^`\n]*--plugin[^`\n]*)", text, re.MULTILINE
    )
    for command in commands:
        given = build_parser().parse_args(shlex.split(command, comments=True))
        if given.plugin != ["halves"]:
            study = Study(
                Catalogue(plugins),
                probes=",".join(given.plugin).split(","),
                tasks=["demo"],
                under=given.under,
                plugin_options=parse_options(given.plugin_options),
                sweep=parse_sweeps(given.sweep),
                shared={"model": ""},
            )
            for settings, _ in study.passes()[0]:
                plugins.probes[settings.plugin].configure(settings.plugin_options)
        for name in ",".join(getattr(given, "task", [])).split(","):
            if name and name != "colours" and not name.startswith("lmms:"):
                options = parse_options(given.task_options).items()
                plugins.tasks[name].configure(
                    {
                        k.removeprefix(f"{name}."): v
                        for k, v in options
                        if "." not in k.removeprefix(f"{name}.")
                    }
                )
    assert len(commands) > 20


def test_the_tutorial_shows_the_example_package_as_it_is():
    tutorial = (ROOT / "docs/plugins.md").read_text()
    package = ROOT / "examples/flowbench-example/flowbench_example"
    assert all(file.read_text() in tutorial for file in package.glob("*.py"))
    assert len((package / "halves.py").read_text().splitlines()) < 30
