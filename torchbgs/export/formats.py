"""Writers for ONNX files and AOTInductor packages."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from torchbgs.compiler import inductor_patches
from torchbgs.compiler.build import has_module_flag
from torchbgs.compiler.private_names import resolve_name
from torchbgs.functional import barrier


def write_onnx(
    program: torch.export.ExportedProgram,
    path: Path,
    input_names: list[str],
    output_names: list[str],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Convert `program` and write it as one file, with `metadata` as its model properties."""
    from onnxscript import optimizer

    # The full optimizer's pattern rewriting takes minutes on these graphs, and a runtime repeats it anyway.
    converted: Any = torch.onnx.export(
        program, input_names=input_names, output_names=output_names, optimize=False, verbose=False
    )
    optimizer.fold_constants(converted.model)
    optimizer.remove_unused_nodes(converted.model)
    converted.model.metadata_props.update(metadata or {})
    for node in converted.model.graph:  # the tracing records are most of the file, and name local paths
        node.metadata_props.clear()
    converted.save(path, external_data=False)


def write_package(module: nn.Module, inputs: tuple[Tensor, ...], path: Path) -> None:
    """Compile `module` with the options of `Stream`'s kernels, and write the AOTInductor package `path`.

    Args:
        module: the module to trace.
        inputs: its example arguments.
        path: the `.pt2` file.

    Raises:
        ValueError: if there is no C++ compiler.
    """
    from unittest.mock import patch

    try:
        resolve_name("find_cpp_compiler")()
    except RuntimeError as error:
        raise ValueError(f"compile=True needs a C++ compiler: {error}") from error
    with (
        patch.object(barrier, "is_tracing_kernel", True),
        patch.object(barrier, "masked_index", resolve_name("masked_index"), create=True),
    ):
        program = torch.export.export(module, inputs)
    with inductor_patches.order_loops_by_rows() if has_module_flag(module, "by_rows") else nullcontext():
        inductor_patches.compile_package(program, len(inputs), path)
