"""Copies between the host and an accelerator that overlap its kernels. Other devices copy synchronously."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor


def is_asynchronous(device: torch.device) -> bool:
    """Return whether `device` has streams, events and pinned host memory."""
    return device.type in ("cuda", "xpu")


@cache
def get_copy_stream(device: torch.device, direction: str) -> Any:
    """Return a stream for each direction, so that an upload does not queue behind a download."""
    return torch.get_device_module(device).Stream(device)


def upload_frames(frames: Sequence[Tensor], device: torch.device) -> Tensor:
    """Stack host tensors of one shape on `device`, without waiting for it."""
    if not is_asynchronous(device):
        return (frames[0][None] if len(frames) == 1 else torch.stack(list(frames))).to(device)
    # torch's allocator does not reuse pinned memory before the copy from it has finished.
    staging = torch.empty(len(frames), *frames[0].shape, dtype=frames[0].dtype, device="cpu", pin_memory=True)
    torch.stack(list(frames), out=staging)
    module, copy_stream = torch.get_device_module(device), get_copy_stream(device, "upload")
    with module.stream(copy_stream):
        batch = staging.to(device, non_blocking=True)
    module.current_stream(device).wait_stream(copy_stream)
    batch.record_stream(module.current_stream(device))
    return batch


class Download:
    """A copy of `tensor` to the host, which starts when the work that is queued on its device has finished."""

    def __init__(self, tensor: Tensor) -> None:
        self._event = None
        if not is_asynchronous(tensor.device):
            self._result = tensor.cpu()
            return
        module, copy_stream = (
            torch.get_device_module(tensor.device),
            get_copy_stream(tensor.device, "download"),
        )
        copy_stream.wait_stream(module.current_stream(tensor.device))
        with module.stream(copy_stream):
            self._result = tensor.to("cpu", non_blocking=True)
        tensor.record_stream(copy_stream)
        self._event = copy_stream.record_event()

    def is_ready(self) -> bool:
        return self._event is None or self._event.query()

    def get_result(self) -> Tensor:
        """Wait for the copy, and return it. Any thread may call this."""
        if self._event is not None:
            self._event.synchronize()
        return self._result
