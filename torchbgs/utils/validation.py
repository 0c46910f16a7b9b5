"""Range checks for numeric arguments."""

import math


def validate_number(minimum: float, maximum: float = math.inf, **arguments: float) -> None:
    """Check that each keyword argument is a finite Python number in [minimum, maximum].

    Args:
        minimum, maximum: inclusive bounds.
        **arguments: the values, under the names that the error reports.

    Raises:
        ValueError: naming the first invalid argument.
    """
    for name, value in arguments.items():
        if not (isinstance(value, int | float) and minimum <= value <= maximum and math.isfinite(value)):
            raise ValueError(f"{name} must be a finite number in [{minimum}, {maximum}], got {value!r}.")


def validate_integer(minimum: float, maximum: float = math.inf, **arguments: int) -> None:
    """Check that each keyword argument is an integer in [minimum, maximum].

    Args:
        minimum, maximum: inclusive bounds.
        **arguments: the values, under the names that the error reports.

    Raises:
        ValueError: naming the first invalid argument.
    """
    for name, value in arguments.items():
        if not (isinstance(value, int) and minimum <= value <= maximum):
            raise ValueError(f"{name} must be an integer in [{minimum}, {maximum}], got {value!r}.")
