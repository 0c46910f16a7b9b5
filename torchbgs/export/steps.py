"""The two-file export of a background model: its first state, and its pure step."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from torchbgs.compiler.build import find_dynamic_dimensions
from torchbgs.export.formats import write_onnx
from torchbgs.models.base import BackgroundModel, State


class StartModule(nn.Module):
    def __init__(self, model: BackgroundModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, frame: Tensor) -> tuple[Tensor, State]:
        return self.model.start(frame)


class StepModule(StartModule):
    def forward(self, frame: Tensor, state: State) -> tuple[Tensor, State]:  # type: ignore[override]
        score, next_state = self.model.process_frame(frame, state)
        # An ONNX value has one name, so an unchanged entry cannot be both an input and an output.
        return score, {name: new.clone() if new is state[name] else new for name, new in next_state.items()}


def trace_programs(
    model: BackgroundModel, frame: Tensor, any_size: bool
) -> tuple[ExportedProgram, ExportedProgram]:
    """Return the step and the start of `model`, for frames like `frame` or, if `any_size`, of any size."""
    _, state = model(frame)
    dynamic = [
        dict.fromkeys(each if any_size else [], torch.export.Dim.DYNAMIC)
        for each in find_dynamic_dimensions(model, state)
    ]
    frame_sizes, state_sizes = dynamic[0], dict(zip(state, dynamic[2:]))
    step = torch.export.export(
        StepModule(model).eval(), (frame, state), dynamic_shapes=(frame_sizes, state_sizes)
    )
    start = torch.export.export(StartModule(model).eval(), (frame,), dynamic_shapes=(frame_sizes,))
    return step, start


def write_step_graphs(
    model: BackgroundModel, frame: Tensor, any_size: bool, step_path: Path, start_path: Path
) -> None:
    """Write the programs of `trace_programs`, in the format of the paths' suffix."""
    step, start = trace_programs(model, frame, any_size)
    _, state = step.example_inputs[0]
    if step_path.suffix == ".onnx":
        write_onnx(step, step_path, ["frame", *state], ["score", *(f"next.{name}" for name in state)])
        write_onnx(start, start_path, ["frame"], ["score", *state])
    else:
        step.example_inputs = ((frame, share_storage(state)), {})
        torch.export.save(step, step_path)
        torch.export.save(start, start_path)


def share_storage(state: State) -> State:
    """Return tensors like `state` with one storage per dtype. AOTInductor needs only an example's layout."""
    by_size = sorted(state.values(), key=Tensor.numel)
    storages = {tensor.dtype: tensor.new_ones(tensor.numel()) for tensor in by_size}
    return {
        name: storages[tensor.dtype][: tensor.numel()].view(tensor.shape) for name, tensor in state.items()
    }
