import pytest

from flowbench import FlowbenchError, UsageError
from flowbench.host.registry import Registry
from support import ROOT

TWIN = """
from flowbench import Probe, hookimpl
class Twin(Probe):
    name = "aif"
@hookimpl
def flowbench_probes(): return [Twin]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def package(name, code):
        (tmp_path / f"{name}.py").write_text(code)
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[flowbench]\nmine = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return package


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("bad_import", "import not_there"),
        ("bad_hook", TWIN.replace("return [Twin]", "return 1 / 0")),
        ("bad_class", TWIN.replace("[Twin]", "[int]")),
        ("bad_name", TWIN.replace("flowbench_probes", "flowbench_probe")),
    ],
)
def test_a_broken_plugin_is_named_and_the_rest_work(install, monkeypatch, name, code):
    warnings = []
    monkeypatch.setattr(
        "flowbench.host.registry.log.warning", lambda text, *args: warnings.append(text % args)
    )
    install(name, code)
    assert Registry().probes["aif"].__name__ == "Aif"
    assert len(warnings) == 1 and name in warnings[0]


def test_a_plugin_takes_the_place_of_a_built_in_with_a_notice(install, caplog):
    adapter = """
from flowbench import Adapter
class Mine(Adapter):
    name = "mine"
    model_types = ("qwen2_vl",)
@hookimpl
def flowbench_models(): return [Mine]
"""
    install("own_package", TWIN + adapter)
    assert Registry().probes["aif"].__name__ == "Twin"
    assert Registry().adapter_for("a model", "qwen2_vl").name == "mine"
    assert "aif from own_package (own_package) takes the place of the built-in aif" in caplog.text


def test_two_other_plugins_of_one_name_are_an_error_that_names_both(install):
    install("twin_package", TWIN)
    install("third_package", TWIN)
    with pytest.raises(FlowbenchError) as error:
        Registry().probes["aif"]
    assert "twin_package" in str(error.value) and "third_package" in str(error.value)
    assert Registry().probes["flow"].name == "flow"


def test_a_plugin_can_be_one_local_file(cli, tmp_path):
    status, out, _ = cli("list", "--load", ROOT / "examples/blind.py")
    assert status == 0 and "Answer with the whole picture hidden" in out
    with pytest.raises(UsageError, match=r"missing\.py does not load"):
        Registry([tmp_path / "missing.py"])
