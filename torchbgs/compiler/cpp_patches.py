"""Changes to the C++ that Inductor generates. Each affects the speed of a kernel and not its result."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from torchbgs.compiler.branches import insert_branches
from torchbgs.compiler.private_names import resolve_name


@contextmanager
def patch_cpp_generator() -> Iterator[None]:
    """Apply every patch of this module."""
    with (
        load_vectors_directly(),
        prefetch_masked_loads(),
        reinterpret_vectors_directly(),
        allocate_huge_pages(),
        branch_on_selections(),
    ):
        yield


@contextmanager
def load_vectors_directly() -> Iterator[None]:
    """With AVX2, load 8 integers with one instruction.

    Inductor passes a count even for a whole vector. The integer types then copy through the stack, and every
    load stalls on store forwarding.
    """
    kernel_class = resolve_name("cpp_vector_kernel")
    get_default_line = kernel_class._get_vec_load_line

    def get_load_line(*arguments: Any, **keywords: Any) -> str:
        line = get_default_line(*arguments, **keywords)
        if torch.backends.cpu.get_cpu_capability() != "AVX2":
            return line
        for type_name, method in [("uint8_t", "loadu_one_fourth"), ("int32_t", "loadu")]:
            pattern = rf"^(at::vec::Vectorized<{type_name}>::)loadu(\(.*), static_cast<int64_t>\(8\)\)$"
            line = re.sub(pattern, rf"\1{method}\2)", line)
        return line

    with patch.object(kernel_class, "_get_vec_load_line", get_load_line):
        yield


@contextmanager
def prefetch_masked_loads() -> Iterator[None]:
    """At each masked load of integers, prefetch the same columns for a later iteration of the enclosing loop.

    A sample bank is read only at undecided pixels, which the hardware cannot predict. The next slots are read at
    the same columns.
    """
    kernel_class = resolve_name("cpp_vector_kernel")
    get_default_line = kernel_class._get_vec_load_line

    def get_load_line(kernel: Any, pointer: str, index: Any, dtype: torch.dtype, mask: Any = None) -> str:
        line = get_default_line(kernel, pointer, index, dtype, mask)
        if sys.platform == "win32" or mask is None or dtype != torch.int32 or len(kernel.itervars) < 3:
            return line
        outer = kernel.itervars[-2]
        if outer not in index.free_symbols or kernel.is_reduction:
            return line
        return (
            f"(__builtin_prefetch({pointer} + {kernel.index_to_str(index.subs(outer, outer + 2))}), {line})"
        )

    with patch.object(kernel_class, "_get_vec_load_line", get_load_line):
        yield


@contextmanager
def reinterpret_vectors_directly() -> Iterator[None]:
    """Reinterpret float32 as int32, or the reverse, in a register. Inductor copies each element through the stack."""
    operations, type_names = (
        resolve_name("cpp_vector_operations"),
        {torch.float32: "float", torch.int32: "int"},
    )
    reinterpret_elements = operations.to_dtype_bitcast

    def reinterpret(value: Any, dtype: torch.dtype, src_dtype: torch.dtype) -> Any:
        kernel = resolve_name("virtualized").kernel
        if {dtype, src_dtype} == type_names.keys() and value.is_vec and kernel._get_num_vectors(dtype) == 1:
            return f"at::vec::cast<{type_names[dtype]}>({value})"
        return reinterpret_elements(value, dtype, src_dtype)

    with patch.object(operations, "to_dtype_bitcast", staticmethod(reinterpret)):
        yield


@contextmanager
def allocate_huge_pages() -> Iterator[None]:
    """On Linux, request huge pages for each temporary of 32 MB or more, which glibc maps anew in every step."""
    wrapper_class = resolve_name("cpp_wrapper")
    generate_allocation = wrapper_class.make_allocation

    def make_allocation(wrapper: Any, name: str, *arguments: Any, **keywords: Any) -> str:
        advice = (
            f"{{ void* data; int64_t size; aoti_torch_get_storage_size({name}, &size); if (size >= 32000000) {{ "
            f"aoti_torch_get_data_ptr({name}, &data); "
            "madvise((void*)((uintptr_t)data & -getpagesize()), size, MADV_HUGEPAGE); } }"
        )
        allocation = generate_allocation(wrapper, name, *arguments, **keywords)
        return f"{allocation} {advice}" if sys.platform == "linux" else allocation

    with patch.object(wrapper_class, "make_allocation", make_allocation):
        yield


@contextmanager
def branch_on_selections() -> Iterator[None]:
    """Pass the source of each C++ function through `insert_branches`."""
    group_class = resolve_name("kernel_group")
    generate_source = group_class.codegen_group
    with patch.object(group_class, "codegen_group", lambda *args: insert_branches(generate_source(*args))):
        yield
