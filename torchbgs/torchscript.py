"""The adapter to TorchScript, whose public Python entry points torch 2.16 removed."""

import os
import pkgutil
import warnings
from pathlib import Path
from typing import Any

from torch import nn
from torch.jit.frontend import FrontendError

SCRIPT_FUNCTION = "torch.jit._script:script"
LOAD_FUNCTION = "torch.jit._serialization:load"


def call_entry_point(name: str, *arguments: Any) -> Any:
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"This torch release has no TorchScript ({name} is missing). Export to .pt2 instead."
        ) from error
    with warnings.catch_warnings():
        # The caller chose this format, and the manual states its deprecation.
        warnings.filterwarnings("ignore", message=r"(?s).*(torch\.jit|TorchScript)")
        return function(*arguments)


def save_torchscript(module: nn.Module, path: Path) -> None:
    """Script `module` and write it to `path`.

    Raises:
        ValueError: if TorchScript cannot compile the module's code.
    """
    try:
        scripted = call_entry_point(SCRIPT_FUNCTION, module)
    except (RuntimeError, FrontendError) as error:
        raise ValueError(
            f"TorchScript cannot compile {type(module).__name__}. Annotate the types of its methods' "
            f"arguments, or export to .pt2 instead. {error}"
        ) from error
    path.write_bytes(scripted.save_to_buffer())


def load_torchscript(path: str | os.PathLike[str]) -> Any:
    """Load a `.pt` file that `export` wrote. A TorchScript file is a program: load only files that you trust.

    Args:
        path: the file.

    Returns:
        The scripted `Stream` or network.

    Raises:
        ValueError: if the installed torch has no TorchScript.
    """
    with open(path, "rb") as file:
        return call_entry_point(LOAD_FUNCTION, file)
