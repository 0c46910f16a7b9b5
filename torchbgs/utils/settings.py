"""Modules whose constructor arguments are declared in one record and validated on every assignment."""

import math
from dataclasses import dataclass
from typing import Any

from torch import nn

from torchbgs.utils.validation import validate_integer, validate_number


@dataclass(frozen=True)
class Setting:
    """The type and range of one constructor argument.

    Attributes:
        kind: bool, int or float. Any other type is validated by the constructor.
        minimum, maximum: inclusive bounds. A string names another setting that holds the bound.
        choices: the allowed values, instead of a range.
        optional: None is allowed too.
        structural: it determines the state's layout or the step's operations, so it cannot be reassigned and
            is a constant of a compiled kernel. Other settings are kernel inputs: see `functional.scalars`.
        read_only: it initialises weights or a state, so it cannot be reassigned.
        neutral: a value at which the step skips some operations. That value is compiled as a constant.
    """

    kind: type
    minimum: float | str = -math.inf
    maximum: float | str = math.inf
    choices: tuple[Any, ...] = ()
    optional: bool = False
    structural: bool = False
    read_only: bool = False
    neutral: float | None = None

    def convert(self, module: nn.Module, name: str, value: Any) -> Any:
        """Return `value` as `kind`, or raise ValueError if it is out of range."""
        if value is None and self.optional:
            return None
        minimum = getattr(module, self.minimum, 0) if isinstance(self.minimum, str) else self.minimum
        maximum = getattr(module, self.maximum, math.inf) if isinstance(self.maximum, str) else self.maximum
        if self.choices:
            if value not in self.choices:
                raise ValueError(
                    f"{name} must be one of {', '.join(map(repr, self.choices))}, got {value!r}."
                )
        elif self.kind is bool:
            if value not in (False, True):
                raise ValueError(f"{name} must be True or False, got {value!r}.")
        elif self.kind in (int, float):
            (validate_integer if self.kind is int else validate_number)(minimum, maximum, **{name: value})
        else:
            return value
        return self.kind(value)


class Delegate:
    """A setting that is stored and validated, under the same name, by the named submodules."""

    def __init__(self, *owners: str) -> None:
        self.owners = owners


STRUCTURAL_FLAG = Setting(bool, structural=True)


class Configurable(nn.Module):
    """A module on which an assignment to a name in `SETTINGS` either takes effect or raises."""

    SETTINGS: dict[str, Setting | Delegate] = {}

    def declares_settings(self) -> bool:
        """Return whether this class itself defines `SETTINGS`. A user's subclass usually inherits it."""
        return "SETTINGS" in vars(type(self))

    def __getattr__(self, name: str) -> Any:
        if isinstance(setting := self.SETTINGS.get(name), Delegate):
            return getattr(getattr(self, setting.owners[0]), name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        setting = self.SETTINGS.get(name)
        if isinstance(setting, Delegate):
            for owner in setting.owners:
                setattr(getattr(self, owner), name, value)
            return
        if setting is not None:
            value = setting.convert(self, name, value)
            if (setting.structural or setting.read_only) and getattr(self, name, value) != value:
                raise AttributeError(
                    f"{name} is fixed at construction: create a new model with {name}={value!r}."
                )
        elif (
            self.declares_settings()
            and isinstance(value, int | float)
            and not (name[0] == "_" or hasattr(self, name))
        ):
            names = ", ".join(self.SETTINGS) or "none"
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}. Its settings: {names}.")
        super().__setattr__(name, value)
