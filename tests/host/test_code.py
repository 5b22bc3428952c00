import importlib
import subprocess
import sys

import pytest

from flowbench import UsageError
from flowbench.host.code import code_fingerprint
from flowbench.host.registry import registry
from support import ROOT

PACKAGE = {
    "__init__": "",
    "probe": "from flowbench import Probe\nfrom . import rule\nclass Mine(Probe):\n"
    "    def run(self, trace):\n        from studied.late import LATE\n",
    "rule": "from studied.deep import DEEP",
    "deep": "DEEP = 1",
    "late": "LATE = 1",
    "unused": "",
}
CELL = """
from functools import cache
import numpy as np, torch
from flowbench import Probe
RATIO, MEAN, VECTOR, UNUSED = 0.1, np.ones(2), torch.ones(2, dtype=torch.bfloat16), 0
@cache
def helper(x, scale=2):
    return helper(x - 1) * scale if x else x in {"a", "b", "c"}
class Mixin:
    @staticmethod
    def shift(): return 3
class Mine(Mixin, Probe):
    name = "mine"
    size: int = 1
    @property
    def label(self): return "label"
    def run(self, trace):
        super().check([])
        return [helper(n) * RATIO + self.shift() + MEAN + VECTOR for n in range(4)]
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "studied").mkdir()
    for name, source in PACKAGE.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield folder
    forget("studied")


def forget(package):
    for name in [name for name in sys.modules if name.startswith(package)]:
        del sys.modules[name]


def as_in_a_new_process():
    forget("studied")
    return importlib.import_module("studied.probe").Mine


@pytest.mark.parametrize("name", ["probe", "rule", "deep", "late", "unused"])
def test_a_plugins_code_is_its_module_and_all_that_this_imports_of_its_package(package, name):
    before = code_fingerprint(as_in_a_new_process())
    (package / f"{name}.py").write_text(PACKAGE[name] + "\nMORE = 1\n")
    assert (code_fingerprint(as_in_a_new_process()) == before) == (name == "unused")


@pytest.mark.parametrize("name", ["deep", "late"])
def test_a_module_that_is_edited_after_its_import_is_refused(package, name):
    probe = as_in_a_new_process()
    if name == "late":  # which a first run imports
        code_fingerprint(probe)
    (package / f"{name}.py").write_text("EDITED = 1")
    with pytest.raises(UsageError, match=rf"{name}\.py was changed after Python imported it"):
        code_fingerprint(probe)


def test_a_local_files_code_includes_the_modules_beside_it(package):
    file, fingerprints = package.with_name("local.py"), set()
    source = (ROOT / "examples/blind.py").read_text() + "import studied.rule\n"
    for number in (1, 22):
        forget("studied")
        (package / "deep.py").write_text(f"DEEP = {number}")
        (other := file.with_stem(f"local{number}")).write_text(source)
        fingerprints.add(code_fingerprint(registry(other).probes["blind"]))
    assert len(fingerprints) == 2


def in_a_notebook(cell):
    exec(cell, namespace := {"__name__": "__main__"})
    return code_fingerprint(namespace["Mine"])


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("class Mine", "# a comment\nclass Mine", True),
        ("), 0\n", "), 1\n", True),
        ("range(4)", "range(5)", False),
        ("0.1", "0.2", False),
        ("np.ones", "np.zeros", False),
        ("torch.ones", "torch.zeros", False),
        ("scale=2", "scale=3", False),
        ('"c"', '"d"', False),
        ("return 3", "return 4", False),
        ('"label"', '"other"', False),
    ],
)
def test_a_notebooks_class_is_known_by_its_functions_and_what_they_use(old, new, is_same):
    assert old in CELL
    assert (in_a_notebook(CELL.replace(old, new)) == in_a_notebook(CELL)) == is_same


def test_what_cannot_be_hashed_is_never_taken_for_the_same():
    cell = CELL + "RATIO = (n for n in ())"
    assert in_a_notebook(cell) != in_a_notebook(cell)


def test_a_scripts_class_is_the_same_in_another_process(tmp_path):
    cell = CELL.replace(", torch\n", "\n").replace("torch.ones(2, dtype=torch.bfloat16)", "1")
    script = tmp_path / "script.py"
    script.write_text(cell + "from flowbench.host.code import *\nprint(code_fingerprint(Mine))")
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == in_a_notebook(cell)
