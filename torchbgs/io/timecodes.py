"""Times as `HH:MM:SS`."""

import re


def parse_time(text: str, name: str = "time") -> float:
    """Convert `SS`, `MM:SS` or `HH:MM:SS`, with optional decimals, to seconds.

    Raises:
        ValueError: naming the setting `name`, if `text` has another form.
    """
    if not re.fullmatch(r"\d+(:[0-5]?\d){0,2}(\.\d*)?", text):
        raise ValueError(f"{name} must be seconds, MM:SS or HH:MM:SS, got {text!r}")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))


def format_time(seconds: float) -> str:
    """Format `seconds` as `HH:MM:SS.s`."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{tenths / 10:04.1f}"
