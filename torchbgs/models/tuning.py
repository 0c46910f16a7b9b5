"""Conversion of a model's tunable buffers and float settings to parameters, and of the settings back."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn


def iterate_attributes(model: nn.Module, names: Sequence[str]) -> Iterator[tuple[str, nn.Module, str]]:
    """Yield each dotted name with the module that owns the attribute, and the attribute's name there."""
    for name in names:
        path, _, attribute = name.rpartition(".")
        yield name, model.get_submodule(path), attribute


def convert_to_parameters(model: nn.Module, names: Sequence[str]) -> None:
    """Replace the named buffers and numbers of `model` by parameters. Warn if it then has no parameter."""
    for _, owner, attribute in iterate_attributes(model, names):
        value = getattr(owner, attribute)
        if not isinstance(value, nn.Parameter):
            tensor = value.clone() if isinstance(value, Tensor) else torch.tensor(float(value))
            delattr(owner, attribute)
            owner.register_parameter(attribute, nn.Parameter(tensor))
    if next(model.parameters(), None) is None:
        warnings.warn(
            f"{type(model).__name__} has no weights to train: its tunable() is empty. Gradients still reach "
            "the frames.",
            stacklevel=3,
        )


def load_trained_settings(
    model: nn.Module, names: Sequence[str], weights: dict[str, Any], prefix: str
) -> None:
    """Move the entries of the state dict `weights` that are plain numbers in `model` to its attributes."""
    for name, owner, attribute in iterate_attributes(model, names):
        if prefix + name in weights and not isinstance(getattr(owner, attribute), Tensor):
            setattr(owner, attribute, weights.pop(prefix + name).item())
