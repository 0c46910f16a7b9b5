"""Loads a cached kernel. Its suffix gives the format."""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from torch import Tensor

from torchbgs.compiler import inductor_patches

Kernel = Callable[[list[Tensor]], Tensor]

get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
create_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


@cache
def load_kernel(path: Path) -> Kernel:
    """Return a function from the kernel's inputs to the score. Several threads may call it at once."""
    instance_count = os.cpu_count() or 1
    if path.suffix == ".triton":
        return inductor_patches.load_artifact(path)
    if path.suffix == ".pt2":
        return inductor_patches.load_package(path, instance_count)
    return load_library(path, instance_count)


def load_library(path: Path, instance_count: int) -> Kernel:
    """Bind an AOTInductor library through ctypes, which releases the GIL during a call. torch's loader does not."""
    create_handles, steal_handles = inductor_patches.get_handle_converters()
    library, container, size_t = ctypes.CDLL(str(path)), ctypes.c_void_p(), ctypes.c_size_t
    create_container = library.AOTInductorModelContainerCreateWithDevice
    run_container = library.AOTInductorModelContainerRun
    if create_container(ctypes.byref(container), size_t(instance_count), b"cpu", None):
        raise OSError(f"The kernel {path} failed to initialise.")

    def run_kernel(inputs: list[Tensor]) -> Tensor:
        # The library takes ownership of the input handles, and the caller of the output handle.
        addresses = [get_capsule_pointer(capsule, None) for capsule in create_handles(inputs)]
        handles, output = (ctypes.c_void_p * len(inputs))(*addresses), ctypes.c_void_p()
        input_count, output_count = size_t(len(inputs)), size_t(1)
        if run_container(container, handles, input_count, ctypes.byref(output), output_count, None, None):
            raise RuntimeError(f"The kernel {path} failed, and printed the cause.")
        return steal_handles([create_capsule(output, None, None)])[0]

    return run_kernel
