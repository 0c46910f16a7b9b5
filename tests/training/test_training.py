import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from safetensors.torch import load_file

from tests.dataset_fixtures import write_sequence
from torchbgs import FusionNet, load_model
from torchbgs.models.fusion_net.network import UNet
from torchbgs.training.assets import load_assets
from torchbgs.training.module import create_trainable_layer, fold_batch_norm
from torchbgs.training.run import train
from torchbgs.training.sampling import HEIGHT, WIDTH, generator
from torchbgs.training.scenes import create_scene, generate_frames

OPTIONS = {
    "steps": 3,
    "learning_rate": 0.5,
    "final_learning_rate": 0.5,
    "distillation_weight": 1,
    "checkpoint_fraction": 0,
    "batch_size": 2,
    "stream_count": 2,
    "buffer_size": 4,
    "fill_steps": 2,
    "worker_count": 0,
    "seed": 0,
    "compile": False,
}
CHECKPOINT = Path(__file__).parents[2] / "experiments/fusion_net_checkpoint.safetensors"
TRAINER = {"accelerator": "cpu", "enable_progress_bar": False}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    write_sequence(directory / "video")
    return directory


def test_random_scenes_are_valid(data_directory):
    assets, coverages = load_assets(data_directory, {}), []
    for seed in range(80):
        generator.seed(seed)
        for image, plate, label, weight in islice(create_scene(assets, 12, starts_clean=True), 12):
            assert image.shape == plate.shape == (HEIGHT, WIDTH, 3)
            assert np.isfinite(image).all() and np.isfinite(plate).all()
            assert all(each.min() >= -1e-3 and each.max() <= 1.001 for each in (label, weight))
            coverages.append(label.mean())
    assert 0.01 < np.mean(coverages) < 0.4


def test_a_seed_determines_the_frames(data_directory):
    def generate(seed):
        generator.seed(seed)
        return np.stack([frame for frame, _ in islice(generate_frames(assets), 5)])

    assets = load_assets(data_directory, {})
    assert np.array_equal(generate(1), generate(1))
    assert not np.array_equal(generate(1), generate(2))


def test_folding_batch_norm_keeps_the_logits():
    torch.manual_seed(0)
    network, features = UNet(create_trainable_layer), torch.randn(4, 28, 21, 30)
    network(2 * features + 1)
    torch.testing.assert_close(fold_batch_norm(network).network(features), network.eval()(features))


def test_training_continues_from_a_checkpoint_and_keeps_earlier_results(data_directory, tmp_path):
    train(data_directory, tmp_path / "first", None, {}, TRAINER, **OPTIONS)
    checkpoint = tmp_path / "first/checkpoint.safetensors"
    train(data_directory, tmp_path / "second", checkpoint, {}, TRAINER, **OPTIONS | {"seed": 1})
    first, second = (
        load_file(tmp_path / name / "checkpoint.safetensors")["head.weight"] for name in ("first", "second")
    )
    assert 0 < (first - second).abs().max() < 0.02
    assert isinstance(load_model(tmp_path / "second/model.safetensors"), FusionNet)
    with pytest.raises(FileExistsError, match="output_directory"):
        train(data_directory, tmp_path / "first", None, {}, TRAINER, **OPTIONS)


@pytest.mark.slow
def test_the_command_trains_with_ddp(data_directory, tmp_path):
    overrides = [f"{key}={value}" for key, value in OPTIONS.items()] + [
        "checkpoint=null",
        "trainer=ddp",
        "trainer.accelerator=cpu",
    ]
    paths = [f"data_directory={data_directory}", "output_directory=out"]
    subprocess.run(
        [sys.executable, "-m", "torchbgs.training", *paths, *overrides], cwd=tmp_path, check=True, timeout=300
    )
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "checkpoint.safetensors",
        "model.safetensors",
        "out",
    ]
    assert all(weight.isfinite().all() for weight in load_model(tmp_path / "out/model.safetensors").buffers())


def test_the_checkpoint_holds_the_shipped_weights():
    network = UNet(create_trainable_layer)
    network.load_state_dict(load_file(CHECKPOINT))
    torch.testing.assert_close(fold_batch_norm(network).state_dict(), FusionNet().state_dict())


def test_a_seed_determines_the_weights(data_directory, tmp_path):
    def train_head(name, seed):
        train(data_directory, tmp_path / name, CHECKPOINT, {}, TRAINER, **OPTIONS | {"seed": seed})
        return load_file(tmp_path / name / "checkpoint.safetensors")["head.weight"]

    expected = train_head("first", 1)
    assert torch.equal(train_head("second", 1), expected)
    assert not torch.equal(train_head("third", 2), expected)


@pytest.mark.parametrize(("failing_batch_index", "expected_file_count"), [(1, 0), (4, 2)])
def test_a_failed_run_saves_weights_only_if_it_has_trained_them(
    failing_batch_index, expected_file_count, data_directory, tmp_path
):
    def raise_error(trainer, module, batch, batch_index):
        if batch_index == failing_batch_index:
            raise MemoryError

    trainer = TRAINER | {"callbacks": [LambdaCallback(on_train_batch_start=raise_error)]}
    with pytest.raises(MemoryError):
        train(data_directory, tmp_path, CHECKPOINT, {}, trainer, **OPTIONS)
    assert len(list(tmp_path.iterdir())) == expected_file_count


def test_the_result_is_a_weighted_mean_with_the_checkpoint(data_directory, tmp_path):
    def train_head(fraction):
        directory = tmp_path / str(fraction)
        train(
            data_directory, directory, CHECKPOINT, {}, TRAINER, **OPTIONS | {"checkpoint_fraction": fraction}
        )
        return load_file(directory / "checkpoint.safetensors")["head.weight"]

    expected = 0.75 * train_head(0) + 0.25 * load_file(CHECKPOINT)["head.weight"]
    torch.testing.assert_close(train_head(0.25), expected)
