"""One training run, from a data directory to a saved model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from safetensors.torch import load_file, save_file

from torchbgs.storage import save_model
from torchbgs.training.assets import load_assets
from torchbgs.training.module import FusionNetTraining, fold_batch_norm
from torchbgs.utils.atomic import write_atomically


def train(
    data_directory: str | os.PathLike[str],
    output_directory: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str] | None,
    clip_weights: Mapping[str, float],
    trainer: Mapping[str, Any],
    **options: Any,
) -> None:
    """Train FusionNet, and write `model.safetensors` and `checkpoint.safetensors`.

    Args:
        data_directory, clip_weights: as for `load_assets`.
        output_directory: where the two files go. `load_model` opens the first.
        checkpoint: the second file of an earlier run, to continue from; or None for random weights.
        trainer: arguments of Lightning's `Trainer`, such as `accelerator`, `devices` and `strategy`.
        options: the other arguments of `FusionNetTraining`.

    Raises:
        FileExistsError: if `output_directory` already holds a result.
        ValueError: if the data is unusable.
    """
    model_path, checkpoint_path = (
        Path(output_directory, f"{name}.safetensors") for name in ("model", "checkpoint")
    )
    if model_path.exists() or checkpoint_path.exists():
        raise FileExistsError(f"{output_directory} already holds a result: choose another output_directory.")
    model_path.parent.mkdir(parents=True, exist_ok=True)
    defaults = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "benchmark": True,
    }
    batch_count = options["fill_steps"] + options["steps"]
    lightning_trainer = Trainer(**{**defaults, **trainer}, max_epochs=1, limit_train_batches=batch_count)
    torch.manual_seed(options["seed"])
    initial_weights = None if checkpoint is None else load_file(checkpoint)
    module = FusionNetTraining(load_assets(Path(data_directory), clip_weights), initial_weights, **options)
    try:
        lightning_trainer.fit(module)
    finally:  # an interrupted run keeps its progress
        if (
            lightning_trainer.is_global_zero
            and lightning_trainer.fit_loop.total_batch_idx >= options["fill_steps"]
        ):
            result = module.create_result()
            save_model(fold_batch_norm(result), model_path)
            with write_atomically(checkpoint_path) as temporary_path:
                weights = result.state_dict()
                save_file({name: each.contiguous() for name, each in weights.items()}, temporary_path)
