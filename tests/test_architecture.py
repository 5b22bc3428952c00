"""The rules of docs/architecture.md that import-linter, in pyproject.toml, cannot state."""

import ast
import re
import sys

import flowbench
from support import ROOT


def imports(folder):
    """Each file under the folder, with each module that it imports."""
    found = []
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                found += [(file.name, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                found.append((file.name, node.module))
                if node.module == "flowbench":
                    found += [
                        (file.name, f"flowbench.{a.name}")
                        for a in node.names
                        if a.name not in flowbench.__all__
                    ]
    assert found
    return found


def test_the_engine_imports_only_torch_transformers_numpy_and_pydantic():
    allowed = {"torch", "transformers", "numpy", "pydantic", *sys.stdlib_module_names}
    others = [pair for pair in imports("flowbench/engine") if pair[1].split(".")[0] not in allowed]
    assert [
        pair for pair in others if not pair[1].startswith(("flowbench.engine", "flowbench.errors"))
    ] == []


def test_plugins_import_only_what_flowbench_exports():
    found = [pair for folder in ("plugins", "tasks", "examples") for pair in imports(folder)]
    assert [
        pair
        for pair in found
        if pair[1].startswith("flowbench.") and pair[1] != "flowbench.testing"
    ] == []


def test_the_host_names_no_family_but_in_its_default_model_and_as_a_file_format():
    family = re.compile(r"llava|qwen|gemma|llama|internvl|idefics|smolvlm(?!-500M)", re.IGNORECASE)
    naming = [f.name for f in (ROOT / "flowbench").rglob("*.py") if family.search(f.read_text())]
    assert set(naming) <= {"parser.py"}  # `score` reads the answer files of LLaVA's scripts
