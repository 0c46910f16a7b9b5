"""Composition of a config from conf/ and overrides, and instantiation of its model."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import OverrideType
from hydra.errors import ConfigCompositionException
from omegaconf import MISSING, DictConfig, ListConfig, OmegaConf

import torchbgs
from torchbgs.cli.user_models import USER_MODELS, import_user_model, list_user_model_names
from torchbgs.io.tables import write_text

CONFIG_MODULE = "torchbgs.conf"


@cache
def list_targets(group: str) -> dict[str, str]:
    """Return the `_target_` of each option in a group of conf/."""
    options = {
        file.name.removesuffix(".yaml"): OmegaConf.create(file.read_text()).get("_target_")  # type: ignore[arg-type]
        for file in (files(CONFIG_MODULE) / group).iterdir()
        if file.name.endswith(".yaml")
    }
    return {name: target for name, target in options.items() if target}


def _resolve_target(target: str) -> Callable[..., Any]:
    return reduce(getattr, target.split(".")[1:], torchbgs)  # type: ignore[arg-type, return-value]


def _get_default_arguments(constructor: Callable[..., Any]) -> dict[str, Any]:
    """Return a constructor's arguments and defaults. MISSING leaves the value to the constructor."""
    arguments: dict[str, Any] = {}
    for name, parameter in inspect.signature(constructor).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:  # forwarded to the method's class, or the class's base
            receiver = getattr(constructor, "__self__", None) or constructor.__base__  # type: ignore[attr-defined]
            arguments = dict.fromkeys(_get_default_arguments(receiver), MISSING) | arguments
        elif name != "model" and parameter.kind is not parameter.VAR_POSITIONAL:
            is_primitive = isinstance(parameter.default, int | float | str | tuple | list | None)
            arguments[name] = parameter.default if is_primitive else MISSING
    return arguments


def register_arguments(overrides: Sequence[str] = ()) -> None:
    """Make every constructor argument a key of its config, so that Hydra rejects all other keys.

    A class that `overrides` names as `model=MODULE.Class` is imported, and becomes an option of `model`.
    """
    store = ConfigStore.instance()
    store.repo.pop("model", None)  # `model=glob(*)` must not find the classes of an earlier command
    for name in list_user_model_names(overrides):
        store.store(name, _get_default_arguments(import_user_model(name)), group="arguments/model")
        store.store(name, {"_target_": name}, group="model")
    for group in ("model", "refine"):
        for name, target in list_targets(group).items():
            arguments = _get_default_arguments(_resolve_target(target))
            store.store(name, arguments, group=f"arguments/{group}")


def validate_saved_model_overrides(config: DictConfig, overrides: Sequence[str]) -> None:
    """Check that no override conflicts with the model in `config.weights` or `config.resume`.

    Raises:
        ValueError: naming the first override that would have no effect.
    """
    resume_path = config.get("resume")
    if not (path := resume_path or config.weights):
        return
    for override in overrides:
        key = override.lstrip("+").partition("=")[0]
        if key == "model":
            class_names = [type(module).__name__ for module in torchbgs.load_model(path).modules()]
            constructor = _get_constructor(config, "model")
            conflicts = getattr(constructor, "__self__", constructor).__name__ not in class_names
        elif override == "refine=none" and not resume_path:
            conflicts = isinstance(torchbgs.load_model(path), torchbgs.ConvRefined)
        else:
            conflicts = key.startswith(("model.", "refine", "weights") if resume_path else "model.")
        if conflicts:
            raise ValueError(f"{path} holds its own model and settings: drop {override}")


def _validate_override_keys(config_name: str, overrides: Sequence[str]) -> None:
    """Check each plain `key=value` against the config that the choices and additions in `overrides` compose.

    Raises:
        ConfigCompositionException: naming the first unknown key, and the keys of its `model` or `refine`.
    """
    loader = GlobalHydra.instance().config_loader()
    keys, base_overrides = [], []
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        if override.type is OverrideType.CHANGE and not loader.get_group_options(override.key_or_group):
            keys.append(override.key_or_group)
        elif not override.is_sweep_override():
            base_overrides.append(str(override.input_line))
    try:
        config = hydra.compose(config_name, base_overrides, return_hydra_config=True)
    except ConfigCompositionException:
        return  # the cause is not a key
    for key in keys:
        parent_key, _, name = key.rpartition(".")
        parent = OmegaConf.select(config, parent_key)
        if isinstance(parent, ListConfig) or (isinstance(parent, DictConfig) and name in list(parent)):
            continue
        advice = "see --help"
        if parent_key in ("model", "refine"):
            names = ", ".join(str(each) for each in parent if each != "_target_")
            advice = f"{parent_key}={config.hydra.runtime.choices[parent_key]} takes {names or 'none'}"
        raise ConfigCompositionException(f"there is no setting {key!r}: {advice}")


@contextmanager
def explain_unknown_keys(config_name: str, overrides: Sequence[str]) -> Iterator[None]:
    """Name the key instead of giving Hydra's advice, if the block fails on an unknown key in `overrides`."""
    try:
        yield
    except ConfigCompositionException:
        _validate_override_keys(config_name, overrides)
        raise


def compose_config(name: str, overrides: Sequence[str] = ()) -> DictConfig:
    """Compose conf/<name>.yaml with Hydra overrides.

    Raises:
        HydraException: if an override is malformed or names an unknown key.
        ValueError: if an override conflicts with a saved model.
    """
    register_arguments(overrides)
    with (
        hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"),
        explain_unknown_keys(name, overrides),
    ):
        config = hydra.compose(name, list(overrides))
    validate_saved_model_overrides(config, overrides)
    return config


def write_config(path: Path, config: DictConfig) -> None:
    """Write `config` as YAML, with its interpolations resolved."""
    write_text(path, OmegaConf.to_yaml(config, resolve=True).rstrip())


def get_dataset_arguments(config: DictConfig) -> dict[str, Any]:
    """Return the keyword arguments of `find_videos` from the config of `evaluate` or `fit`."""
    return {key: config[key] for key in ("ground_truth", "sparse_labels", "value_range")}


def is_default_trainer(config: DictConfig) -> bool:
    """Return whether `config.trainer` is one CPU process, in which case `config.device` selects the device.

    Raises:
        ValueError: if both keys select devices.
    """
    trainer = config.trainer
    is_default = (trainer.accelerator, trainer.devices, trainer.num_nodes) == ("cpu", 1, 1)
    if not is_default and config.device != "cpu":
        raise ValueError("the trainer selects the devices: drop device=, and set trainer.accelerator")
    return is_default


def _get_constructor(config: DictConfig, group: str) -> Callable[..., Any]:
    target: str = config[group]._target_
    if group == "model" and target in USER_MODELS:
        return USER_MODELS[target]
    if target not in list_targets(group).values():
        raise ValueError(f"{target} is not a {group} of torchbgs: choose with {group}=NAME")
    return _resolve_target(target)


def _instantiate_group(config: DictConfig, group: str, *args: Any, **kwargs: Any) -> Any:
    settings: Any = OmegaConf.to_container(config[group], resolve=True)
    arguments = {key: value for key, value in settings.items() if key != "_target_" and value != MISSING}
    return _get_constructor(config, group)(*args, **arguments | kwargs)


def _validate_refinement(config: DictConfig, model: "torchbgs.ConvRefined") -> None:
    """Check that `config.refine` describes the refinement in the saved `model`."""
    saved = model.settings()
    # The saved filters apply unless the user names others.
    default_weights = _get_default_arguments(_get_constructor(config, "refine"))["weights"]
    filters = {"weights": saved["weights"]} if config.refine.weights == default_weights else {}
    requested = _instantiate_group(config, "refine", model.model, **filters).settings()
    if conflicts := [key for key in saved if saved[key] != requested[key]]:
        raise ValueError(
            f"{config.weights} is already refined, and differs in {', '.join(conflicts)}: drop refine="
        )


def build_model(config: DictConfig) -> "torchbgs.BackgroundModel":
    """Instantiate the model that the keys `model`, `weights` and `refine` of `config` describe.

    Raises:
        ValueError: if a setting is invalid, or `refine` conflicts with the saved model.
    """
    model = torchbgs.load_model(config.weights) if config.weights else _instantiate_group(config, "model")
    if not config.refine:
        return model
    if not isinstance(model, torchbgs.ConvRefined):
        return _instantiate_group(config, "refine", model)
    _validate_refinement(config, model)
    return model
