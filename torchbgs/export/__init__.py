"""Models, streams and networks as files that run without torchbgs."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn

from torchbgs.compiler.inductor_patches import reduce_compile_time
from torchbgs.export.arguments import create_example_inputs, validate_exportable, validate_options
from torchbgs.export.networks import write_network, write_scripted
from torchbgs.export.stateful import make_stateful as make_stateful
from torchbgs.export.steps import write_step_graphs
from torchbgs.models.base import BackgroundModel
from torchbgs.stream import Stream
from torchbgs.torchscript import load_torchscript as load_torchscript
from torchbgs.utils.atomic import write_atomically


def export(
    model: nn.Module,
    path: str | os.PathLike[str],
    channels: int = 3,
    dtype: str = "uint8",
    shape: Sequence[int] | None = None,
    *,
    example_inputs: Tensor | Sequence[Tensor] | None = None,
    controls: Sequence[str] | None = None,
    compile: bool = False,
) -> list[Path]:
    """Write a copy of `model`, in eval mode and on the CPU, in the format that the suffix of `path` names.

    Args:
        model: a background model; a `Stream`, with its state and controls; or any network that contains them.
        path: `.pt` (TorchScript), `.pt2` (torch.export) or `.onnx`. For a background model, the last two hold
            the pure step, and a second file, `NAME.start.SUFFIX`, computes the first state.
        channels, dtype: those of the frames of a `.pt2` or `.onnx` file. A stream's state overrides `channels`.
        shape: (B,H,W) of frames, or (B,T,H,W) of clips. With None, a background model accepts any size, and a
            stream that has a state keeps its size.
        example_inputs: the positional arguments of a stream or network, instead of the three above.
        controls: the inputs that follow the frames of a stateful `.pt2` or `.onnx` file, of "reset", "rate",
            "hold" and "roi". By default `.pt2` has none, and `.onnx` has all that apply.
        compile: write a stream or network as an AOTInductor package for this CPU. `path` must end in `.pt2`.

    Returns:
        The files written.

    Raises:
        TypeError: if `model` is not a module.
        ValueError: if an argument is invalid, or the format cannot represent the model.
    """
    paths = get_export_paths(path, model)
    suffix = paths[0].suffix
    validate_exportable(model, suffix)
    validate_options(model, suffix, channels, dtype, shape, example_inputs, controls, compile)
    model = deepcopy(model).cpu().eval().requires_grad_(False)
    with ExitStack() as stack:
        temporary_paths = [stack.enter_context(write_atomically(each)) for each in paths]
        if suffix == ".pt":
            write_scripted(Stream(model) if isinstance(model, BackgroundModel) else model, temporary_paths[0])
            return paths
        inputs = create_example_inputs(model, channels, dtype, shape, example_inputs)
        with reduce_compile_time(), torch.no_grad():
            if isinstance(model, BackgroundModel):
                write_step_graphs(model, inputs[0], shape is None, *temporary_paths)
            else:
                write_network(model, inputs, controls, compile, temporary_paths[0])
    return paths


def get_export_paths(path: str | os.PathLike[str], model: nn.Module) -> list[Path]:
    """Return the files that `export(model, path)` writes."""
    path = Path(path)
    if path.suffix not in (".pt", ".pt2", ".onnx"):
        raise ValueError(f"{path} must end in .pt (TorchScript), .pt2 (torch.export) or .onnx.")
    has_start_file = path.suffix != ".pt" and isinstance(model, BackgroundModel)
    return [path, path.with_suffix(f".start{path.suffix}")] if has_start_file else [path]
