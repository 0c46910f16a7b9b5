"""Traces and compiles one kernel. It runs in the worker process, because tracing changes process-wide state."""

from __future__ import annotations

import hashlib
import zipfile
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from torchbgs.compiler import inductor_patches
from torchbgs.compiler.aot_cache import find_kernel, store_kernel
from torchbgs.compiler.guards import encode_exact_guard, encode_guard
from torchbgs.compiler.passes import hoist_scalars
from torchbgs.compiler.private_names import resolve_name
from torchbgs.compiler.request import KernelRequest
from torchbgs.compiler.signature import get_signature
from torchbgs.functional import barrier

if TYPE_CHECKING:
    from torchbgs.models.base import BackgroundModel, State


class InPlaceStep(nn.Module):
    """A model's step that writes the new state into the old one."""

    def __init__(self, model: BackgroundModel, updates_state: bool) -> None:
        super().__init__()
        self.model, self.updates_state = model, updates_state

    def forward(self, frame: Tensor, rate: Tensor, state: State) -> Tensor:
        score, changes = self.model.advance(frame, state, rate)
        if self.updates_state:
            for name, tensor in changes.items():
                state[name].copy_(tensor)
        return score


class FunctionalModule(nn.Module):
    """The step as a function of `KernelRequest.inputs`, so that settings and weights are not constants."""

    def __init__(self, request: KernelRequest) -> None:
        super().__init__()
        self.request = request
        signature = get_signature(request.model)
        self.setting_names = [list(signature.floats), list(signature.integers)]
        self.weight_names = [f"model.{name}" for name in signature.weights]

    def forward(self, inputs: list[Tensor]) -> Tensor:
        model, (frame, rate, *other_inputs) = self.request.model, inputs
        remaining_inputs = iter(other_inputs)
        state = dict(zip(self.request.state_names, remaining_inputs))
        for names, vector in zip(self.setting_names, remaining_inputs):
            for index, name in enumerate(names):
                path, _, attribute = name.rpartition(".")
                vars(model.get_submodule(path))[attribute] = vector[index]
        step = InPlaceStep(model, self.request.updates_state)
        weights = dict(zip(self.weight_names, remaining_inputs))
        return torch.func.functional_call(step, weights, (frame, rate, state))


def find_dynamic_dimensions(model: BackgroundModel, state: State) -> list[list[int]]:
    """Return the dimensions that follow the batch or frame size: for the frame, the rate and each state entry."""
    channels = state["rows"].shape[1]
    small, large = (model.start(torch.zeros(scale, channels, 64 * scale, 96 * scale))[1] for scale in (1, 2))
    state_dimensions = [
        [dim for dim, size in enumerate(small[name].shape) if size != large[name].shape[dim]]
        for name in state
    ]
    return [[0, 2, 3], [0, 2, 3], *state_dimensions]


def create_example_inputs(request: KernelRequest) -> list[Tensor]:
    """Return inputs for tracing. On a GPU, where autotuning runs the kernel, their values are valid too."""
    inputs = [
        torch.empty_strided(spec.size, spec.stride, dtype=spec.dtype, device=request.device)
        for spec in request.inputs
    ]
    if request.device.type != "cpu":
        frame = inputs[0].zero_()
        state, signature = request.model.start(frame)[1], get_signature(request.model)
        values = [frame, torch.ones(()), *(state[name] for name in request.state_names)]
        values += [*signature.create_setting_tensors(request.device), *signature.weights.values()]
        for tensor, value in zip(inputs, values):
            tensor.copy_(value)
    return inputs


def trace_step(request: KernelRequest, inputs: list[Tensor]) -> torch.export.ExportedProgram:
    """Export the step with the hints of `functional.barrier` enabled, and on a CPU with dynamic sizes."""
    dynamic_shapes: list[dict[int, object]] = [{} for _ in inputs]
    if request.device.type == "cpu" and not has_module_flag(request.model, "compile_per_size"):
        dimensions = find_dynamic_dimensions(request.model, dict(zip(request.state_names, inputs[2:])))
        for dynamic_shape, tensor, dims in zip(dynamic_shapes, inputs, dimensions):
            dynamic_shape.update({dim: torch.export.Dim.AUTO for dim in dims if tensor.shape[dim] > 1})
    barrier.masked_index = resolve_name("masked_index")
    barrier.is_tracing_kernel = True
    return torch.export.export(FunctionalModule(request), (inputs,), dynamic_shapes=(dynamic_shapes,))


def compute_graph_digest(program: torch.export.ExportedProgram) -> str:
    constants = {name: tensor.tolist() for name, tensor in program.constants.items()}
    graphs = [module.code for module in program.graph_module.modules()]
    return hashlib.sha256(repr((graphs, constants)).encode()).hexdigest()[:16]


def has_module_flag(model: nn.Module, flag: str) -> bool:
    """Return whether the attribute `flag` is true on `model` or on any of its submodules."""
    return any(getattr(module, flag, False) for module in model.modules())


def extract_library(package_path: Path) -> Path:
    """Return the package's shared library, or the package itself if it calls operators written in Python."""
    with zipfile.ZipFile(package_path) as archive:
        names = archive.namelist()
        if any(name.endswith(".wrapper.json") for name in names):
            return package_path
        (library,) = [name for name in names if name.endswith((".so", ".pyd"))]
        return Path(archive.extract(library, package_path.parent))


@torch.no_grad()
def build_kernel(request: KernelRequest, directory: Path, scratch_directory: Path) -> Path:
    """Compile `request` into the cache directory `directory`, and return the kernel's path."""
    is_cpu = request.device.type == "cpu"
    if is_cpu:
        resolve_name("find_cpp_compiler")()  # fail before tracing if there is none
    torch.set_num_threads(request.thread_count)
    by_rows = is_cpu and has_module_flag(request.model, "by_rows")
    with (
        inductor_patches.reduce_compile_time(),
        inductor_patches.order_loops_by_rows() if by_rows else nullcontext(),
    ):
        inputs = create_example_inputs(request)
        program = trace_step(request, inputs)
        if not request.is_keyed_by_source:
            directory = directory.with_name(f"{directory.name}-{compute_graph_digest(program)}")
            if cached_path := find_kernel(directory, request.inputs):
                return cached_path
        guard = encode_exact_guard(request.inputs)
        if is_cpu:
            hoist_scalars(program.graph_module)
            package_path = scratch_directory / "kernel.pt2"
            expression = inductor_patches.compile_package(program, len(inputs), package_path)
            path, guard = extract_library(package_path), ["Or", guard, encode_guard(expression)]
        else:
            path = scratch_directory / "kernel.triton"
            inductor_patches.compile_artifact(program, inputs, path)
    return store_kernel(directory, guard, path.read_bytes(), path.suffix)
