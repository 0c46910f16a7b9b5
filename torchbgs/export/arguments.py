"""Validation of `export`'s arguments, and the example inputs that they describe."""

from collections.abc import Sequence
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from torchbgs.features.gate import PSNRGate
from torchbgs.models.base import BackgroundModel, get_frame_shape
from torchbgs.models.samples.bank import SampleModel
from torchbgs.stream import Stream
from torchbgs.utils.validation import validate_integer

DTYPES = {"uint8": torch.uint8, "uint16": torch.uint16, "float32": torch.float32}
# Tracing would specialise on a size of 1, or on two equal sizes.
DYNAMIC_EXAMPLE_SHAPE = (2, 141, 150)


def validate_exportable(model: nn.Module, suffix: str) -> None:
    """Raise ValueError, naming the module, if the format of `suffix` cannot represent a part of `model`."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a background model, a Stream or an nn.Module, got {model!r}.")
    for module in model.modules():
        if isinstance(module, PSNRGate) and module.metric == "ssim":
            raise ValueError("The SSIM gate cannot be exported: it runs on kornia. Use metric='psnr'.")
        message = f"{type(module).__name__} cannot be exported to {suffix}: {{}}. Export it to .pt instead."
        if suffix != ".pt" and not getattr(module, "static_shapes", True):
            raise ValueError(message.format("the work in its step depends on the data"))
        if suffix == ".onnx" and isinstance(module, SampleModel):
            raise ValueError(message.format("its sample bank shifts signed integers, which ONNX cannot"))
    if suffix == ".onnx" and not find_spec("onnxscript"):
        raise ValueError("ONNX export needs onnxscript: install torchbgs with its onnx extra.")


def validate_options(
    model: nn.Module,
    suffix: str,
    channels: int,
    dtype: str,
    shape: Sequence[int] | None,
    example_inputs: object,
    controls: Sequence[str] | None,
    compile: bool,
) -> None:
    """Raise ValueError if an argument of `export` is out of range, or would have no effect."""
    is_model = isinstance(model, BackgroundModel)
    if dtype not in DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, got {dtype!r}.")
    validate_integer(1, channels=channels)
    if shape is not None:
        if not (isinstance(shape, Sequence) and len(shape) in ((3,) if is_model else (3, 4))):
            alternative = "" if is_model else " or [batch,time,height,width]"
            raise ValueError(f"shape must be [batch,height,width]{alternative}, got {shape!r}.")
        validate_integer(
            1, **dict(zip(("width", "height", "time")[: len(shape) - 1] + ("batch",), shape[::-1]))
        )
        if example_inputs is not None:
            raise ValueError("Pass either shape or example_inputs, not both.")
    if not isinstance(compile, bool):
        raise ValueError(f"compile must be True or False, got {compile!r}.")
    if compile and suffix != ".pt2":
        raise ValueError(f"compile=True writes an AOTInductor package: use the suffix .pt2, not {suffix}.")
    if controls is not None and (isinstance(controls, str) or not isinstance(controls, Sequence)):
        raise ValueError(f"controls must be a list of names, such as [reset], got {controls!r}.")
    if controls and suffix == ".pt":
        raise ValueError(
            "controls applies to .pt2 and .onnx files. A .pt stream has all of Stream's controls."
        )
    if is_model and suffix != ".pt" and (controls or compile or example_inputs is not None):
        raise ValueError("controls, compile and example_inputs need a stream: export Stream(model).")


def create_example_inputs(
    model: nn.Module,
    channels: int,
    dtype: str,
    shape: Sequence[int] | None,
    example_inputs: Tensor | Sequence[Tensor] | None,
) -> tuple[Tensor, ...]:
    """Return the positional arguments with which `model` is traced, on the CPU."""
    if example_inputs is not None:
        return tuple(tensor.cpu() for tensor in normalize_example_inputs(example_inputs))
    if isinstance(model, Stream) and model.state:
        state_shape = get_frame_shape(model.state)
        channels = state_shape[1]
        if shape is None:
            return (torch.zeros(state_shape if model.batched else state_shape[1:], dtype=DTYPES[dtype]),)
    if shape is None and not isinstance(model, BackgroundModel):
        raise ValueError(
            f"A .pt2 or .onnx file of this {type(model).__name__} has one input size: pass "
            "shape=[batch,height,width], or example_inputs."
        )
    *leading, height, width = shape or DYNAMIC_EXAMPLE_SHAPE
    for module in model.modules():
        if isinstance(module, BackgroundModel):
            module.check_size([leading[0], channels, height, width], torch.device("cpu"))
    return (torch.zeros(*leading, channels, height, width, dtype=DTYPES[dtype]),)


def normalize_example_inputs(example_inputs: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Return `example_inputs` as a tuple of plain, detached, contiguous tensors."""
    inputs = tuple(example_inputs) if isinstance(example_inputs, Sequence) else (example_inputs,)
    if not inputs or not all(isinstance(each, Tensor) for each in inputs):
        raise TypeError("example_inputs must be a tensor, or a tuple of tensors.")
    # A copy, because a saved view would carry its whole storage into the file.
    return tuple(
        each.as_subclass(Tensor).detach().clone(memory_format=torch.contiguous_format) for each in inputs
    )
