"""Every private torch name that the compiler uses. Each goes through `resolve_name`, and a test checks all."""

import pkgutil
from typing import Any

PRIVATE_NAMES = {
    "artifact": "torch._inductor.standalone_compile:CompiledArtifact",
    "compile_artifact": "torch._inductor.standalone_compile:standalone_compile",
    "compile_package": "torch._inductor:aoti_compile_and_package",
    "count_dispatch_modes": "torch._C:_len_torch_dispatch_stack",
    "cpp_scheduling": "torch._inductor.codegen.cpp:CppScheduling",
    "cpp_vector_kernel": "torch._inductor.codegen.cpp:CppVecKernel",
    "cpp_vector_operations": "torch._inductor.codegen.cpp:CppVecOverrides",
    "cpp_wrapper": "torch._inductor.codegen.cpp_wrapper_cpu:CppWrapperCpu",
    "create_handles": "torch._C:_aoti.unsafe_alloc_void_ptrs_from_tensors",
    "dynamo_config": "torch._dynamo.config",
    "find_cpp_compiler": "torch._inductor.cpp_builder:get_cpp_compiler",
    "graph_lowering": "torch._inductor.graph:GraphLowering",
    "inductor_config": "torch._inductor.config",
    "ir": "torch._inductor.ir",
    "kernel_group": "torch._inductor.codegen.cpp:KernelGroup",
    "masked_index": "torch:ops.aten._unsafe_masked_index",
    "ordered_effect": "torch._library.effects:EffectType.ORDERED",
    "package_loader": "torch._C:_aoti.AOTIModelPackageLoader",
    "scheduler": "torch._inductor.scheduler",
    "set_replacement": "torch.fx.experimental.symbolic_shapes:ShapeEnv._set_replacement",
    # The function for a single handle never frees it.
    "steal_handles": "torch._C:_aoti.alloc_tensors_by_stealing_from_void_ptrs",
    "virtualized": "torch._inductor.virtualized:V",
}


def resolve_name(name: str) -> Any:
    """Return the torch object that `PRIVATE_NAMES[name]` refers to."""
    return pkgutil.resolve_name(PRIVATE_NAMES[name])
