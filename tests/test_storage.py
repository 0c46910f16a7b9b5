import os
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.model_factories import MODEL_FACTORIES, create_clips
from torchbgs import FWFC, GMM, Stream, load_model, save_model


@pytest.fixture
def saved(tmp_path):
    stream = Stream(GMM(history=77))
    stream(create_clips())
    stream.save(tmp_path / "stream")
    return tmp_path / "stream"


def test_controls_and_pending_resets_survive(tmp_path):
    stream = Stream(GMM(history=77), compile=False)
    stream(create_clips())
    stream.learning_rate, stream.threshold, stream.roi = 0.5, -2, torch.ones(37, 45).bool().tril()
    stream.reset([1])
    stream.save(tmp_path / "stream")
    assert torch.equal(Stream.load(tmp_path / "stream")(create_clips(seed=1)), stream(create_clips(seed=1)))


def test_trained_weights_survive(tmp_path):
    model = FWFC(levels=2, noise=1.5, deviations=[9.0] * 8).make_trainable()
    model.gains.data[1, 2] = 3
    save_model(model, tmp_path / "model")
    assert torch.equal(load_model(tmp_path / "model")(create_clips())[0], model(create_clips())[0])


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-9999] + b"\x07" + data[-9998:]]
)
def test_damage_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        Stream.load(saved)


def test_the_file_mode_follows_the_umask(tmp_path):
    previous_umask = os.umask(0o027)
    try:
        save_model(GMM(), tmp_path / "model")
    finally:
        os.umask(previous_umask)
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o640


def test_a_newer_format_is_refused(saved):
    with safe_open(saved, "pt") as file:
        metadata = file.metadata() | {"format_version": "2"}
    save_file(load_file(saved), saved.with_name("newer"), metadata)
    with pytest.raises(ValueError, match="newer"):
        Stream.load(saved.with_name("newer"))


def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch):
    def raise_disk_full(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    earlier = saved.read_bytes()
    monkeypatch.setattr("torchbgs.storage.save_file", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        Stream(GMM()).save(saved)
    assert saved.read_bytes() == earlier
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_streams_saved_in_format_1_continue(name):
    """Each file is a `Stream` of the factory's model after these frames. Never write one again: migrate it."""
    video, stream = (
        create_clips(batch=1, height=3, width=4),
        Stream.load(Path(__file__).parent / "format_1" / name),
    )
    uninterrupted = Stream(stream.model)
    uninterrupted(video[:, :11])
    assert {key: part.shape for key, part in stream.state.items()} == {
        k: v.shape for k, v in uninterrupted.state.items()
    }
    assert torch.equal(stream(video[:, 11:]), uninterrupted(video[:, 11:]))
