"""The mapping between a stream's attributes and the sections of a saved file."""

from typing import TYPE_CHECKING

import torch

from torchbgs import storage

if TYPE_CHECKING:
    from torchbgs.stream import Stream

SAVED_CONTROLS: dict[str, type] = {
    "check_values": bool,
    "learning_rate": float,
    "threshold": float,
    "frozen": bool,
    "restarting": list,
    "pixels_seen": int,
    "batched": bool,
}


def save_stream(stream: "Stream", path: storage.FilePath) -> None:
    controls = {name: kind(getattr(stream, name)) for name, kind in SAVED_CONTROLS.items()}
    tensors = {f"state/{name}": tensor for name, tensor in stream.state.items()}
    if stream.roi is not None:
        tensors["roi"] = torch.as_tensor(stream.roi)
    storage.write_file(path, stream.model, {**controls, "compiles": stream.compiles}, tensors)


def load_stream(stream_class: type["Stream"], path: storage.FilePath, compile: bool | None) -> "Stream":
    model, controls, tensors = storage.read_file(path)
    if not controls:
        return stream_class(model, compile)
    stream = stream_class(model, controls["compiles"] if compile is None else compile)
    for name, kind in SAVED_CONTROLS.items():
        setattr(stream, name, kind(controls[name]))
    stream.roi = tensors.get("roi")
    stream.state = storage.select_section(tensors, "state/")
    return stream
