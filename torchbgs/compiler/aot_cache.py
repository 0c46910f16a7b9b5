"""The kernels on disk: one directory for each key, and one entry for each range of input sizes.

An entry is `DIGEST.json`, its guard, and `DIGEST.SUFFIX`, its kernel. DIGEST is the SHA-256 of both.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from torchbgs.compiler.guards import evaluate_guard
from torchbgs.compiler.request import TensorSpec
from torchbgs.utils.atomic import write_atomically

MAX_CACHE_BYTES = 2**30


def get_cache_directory() -> Path:
    """Return `torchbgs` under TORCHINDUCTOR_CACHE_DIR if the user set that, else under torch's home directory."""
    configured = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", ""))
    # Inductor sets the variable to its own default, in the shared temporary directory, which is not private.
    is_default = configured.parent == Path(tempfile.gettempdir()) and configured.name.startswith(
        "torchinductor_"
    )
    root = Path(torch.hub.get_dir()).parent if is_default or not configured.name else configured
    return root.absolute() / "torchbgs"


def find_kernel(directory: Path, inputs: Sequence[TensorSpec]) -> Path | None:
    """Return an intact kernel in `directory` that accepts `inputs`, or None. Damaged entries are deleted."""
    for guard_path in directory.glob("[!.]*.json"):
        paths = list(directory.glob(f"{guard_path.stem}.*"))
        try:
            (kernel_path,) = set(paths) - {guard_path}
            guard = guard_path.read_bytes()
            if compute_digest(guard, kernel_path.read_bytes()) != guard_path.stem:
                raise ValueError("checksum mismatch")
        except (OSError, ValueError):
            delete_files(paths)
            continue
        if evaluate_guard(json.loads(guard), inputs):
            with suppress(OSError):  # a read-only cache is usable
                kernel_path.touch()
            return kernel_path
    return None


def store_kernel(directory: Path, guard: Any, kernel: bytes, suffix: str) -> Path:
    """Add an entry to `directory`, evict the least recently used ones if needed, and return the kernel's path."""
    encoded_guard = json.dumps(guard, separators=(",", ":")).encode()
    kernel_path = directory / (compute_digest(encoded_guard, kernel) + suffix)
    # The guard is written last, because readers find entries by it.
    for path, contents in [(kernel_path, kernel), (kernel_path.with_suffix(".json"), encoded_guard)]:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(contents)
    evict_kernels(directory.parent, MAX_CACHE_BYTES)
    return kernel_path


def evict_kernels(cache_directory: Path, max_bytes: int) -> None:
    """Delete the least recently used entries until the kernels fit in `max_bytes`. The newest is always kept."""
    kernels = []
    for path in cache_directory.glob("*/*.*"):
        if path.suffix not in (".json", ".lock"):
            with suppress(FileNotFoundError):
                kernels.append((path.stat().st_mtime, path.stat().st_size, path))
    total_bytes = 0
    for index, (_, size, path) in enumerate(sorted(kernels, reverse=True)):
        total_bytes += size
        if index > 0 and total_bytes > max_bytes:
            delete_files([path.with_suffix(".json"), path])


def compute_digest(guard: bytes, kernel: bytes) -> str:
    return hashlib.sha256(guard + kernel).hexdigest()


def delete_files(paths: Sequence[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
