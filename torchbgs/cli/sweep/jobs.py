"""The jobs of a sweep, and the keys by which a later sweep recognises the finished ones."""

import hashlib
import inspect
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from torchbgs.cli.config import explain_unknown_keys
from torchbgs.cli.user_models import USER_MODELS
from torchbgs.io.labelled_video import LabelledVideo
from torchbgs.pipeline.run_record import compute_fingerprint

# These keys and their children configure a model, and mean nothing for `predictions`.
MODEL_KEYS = ("model", "refine", "weights", "initialization", "downscale", "learning_rate")
# These change how scores are computed and not their values.
EXECUTION_KEYS = ("batch_size", "compile", "device", "trainer", "overwrite", "hydra")


@dataclass(frozen=True)
class Job:
    """One run of a sweep.

    Attributes:
        overrides: its Hydra overrides, without sweeps.
        method: the name of its model, saved weights or predictions.
        key: a digest of everything that determines its results.
    """

    overrides: list[str]
    method: str
    key: str


def get_root_key(override: str) -> str:
    return override.lstrip("+~").partition("=")[0].partition(".")[0]


def expand_overrides(overrides: Sequence[str], config_loader: Any) -> Iterator[list[str]]:
    """Yield each combination of the values in `overrides`. A `predictions` value is a job beside the models."""
    choices: dict[str, list[str]] = {}
    for override in OverridesParser.create(config_loader).parse_overrides(list(overrides)):
        key = override.get_key_element()
        if not override.is_sweep_override():
            choices[key] = [str(override.input_line)]
        elif override.is_discrete_sweep():
            choices[key] = [f"{key}={value}" for value in override.sweep_string_iterator()]
        else:
            raise ValueError(f"{override.input_line} must list its values, as in 1,2,3 or range(1,4)")
    all_predictions = choices.pop("predictions", ["predictions=null"])
    predictions = [override for override in all_predictions if override != "predictions=null"]
    if predictions != all_predictions or any(get_root_key(key) in MODEL_KEYS for key in choices):
        yield from map(list, product(*choices.values()))
        choices = {
            key: each for key, each in choices.items() if get_root_key(key) not in (*MODEL_KEYS, "threshold")
        }
    yield from map(list, product(predictions, *choices.values()))


def fingerprint_paths(paths: Sequence[Path | None]) -> list[Any]:
    """Return the fingerprints of the `paths` that exist. A job reports the others."""
    fingerprints = []
    for path in filter(None, paths):
        with suppress(OSError):
            fingerprints.append(compute_fingerprint(path))
    return fingerprints


def compute_job_key(config: DictConfig, dataset_fingerprint: object) -> str:
    settings: Any = OmegaConf.to_container(config)
    ignored_keys = (*EXECUTION_KEYS, *MODEL_KEYS) if config.predictions else EXECUTION_KEYS
    names = [config.weights, config.refine.get("weights") if "weights" in config.refine else None]
    paths = [Path(name) for name in names if isinstance(name, str)]
    if config.predictions:
        paths += [path for path, _, _ in sorted(Path(str(config.predictions)).walk(follow_symlinks=True))]
    model_class = USER_MODELS.get(config.model._target_)
    parts = [
        version("torchbgs"),
        {key: value for key, value in settings.items() if key not in ignored_keys},
        dataset_fingerprint,
        fingerprint_paths(paths),
        model_class and Path(inspect.getfile(model_class)).read_bytes().hex(),
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def plan_jobs(
    sweep_config: DictConfig,
    sweep_overrides: Sequence[str],
    config_loader: Any,
    videos: Sequence[LabelledVideo],
) -> list[Job]:
    """Expand a sweep, and compose each job's config, so that a wrong key is reported before any job runs.

    Args:
        sweep_config: composed for a multirun, with its `hydra` section.
        sweep_overrides: all overrides of the command, in order.
        config_loader: Hydra's, which expands `glob(*)`.
        videos: the videos that each job scores.

    Raises:
        HydraException: if an override names a key that a job's config lacks.
        ValueError: if the sweep is not a grid.
    """
    if (sweeper := sweep_config.hydra.runtime.choices["hydra/sweeper"]) != "basic":
        raise ValueError(f"a sweep runs every combination: drop hydra/sweeper={sweeper}")
    parameters = sweep_config.hydra.sweeper.get("params") or {}
    overrides = [f"{key}={value}" for key, value in parameters.items()]
    parsed = OverridesParser.create(config_loader).parse_overrides(list(sweep_overrides))
    overrides += [str(override.input_line) for override in parsed if not override.is_hydra_override()]
    dataset_fingerprint = [
        (video.name, fingerprint_paths([video.frame_directory, video.truth_directory, video.range_path]))
        for video in videos
    ]
    jobs = []
    for job_overrides in expand_overrides(overrides, config_loader):
        with explain_unknown_keys("evaluate", job_overrides):
            config = hydra.compose("evaluate", job_overrides, return_hydra_config=True)
        method = config.predictions or config.weights or config.hydra.runtime.choices.model
        jobs.append(Job(job_overrides, str(method), compute_job_key(config, dataset_fingerprint)))
    return jobs
