"""The description of a kernel to load or build, and its cache key."""

from __future__ import annotations

import hashlib
import os
import platform
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from torchbgs.compiler.signature import compute_source_digest, find_external_modules, get_signature

if TYPE_CHECKING:
    from torchbgs.models.base import BackgroundModel


class TensorSpec(NamedTuple):
    """The layout of one kernel input."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def from_tensor(tensor: Tensor) -> TensorSpec:
        # A contiguous tensor may have any stride where its size is 1, so its strides are normalised.
        layout = torch.contiguous_format if tensor.is_contiguous() else torch.preserve_format
        stride = torch.empty_like(tensor, device="meta", memory_format=layout).stride()
        return TensorSpec(tuple(tensor.shape), stride, tensor.dtype)


@dataclass(frozen=True)
class KernelRequest:
    """Everything that the worker needs to build a kernel.

    Attributes:
        state_names: the state's keys, in the order of the inputs.
        updates_state: False for a frozen stream.
        inputs: the frame, the rate, the state, the two vectors of settings, and the weights.
    """

    model: BackgroundModel
    state_names: tuple[str, ...]
    updates_state: bool
    inputs: tuple[TensorSpec, ...]
    device: torch.device
    thread_count: int

    @property
    def is_keyed_by_source(self) -> bool:
        """Whether `compute_key` covers all of the step's code. Otherwise the worker adds the traced graph."""
        return not find_external_modules(self.model)

    def compute_key(self) -> str:
        """Return the name of the cache directory. Its entries differ only in the input sizes that they accept."""
        module_names = sorted({type(module).__module__ for module in self.model.modules()})
        parts = [
            torch.__version__,
            self.describe_hardware(),
            compute_source_digest("torchbgs.compiler.build", *module_names),
            get_signature(self.model).structure,
            self.state_names,
            self.updates_state,
            [(spec.dtype, len(spec.size)) for spec in self.inputs],
            self.inputs[1].size == (1, 1, 1, 1),
        ]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    def describe_hardware(self) -> object:
        """Return the hardware part of the key. Kernels are not portable, and a cluster may share one cache."""
        if self.device.type != "cpu":
            return self.device, torch.get_device_module(self.device).get_device_name(self.device)
        # torch 2.11, which GPU images ship, reports only the vector ISA.
        get_capabilities = getattr(torch.cpu, "get_capabilities", dict)
        flags = sorted(name for name, value in get_capabilities().items() if value is True)
        vector_isa = torch.backends.cpu.get_cpu_capability(), os.environ.get("ATEN_CPU_CAPABILITY")
        return platform.machine(), platform.libc_ver(), flags, vector_isa, self.thread_count
