"""The one-file export of a stream, or of a network that contains this package's modules."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from torchbgs.export.formats import write_onnx, write_package
from torchbgs.export.stateful import ExplicitStateModule, StatefulModule
from torchbgs.storage import encode_setting
from torchbgs.stream import Stream
from torchbgs.stream.persistence import SAVED_CONTROLS
from torchbgs.torchscript import save_torchscript

ONNX_FORMAT_VERSION = 1


def write_scripted(network: nn.Module, path: Path) -> None:
    """Script `network`, with the state and the controls of its streams."""
    for module in network.modules():
        if isinstance(module, Stream):  # TorchScript fixes each attribute to the type of its value
            for name, kind in SAVED_CONTROLS.items():
                setattr(module, name, kind(getattr(module, name)))
            module.roi = None if module.roi is None else torch.as_tensor(module.roi).cpu()
            module.score = torch.empty(0)
    save_torchscript(network, path)


def write_network(
    network: nn.Module, inputs: tuple[Tensor, ...], controls: Sequence[str] | None, compile: bool, path: Path
) -> None:
    """Write `network`, which this modifies, as a `.pt2` or `.onnx` file. The arguments are those of `export`."""
    stateful = StatefulModule(network, inputs, controls or ()).eval()
    if path.suffix == ".onnx":
        if controls is None:
            stateful.set_controls(stateful.list_applicable_controls(), inputs)
        write_stateful_onnx(ExplicitStateModule(stateful).eval(), path)
    elif compile:
        write_package(stateful, stateful.example_inputs, path)
    else:
        program = torch.export.export(stateful, stateful.example_inputs)
        with warnings.catch_warnings():
            # It is about permuted buffers, as in a sample bank, and applies to other devices than the CPU.
            warnings.filterwarnings("ignore", message="No complete tensor found")
            torch.export.save(program, path)


def number_names(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{index}" for index in range(count)]


def write_stateful_onnx(module: ExplicitStateModule, path: Path) -> None:
    stateful = module.stateful
    input_names = number_names("frame" if module.is_stream else "input", stateful.input_count)
    output_names = ["mask", "score"] if module.is_stream else number_names("output", stateful.output_count)
    state_outputs = {name: f"next.{name}" for name in module.state_names}
    streams = [
        {
            "model": encode_setting(stream.model),
            "frame_shape": stream.frame_shape,
            "has_background": stream.has_background,
            **{name: getattr(stream, name) for name in ("threshold", "learning_rate", "frozen")},
        }
        for stream in stateful.get_streams()
    ]
    metadata = {
        "torchbgs.format_version": ONNX_FORMAT_VERSION,
        "torchbgs.controls": stateful.controls,
        "torchbgs.state": state_outputs,
        "torchbgs.streams": streams,
    }
    write_onnx(
        torch.export.export(module, module.example_inputs),
        path,
        [*input_names, *stateful.controls, *state_outputs],
        [*output_names, *state_outputs.values()],
        {key: json.dumps(value, default=str) for key, value in metadata.items()},
    )
