"""These fail when a torch release changes a private name that the compiler uses."""

import inspect
import re
from pathlib import Path

import pytest
import sympy

import torchbgs.compiler
from torchbgs.compiler.inductor_patches import (
    CPU_OPTIONS,
    INLINING_OPTIONS,
    order_loops_by_rows,
)
from torchbgs.compiler.private_names import PRIVATE_NAMES, resolve_name


@pytest.mark.parametrize("name", PRIVATE_NAMES)
def test_private_names_exist(name):
    assert resolve_name(name) is not None


def test_patched_attributes_keep_their_signatures():
    from torch._inductor import config

    assert resolve_name("cpp_scheduling").MAX_FUSED_KERNEL_ARGS_NUM > 10
    assert resolve_name("dynamo_config").fake_tensor_cache_enabled is True
    assert list(inspect.signature(resolve_name("ir").index_prevent_reordering).parameters) == [
        "index",
        "index_vars",
        "sizes",
    ]
    assert list(inspect.signature(resolve_name("scheduler").pick_loop_order).parameters)[:2] == [
        "stride_lengths",
        "sizes",
    ]
    assert "::loadu(" in inspect.getsource(resolve_name("cpp_vector_kernel")._get_vec_load_line)
    assert list(inspect.signature(resolve_name("graph_lowering").run_node).parameters) == ["self", "n"]
    assert "getvalue()" in inspect.getsource(resolve_name("kernel_group").codegen_group)
    assert 'return f"RAIIAtenTensorHandle {name}(' in inspect.getsource(
        resolve_name("cpp_wrapper").make_allocation
    )
    assert callable(resolve_name("cpp_vector_operations").to_dtype_bitcast)
    assert callable(resolve_name("cpp_vector_kernel")._get_num_vectors)
    assert "inner_fn" in resolve_name("ir").Pointwise.__dataclass_fields__
    assert (CPU_OPTIONS | INLINING_OPTIONS).keys() <= config.get_config_copy().keys()


@pytest.mark.parametrize("channels", [3, sympy.Integer(3)], ids=["int", "sympy"])
def test_channels_loop_inside_rows(channels):
    rows, columns = sympy.symbols("rows columns")
    with order_loops_by_rows():
        order = resolve_name("scheduler").pick_loop_order([[600, 30, 1]], [channels, rows, columns])
    assert order == [2, 0, 1]


def test_no_other_compiler_file_uses_private_names():
    sources = Path(torchbgs.compiler.__file__).parent.glob("*.py")
    matching_files = [
        path.name for path in sources if re.search(r"torch[\w.]*[.:]_[a-zA-Z]", path.read_text())
    ]
    assert matching_files == ["private_names.py"]
