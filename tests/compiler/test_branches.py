import pytest
import torch
from torch._inductor.utils import run_and_get_cpp_code

from torchbgs.compiler.branches import MIN_SKIPPED_STORE_COUNT
from torchbgs.compiler.cpp_patches import branch_on_selections
from torchbgs.compiler.inductor_patches import CPU_OPTIONS


def update_planes(condition, planes):
    is_unchanged = condition > 0
    first = planes[0].clone()
    for index, plane in enumerate(planes):
        plane.copy_(torch.where(is_unchanged, plane, plane * condition + first + index))
    return torch.where(is_unchanged, 2 * condition, first) + 1


@pytest.mark.slow
def test_a_loop_with_a_branch_gives_the_eager_result():
    torch.manual_seed(0)
    # Vectors that are unchanged, changed and mixed, and a partial vector.
    condition = torch.cat([torch.ones(64), -torch.ones(64), torch.randn(67)])
    planes = [torch.randn(len(condition)) for _ in range(MIN_SKIPPED_STORE_COUNT)]
    expected_planes = [plane.clone() for plane in planes]
    expected = update_planes(condition, expected_planes)
    options = CPU_OPTIONS | {"fx_graph_cache": False}
    with branch_on_selections():
        actual, source = run_and_get_cpp_code(
            torch.compile(update_planes, options=options), condition, planes
        )
    assert "all_masked()" in source
    torch.testing.assert_close((actual, planes), (expected, expected_planes))
