import numpy as np
import pytest

import flowbench
from flowbench import UsageError, parse_flow, token_group
from flowbench.model import groups
from flowbench_plugins.probes import Flow
from support import PICTURE


@pytest.fixture
def first_patch():
    @token_group("first_patch")
    def first(trace):
        """the picture's first patch"""
        return trace.patch_group([0])

    yield
    del groups._selectors["first_patch"], groups._descriptions["first_patch"]


def test_a_plugins_group_can_be_named_in_a_flow(tiny, first_patch):
    [trace] = tiny().trace([PICTURE])
    finding = Flow(flows="first_patch -> last", window=99).run(trace)
    cut = flowbench.Cut(trace.patch_group([0]), trace.group("last"))
    expected = trace.cut(cut).logprobs(trace.reply.tokens)
    np.testing.assert_allclose(finding.arrays["cut"][0, 0, 0], expected, atol=1e-5)
    assert list(finding.values["delta"]) == ["first_patch->last"]
    assert flowbench.GROUPS["first_patch"] == "the picture's first patch"


@pytest.mark.parametrize("name", ["image", "a->b", "a,b", " a", ""])
def test_a_name_that_is_taken_or_that_no_flow_could_hold_is_refused(name):
    with pytest.raises(UsageError):
        token_group(name)(lambda trace: trace.group("last"))


def test_an_unknown_group_is_named(tiny):
    with pytest.raises(UsageError, match="Did you mean 'image'"):
        tiny().trace([PICTURE])[0].group("imag")
    for flow in ("image", "image->txt", "image->text->last"):
        with pytest.raises(ValueError, match="SOURCE->TARGET"):
            parse_flow(flow)
