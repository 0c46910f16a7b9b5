"""Conversion of paths and YAML files to Hydra overrides."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import MISSING, OmegaConf

from torchbgs.cli.config import list_targets
from torchbgs.cli.user_models import list_user_model_names


def quote_value(value: Any) -> str:
    """Format `value` in Hydra's grammar, such that no part of a string is parsed or interpolated.

    Raises:
        ValueError: if `value` is or contains a mapping.
    """
    if isinstance(value, list):
        return f"[{','.join(map(quote_value, value))}]"
    if isinstance(value, dict):
        raise ValueError("a list cannot hold mappings")
    if isinstance(value, str | Path):
        literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", str(value))
        return QuotedString(literal, Quote.single).with_quotes()
    return "null" if value is None else str(value)


def _flatten_settings(
    settings: dict[Any, Any], user_models: Sequence[str], prefix: str = ""
) -> Iterator[str]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        group = key.removesuffix("._target_")
        if key == "defaults" and isinstance(value, list):
            for entry in value:
                if isinstance(entry, dict):
                    yield from _flatten_settings(
                        {re.sub("^(override )?/?", "", str(k)): v for k, v in entry.items()}, user_models
                    )
        elif key != group and group in ("model", "refine") and value in list_targets(group).values():
            yield next(
                f"{group}={option}" for option, target in list_targets(group).items() if target == value
            )
        elif group == "model" and isinstance(value, str) and (key != group or "." in value):
            if value not in user_models:
                raise ValueError(f"a file cannot import code: pass model={value} on the command line too")
            yield f"model={value}"
        # Hydra would call whatever a `_target_`, or its own `hydra` section, names.
        elif not re.fullmatch(r"(?!hydra\b)[a-zA-Z]\w*(\.[a-zA-Z]\w*)*", key):
            raise ValueError(f"{key}: {value!r} is not a setting that a file may contain")
        elif isinstance(value, dict):
            yield from _flatten_settings(value, user_models, f"{key}.")
        elif value != MISSING and not (value is None and key in ("model", "refine")):
            yield f"{key}={quote_value(value)}"


def _normalize_numbers(events: list[yaml.Event]) -> str:
    """Emit YAML in which `010` is ten, and base 60 (`1:30`) applies to seconds only, unlike in YAML 1.1."""
    for previous, event in pairwise(events):
        if isinstance(event, yaml.ScalarEvent) and event.style is None:
            event.value = re.sub(r"^([-+]?)0[0_]*(?=\d[\d_]*$)", r"\1", event.value)
            is_base_60 = re.fullmatch(r"[-+]?\d+(:\d+)+(\.\d*)?", event.value)
            if is_base_60 and getattr(previous, "value", None) not in ("start", "end", "event_gap"):
                event.style, event.implicit = "'", (False, True)
    return yaml.emit(events)


def read_overrides(path: Path, command_overrides: Sequence[str] = ()) -> list[str]:
    """Read a UTF-8 YAML file of nested or dotted settings.

    Args:
        path: the file.
        command_overrides: those of the command line. The file may name a user's model only if they do.

    Returns:
        One Hydra override per setting.

    Raises:
        ValueError: if the file is malformed, uses aliases, or names code to run.
    """
    try:
        text = path.read_text("utf-8-sig").expandtabs(4)
        events = list(yaml.parse(text))
        if any(isinstance(event, yaml.AliasEvent) for event in events):  # exponential expansion
            raise ValueError("aliases (*name) are not supported: write the value out")
        if not isinstance(yaml.safe_load(text) or {}, dict):
            raise ValueError("expected lines of `key: value`")
        config = OmegaConf.create(_normalize_numbers(events))  # rejects duplicate keys
        settings: Any = OmegaConf.to_container(config)
        return list(_flatten_settings(settings, list_user_model_names(command_overrides)))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {error}") from error
