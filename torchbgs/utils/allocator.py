"""Allocation of frame-sized tensors on a CPU, where page faults can take longer than a step."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

MIN_HUGE_PAGE_BYTES = 2**22  # NumPy's threshold for `madvise(MADV_HUGEPAGE)`
ALIGNMENT = 64


def allocate_tensor(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return an uninitialised tensor. A large one on a CPU gets huge pages, whose first write is six times faster."""
    byte_count = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or byte_count < MIN_HUGE_PAGE_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    try:
        block = np.empty(byte_count + ALIGNMENT, np.uint8)
    except MemoryError:  # torch raises its own error type
        return torch.empty(shape, dtype=dtype, device=device)
    start = -block.ctypes.data % ALIGNMENT
    storage = torch.from_numpy(block[start : start + byte_count]).untyped_storage()
    return torch.empty(0, dtype=dtype, device=device).set_(storage).resize_(shape)


def raise_mmap_threshold() -> None:
    """Allocate and free an untouched block, which raises glibc's dynamic mmap threshold to nearly its maximum.

    Otherwise glibc unmaps a step's temporaries after each frame, and page faults double the time.
    """
    torch.empty(33_400_000, dtype=torch.uint8, device="cpu")
