"""Models that the command line names as `model=MODULE.Class`. No file can cause such an import."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module, invalidate_caches
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ValueType

import torchbgs

# The classes that a command line has named, by that name.
USER_MODELS: dict[str, type] = {}


def list_override_values(overrides: Sequence[str], key: str) -> list[str]:
    """Return the values that `overrides` give to `key`, including those of a sweep, except null."""
    values: list[Any] = []
    matches = [override for override in overrides if override.startswith(f"{key}=")]
    for override in OverridesParser.create().parse_overrides(matches):
        if not override.is_sweep_override():
            values.append(override.value())
        elif override.is_discrete_sweep() and override.value_type != ValueType.GLOB_CHOICE_SWEEP:
            values += override.sweep_iterator()
    return [str(getattr(value, "text", value)) for value in values if value is not None]


def list_user_model_names(overrides: Sequence[str]) -> list[str]:
    """Return the dotted names among the values of `model`."""
    names = list_override_values(overrides, "model")
    return [name for name in names if "." in name and all(map(str.isidentifier, name.split(".")))]


def import_user_model(name: str) -> type:
    """Import the class `name`, from the working directory or else from `sys.path`.

    Raises:
        ValueError: if the module or the class does not exist, or the class is not a `BackgroundModel`.
    """
    module_name, _, class_name = name.rpartition(".")
    directory = os.getcwd()
    if directory not in sys.path:  # the compiler's process and spawned ranks inherit `sys.path`
        sys.path.append(directory)
    sys.path.insert(0, directory)  # only for this import, so that it shadows no library that loads later
    invalidate_caches()
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        raise ValueError(f"cannot import model={name} from {directory}: {error}") from error
    finally:
        sys.path.remove(directory)
    model_class = getattr(module, class_name, None)
    if not (isinstance(model_class, type) and issubclass(model_class, torchbgs.BackgroundModel)):
        location = getattr(module, "__file__", None) or module_name
        raise ValueError(f"model={name}: {location} has no BackgroundModel subclass named {class_name}")
    USER_MODELS[name] = model_class
    return model_class
