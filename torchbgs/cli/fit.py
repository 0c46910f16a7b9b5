"""`torchbgs fit`: tune a model on labelled frames, and save it for the other commands."""

from argparse import Namespace
from typing import Any

from omegaconf import DictConfig

from torchbgs.cli.config import build_model, compose_config, get_dataset_arguments, write_config
from torchbgs.io.datasets import find_videos
from torchbgs.io.ground_truth import format_encodings
from torchbgs.io.tables import Row, format_table, write_csv
from torchbgs.lightning import fit
from torchbgs.pipeline.output_directory import choose_config_name, stage_output_directory
from torchbgs.storage import save_model

MODEL_NAME, HISTORY_NAME, CONFIG_NAME = "model.safetensors", "fit.csv", "fit.yaml"


def get_fit_arguments(config: DictConfig) -> dict[str, Any]:
    """Return the keyword arguments of `torchbgs.lightning.fit` from the composed conf/fit.yaml."""
    arguments = {key: config[key] for key in ("rounds", "epochs", "learning_rate", "compile")}
    return arguments | dict(config.trainer)


def run_command(args: Namespace, overrides: list[str]) -> int:
    config = compose_config("fit", overrides)
    model = build_model(config)
    videos = find_videos(args.dataset, **get_dataset_arguments(config))
    videos = [video.part(config.span, config.labels) for video in videos]
    input_paths = [path for path in (args.dataset, args.config) if path]
    config_name = choose_config_name(args.out, CONFIG_NAME, HISTORY_NAME, input_paths)
    output_names = (MODEL_NAME, HISTORY_NAME, config_name)
    with stage_output_directory(
        args.out, output_names, config.overwrite, input_paths=input_paths
    ) as directory:
        fitted = fit(model, videos, **get_fit_arguments(config))
        rows: list[Row] = [{"Round": index, "F-measure": value} for index, value in enumerate(fitted.history)]
        save_model(fitted.model, directory / MODEL_NAME)
        write_csv(directory / HISTORY_NAME, rows)
        write_config(directory / config_name, config)
    print(format_encodings({video.name: video.encoding.name for video in videos}))
    print(format_table(rows))
    best = max(fitted.history)
    print(f"{args.out / MODEL_NAME}: the weights with F-measure {best:.4f} on the labelled frames")
    return 0
