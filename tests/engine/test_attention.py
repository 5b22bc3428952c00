import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowbench.engine import attention
from flowbench.engine.attention import Keys, Part


@pytest.mark.parametrize("attend", [attention.attend_fused, attention.attend_in_chunks])
@given(
    branches=st.integers(1, 3),
    rows=st.integers(1, 5),
    key_heads=st.sampled_from([1, 2, 4]),
    layout=st.lists(
        st.tuples(st.booleans(), st.booleans(), st.integers(1, 6)), min_size=1, max_size=3
    ),
    seed=st.integers(0, 99),
)
def test_keys_in_parts_give_the_softmax_over_all_of_them(
    attend, branches, rows, key_heads, layout, seed
):
    torch.manual_seed(seed)
    query, parts, seen = torch.randn(branches, 4, rows, 8), [], []
    for shared, by_head, n in layout:
        keys = Keys(*torch.randn(2, 1 if shared else branches, key_heads, n, 8))
        visible = torch.rand(branches, 4 if by_head else 1, rows, n) > 0.6
        parts.append(Part(keys, torch.where(visible, 0.0, attention.hidden(torch.float32))))
        seen.append(visible.expand(-1, 4, -1, -1))

    keys, values = (
        torch.cat([p.keys[i].expand(branches, -1, -1, -1) for p in parts], 2).repeat_interleave(
            4 // key_heads, 1
        )
        for i in (0, 1)
    )
    scores = (query @ keys.mT * 0.3).masked_fill(~torch.cat(seen, -1), -torch.inf)
    expected = scores.softmax(-1).nan_to_num(0) @ values
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "SCORES_BYTES", 600)
        torch.testing.assert_close(attend(query, parts, 0.3), expected)
