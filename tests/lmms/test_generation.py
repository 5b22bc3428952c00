import pytest

from flowbench import UsageError
from flowbench.lmms.generation import generation


@pytest.mark.parametrize(
    "setting",
    [
        {"do_sample": True},
        {"temperature": 0.2},
        {"num_beams": 3},
        {"repetition_penalty": 1.2},
        {"odd": 1},
    ],
)
def test_a_setting_that_we_cannot_honour_is_refused(setting):
    with pytest.raises(UsageError, match=f"cannot honour {next(iter(setting))}"):
        generation(setting)
    assert generation(setting | {"until": "x", "top_p": 0}, greedy=True)["stop"] == ("x",)


@pytest.mark.parametrize(
    ("until", "stop"),
    [(["\n\n"], ()), ("\n\n", ()), (None, ()), (["\n"], ("\n",)), (["Q:", "\n\n"], ("Q:", "\n\n"))],
)
def test_only_the_default_blank_line_is_no_stop(until, stop):
    assert generation({"until": until})["stop"] == stop
