"""Argument parsing, frame loading, timing and reporting for the benchmarks."""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import hydra
import torch
from omegaconf import DictConfig
from torch import Tensor
from torchvision.transforms.v2.functional import resize, rgb_to_grayscale

from torchbgs import BackgroundModel
from torchbgs.cli.config import build_model, compose_config
from torchbgs.io.tables import Row, format_table, write_csv, write_text
from torchbgs.io.video import open_video
from torchbgs.models.base import State


def parse_arguments(name: str, description: str | None) -> tuple[Path, Path, DictConfig]:
    """Return VIDEO, --out DIR, and conf/<name>.yaml with its Hydra overrides."""
    parser = ArgumentParser(description=description)
    parser.add_argument("video", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args, overrides = parser.parse_known_args()
    return args.video, args.out, compose_experiment(name, overrides)


def compose_experiment(name: str, overrides: Sequence[str] = ()) -> DictConfig:
    with hydra.initialize_config_dir(str(Path(__file__).resolve().parent / "conf"), version_base="1.3"):
        return hydra.compose(name, list(overrides))


def get_model_overrides(name: str) -> list[str]:
    """Return the overrides for `name`: an option of conf/model, optionally with `+fitted` or `+paper`."""
    model, _, refine = name.partition("+")
    return [f"model={model}", f"refine={refine or 'none'}"]


def create_model(name: str) -> BackgroundModel:
    """Return the model that `get_model_overrides(name)` configures."""
    return build_model(compose_config("export", get_model_overrides(name)))


def count_state_bytes(state: State) -> int:
    return sum(tensor.nbytes for tensor in state.values())


@lru_cache(maxsize=1)
def read_frames(video: Path, size: str, count: int, colour: bool = True) -> list[Tensor]:
    """Return the first `count` frames, as contiguous uint8 of `size`, WIDTHxHEIGHT."""
    width, height = map(int, size.split("x"))
    frames = [
        resize(frame.load(), [height, width])
        for frame in islice(open_video(video, 25).iterate_frames(), count)
    ]
    return [(frame if colour else rgb_to_grayscale(frame)).contiguous() for frame in frames]


def measure_milliseconds(call: Callable[[Any], object], inputs: Sequence[Any], device: str = "cpu") -> float:
    """Return the mean wall time of `call` over `inputs`."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start_time = time.perf_counter()
    for item in inputs:
        call(item)
    synchronize()
    return 1000 * (time.perf_counter() - start_time) / len(inputs)


def write_report(rows: Iterable[Row], path_stem: Path) -> list[Row]:
    """Write `rows` as Markdown and CSV after each row, so that an interrupted run keeps its results."""
    table: list[Row] = []
    for row in rows:
        table.append(row)
        print(*(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row.values()), flush=True)
        write_text(path_stem.with_suffix(".md"), format_table(table, markdown=True))
        write_csv(path_stem.with_suffix(".csv"), table)
    return table
