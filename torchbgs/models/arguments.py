"""Recovery of a model's constructor arguments from its attributes."""

import inspect
from typing import Any

from torch import Tensor, nn


def list_argument_names(model_class: type) -> list[str]:
    """Return the constructor's keywords, including those that its `**kwargs` forwards to the base class."""
    names: list[str] = []
    for name, parameter in inspect.signature(model_class).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD and model_class.__base__ not in (None, nn.Module):
            names += list_argument_names(model_class.__base__)  # type: ignore[arg-type]
        elif parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            names.append(name)
    return list(dict.fromkeys(names))


def get_setting(model: nn.Module, name: str) -> Any:
    """Return the attribute `name` of `model` or else of a submodule. A scalar tensor becomes a number.

    Raises:
        ValueError: if no module has that attribute.
    """
    for module in model.modules():
        if hasattr(module, name):
            value = getattr(module, name)
            return value.item() if isinstance(value, Tensor) and value.dim() == 0 else value
    raise ValueError(f"{type(model).__name__} must keep its constructor argument {name!r} in self.{name}.")
