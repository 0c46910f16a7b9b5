"""The file format of saved models and streams: safetensors, with the settings as JSON in its metadata."""

import json
import os
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from torchbgs.models import BackgroundModel
from torchbgs.utils.atomic import write_atomically
from torchbgs.utils.settings import Setting

FORMAT_VERSION = 1

FilePath = str | os.PathLike[str]


def save_model(model: BackgroundModel, path: FilePath) -> None:
    """Write a model's settings and weights, atomically.

    Args:
        model: any background model.
        path: the safetensors file to write.

    Raises:
        OSError: if the file cannot be written. An existing file is then unchanged.
        ValueError: if a trained setting is out of its range, so that the file would not load.
    """
    write_file(path, model, {}, {})


def load_model(path: FilePath) -> BackgroundModel:
    """Load a model onto the CPU. No code from the file runs.

    Args:
        path: a file from `save_model`, `Stream.save` or `torchbgs fit`.

    Returns:
        The model, with its saved settings and weights.

    Raises:
        ValueError: if the file is damaged, has a newer format, or names a class that is not imported.
    """
    return read_file(path)[0]


def write_file(
    path: FilePath, model: BackgroundModel, controls: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    tensors = tensors | {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    # Copies, because safetensors refuses views and tensors that share memory.
    tensors = {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    contents = json.dumps({"model": encode_setting(model), "controls": controls})
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "torchbgs": contents,
        "crc32": compute_checksum(contents, tensors),
    }
    with write_atomically(path) as temporary_path:
        try:
            save_file(tensors, temporary_path, metadata)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error


def read_file(path: FilePath) -> tuple[BackgroundModel, dict[str, Any], dict[str, Tensor]]:
    """Return the model, a stream's controls (none for a model alone) and all tensors."""
    if os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a directory. Pass the .safetensors file in it.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            # Cloned, because the file is mapped and may be overwritten later.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a saved stream or model: {error}") from error
    if "torchbgs" not in metadata:
        raise ValueError(f"{path} is not a stream or model saved by torchbgs.")
    if metadata.get("format_version") != str(FORMAT_VERSION):
        raise ValueError(
            f"{path} has format version {metadata.get('format_version')}, newer than this release's "
            f"{FORMAT_VERSION}. Upgrade torchbgs."
        )
    if metadata.get("crc32") != compute_checksum(metadata["torchbgs"], tensors):
        raise ValueError(f"{path} is damaged: its checksum does not match its contents.")
    contents = json.loads(metadata["torchbgs"])
    model = decode_setting(contents["model"])
    model.load_state_dict(select_section(tensors, "model/"))
    return model, contents["controls"], tensors


def select_section(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def compute_checksum(contents: str, tensors: dict[str, Tensor]) -> str:
    crc = zlib.crc32(contents.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, crc)
    return str(crc)


def encode_setting(value: Any) -> Any:
    """Return a setting as JSON data. A model is encoded as its class name and its own settings."""
    if not isinstance(value, BackgroundModel):
        return value
    settings = value.settings()
    for name, record in value.SETTINGS.items():
        if isinstance(record, Setting) and name in settings:  # an optimizer may have left the valid range
            record.convert(value, name, settings[name])
    encoded = {"class": type(value).__name__, "settings": {k: encode_setting(v) for k, v in settings.items()}}
    return encoded if is_builtin_class(type(value)) else encoded | {"module": type(value).__module__}


def decode_setting(value: Any) -> Any:
    """Invert `encode_setting`. Only models that are already imported can be named, so a file runs no code."""
    if not (isinstance(value, dict) and {"class", "settings"} <= value.keys()):
        return value
    model_class = find_model_class(value["class"], value.get("module"))
    return model_class(**{name: decode_setting(setting) for name, setting in value["settings"].items()})


def is_builtin_class(model_class: type) -> bool:
    return model_class.__module__.startswith("torchbgs.")


def find_model_class(name: str, module: str | None) -> type[BackgroundModel]:
    """Return the imported class `name`, preferably from `module`, which is None for this package's models."""
    classes = [each for each in iterate_subclasses(BackgroundModel) if each.__name__ == name]
    if module is None:  # release 0.1 recorded no module for a user's class either
        classes.sort(key=is_builtin_class)
    else:  # the class may have moved, for example out of `__main__`
        classes = [each for each in classes if not is_builtin_class(each)]
        classes.sort(key=lambda each: each.__module__ == module)
    if not classes:
        raise ValueError(
            f"The file holds the unknown model {name!r}. Import it first, pass "
            f"model={module if module not in (None, '__main__') else 'MODULE'}.{name} to the command, "
            "or upgrade torchbgs."
        )
    return classes[-1]


def iterate_subclasses(kind: type[BackgroundModel]) -> Iterator[type[BackgroundModel]]:
    for child in kind.__subclasses__():
        yield from iterate_subclasses(child)
        yield child
