"""`torchbgs evaluate`: score a model, another program's masks, or a sweep of both, against labelled video."""

import json
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from torchbgs.cli.config import (
    build_model,
    compose_config,
    get_dataset_arguments,
    is_default_trainer,
    write_config,
)
from torchbgs.cli.errors import report_error
from torchbgs.cli.sweep import SWEEP_NAMES, run_sweep
from torchbgs.cli.sweep.jobs import MODEL_KEYS, get_root_key
from torchbgs.cli.user_models import list_override_values
from torchbgs.io.datasets import find_videos
from torchbgs.io.ground_truth import format_encodings
from torchbgs.io.labelled_video import LabelledVideo
from torchbgs.io.tables import format_table
from torchbgs.lightning import Scores, ScoringOutputs, evaluate, evaluate_predictions, make_trainer
from torchbgs.lightning.scores import CURVE_NAMES
from torchbgs.pipeline.options import validate_device
from torchbgs.pipeline.output_directory import choose_config_name, stage_output_directory

# The last name marks the others as results, as opposed to files of the user.
SCORE_NAMES = ("scores.csv", "scores.json")
# By the key that enables them.
OPTIONAL_NAMES = {"masks": ("masks",), "error_images": ("errors",), "curves": CURVE_NAMES}
INITIALIZATION_LABELS = {
    "first_frame": "first frame (causal)",
    "estimate": "estimated background (not causal)",
}


def list_optional_names(config: DictConfig) -> list[str]:
    """Return the optional outputs that `config` enables.

    Raises:
        ValueError: if one of their keys is not a bool.
    """
    for key in OPTIONAL_NAMES:
        if not isinstance(config[key], bool):
            raise ValueError(f"{key} must be true or false, got {config[key]!r}")
    return [name for key, names in OPTIONAL_NAMES.items() if config[key] for name in names]


def list_earlier_optional_names(directory: Path) -> list[str]:
    """Return the optional outputs that the run in `directory` recorded. Others of those names are the user's."""
    with suppress(OSError, ValueError, AttributeError):
        recorded = json.loads((directory / SCORE_NAMES[-1]).read_bytes()).get("outputs", [])
        return [name for names in OPTIONAL_NAMES.values() for name in names if name in recorded]
    return []


def get_trainer_arguments(config: DictConfig) -> dict[str, Any]:
    """Return the arguments of `make_trainer` that the keys `trainer` and `device` describe.

    Raises:
        ValueError: if the device is unavailable, or both keys select devices.
    """
    arguments = {str(key): value for key, value in config.trainer.items()}
    if not is_default_trainer(config):
        return arguments
    validate_device(str(config.device))
    device = torch.device(str(config.device))
    return arguments | (
        {} if device.type == "cpu" else {"accelerator": device.type, "devices": [device.index or 0]}
    )


def score_dataset(
    datasets: Sequence[Path],
    config: DictConfig,
    output: AbstractContextManager[Path],
    config_name: str = "config.yaml",
) -> Scores | None:
    """Score the configured model or predictions, and save the results and the config.

    Args:
        datasets: sequences, or trees of them.
        config: the composed conf/evaluate.yaml.
        output: yields the directory to write to. Only rank 0 enters it.
        config_name: the file name of the saved config.

    Returns:
        The scores on rank 0, and None on the other ranks of a cluster.

    Raises:
        ValueError: if a setting is invalid, or no video could be scored.
    """
    optional_names, trainer = list_optional_names(config), make_trainer(**get_trainer_arguments(config))
    videos = [video.part(config.span) for video in find_videos(datasets, **get_dataset_arguments(config))]
    if config.predictions is None:
        keys = ("batch_size", "compile", "threshold", "initialization", "downscale", "learning_rate")
        options = {key: config[key] for key in keys}
        compute_scores = partial(evaluate, build_model(config), videos, trainer=trainer, **options)
    else:
        compute_scores = partial(
            evaluate_predictions, str(config.predictions), videos, threshold=config.threshold
        )
        config = OmegaConf.masked_copy(config, [str(key) for key in config if key not in MODEL_KEYS])

    def create_outputs(directory: Path) -> ScoringOutputs:
        masks, errors = (directory / name if name in optional_names else None for name in ("masks", "errors"))
        return ScoringOutputs(config.curves, masks, errors)

    if not trainer.is_global_zero:
        if config.predictions is None:
            compute_scores(outputs=create_outputs(Path()))  # rank 0 broadcasts the directories
        return None
    with output as directory:
        scores = compute_scores(outputs=create_outputs(directory.absolute()))
        if not scores.videos:
            scores.check()
        write_config(directory / config_name, config)
        scores.save(directory, outputs=optional_names)
    for name, reason in scores.failures.items():
        report_error(ValueError(reason), name)
    for name, counts in scores.videos.items():
        if counts.tp + counts.fn == 0:
            warnings.warn(f"{name}: its ground truth has no foreground, so its F-measure is 0", stacklevel=1)
    return scores


def print_scores(scores: Scores) -> None:
    print(format_encodings({name: labels.encoding for name, labels in scores.ground_truth.items()}))
    if scores.initialization:
        print(f"Initialization: {INITIALIZATION_LABELS[scores.initialization]}")
    if scores.curves:
        best = scores.overall_curve.find_best_point()
        print(
            f"Best on these videos: threshold={best['threshold']:g}, with F-measure {best['f_measure']:.4f}"
        )
    print(format_table(scores.to_rows()))


def find_videos_quietly(datasets: Sequence[Path]) -> list[LabelledVideo]:
    with warnings.catch_warnings(action="ignore"):  # each job repeats the search, and warns
        return find_videos(datasets)


def run_command(args: Namespace, overrides: list[str]) -> int:
    datasets = [path.absolute() for path in args.inputs]
    input_paths = [path for path in (*args.inputs, args.config) if path]
    input_paths += map(Path, list_override_values(overrides, "predictions"))
    config_name = choose_config_name(args.out, "config.yaml", SCORE_NAMES[-1], input_paths)
    earlier_names = list_earlier_optional_names(args.out)
    score_names = (config_name, *earlier_names, *SCORE_NAMES)
    other_names = score_names if args.multirun else SWEEP_NAMES
    obsolete_names = other_names if (args.out / other_names[-1]).exists() else ()
    stage_output = partial(
        stage_output_directory, args.out, obsolete_names=obsolete_names, input_paths=input_paths
    )
    if args.multirun:
        videos = find_videos_quietly(args.inputs)
        return run_sweep(partial(score_dataset, datasets), overrides, videos, args.out, stage_output)
    if any(override.startswith("experiment=") for override in overrides):
        raise ValueError("experiment= defines a sweep: add -m")
    config = compose_config("evaluate", overrides)
    if config.predictions is not None:
        conflicts = [override for override in overrides if get_root_key(override) in MODEL_KEYS]
        if conflicts:
            raise ValueError(f"predictions= runs no model: drop {conflicts[0]}, or add -m to rank both")
    for name in list_optional_names(config):
        if name not in earlier_names and (args.out / name).exists():
            raise FileExistsError(
                f"{args.out / name} is not from an earlier evaluation: move it, or use another --out"
            )
    output = stage_output((*score_names, *list_optional_names(config)), config.overwrite)
    scores = score_dataset(args.inputs, config, output, config_name)
    if scores:
        print_scores(scores)
    return int(bool(scores and scores.failures))
