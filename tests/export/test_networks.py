import onnxruntime
import pytest
import torch
from torch import nn

from tests.model_factories import RunningMean, create_clips
from torchbgs import GMM, AppendMask, SuppressBackground
from torchbgs.export import export, load_torchscript

# Three frames are the fewest from which a background is estimated.
EXAMPLE, CLIPS = (create_clips(frames=3, height=12, width=14, seed=seed) / 255 for seed in (0, 1))


def create_network(transform):
    return nn.Sequential(transform, nn.Flatten(0, 1), nn.Conv2d(4, 2, 3)).eval().requires_grad_(False)


def run_onnx(path, clips):
    session = onnxruntime.InferenceSession(path)
    (output,) = session.run(None, {session.get_inputs()[0].name: clips.numpy()})
    return torch.from_numpy(output)


@pytest.mark.slow
def test_torch_exporters_match_eager(tmp_path):
    network = create_network(AppendMask(GMM(modes=2), compile=False))
    program = torch.export.export(network, (EXAMPLE,))
    torch.testing.assert_close(program.module()(CLIPS), network(CLIPS))
    torch.onnx.export(program, f=tmp_path / "network.onnx", optimize=False, verbose=False)
    torch.testing.assert_close(run_onnx(tmp_path / "network.onnx", CLIPS), network(CLIPS))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_exported_network_matches_eager(suffix, tmp_path):
    transform = AppendMask(RunningMean(), compile=False, background=EXAMPLE[0, 0], trainable_rate=True)
    transform.log_learning_rate.data.fill_(2)
    network = create_network(transform)
    (path,) = export(network, tmp_path / f"network{suffix}", dtype="float32", shape=(2, 3, 12, 14))
    actual = run_onnx(path, CLIPS) if suffix == ".onnx" else torch.export.load(path).module()(CLIPS)
    torch.testing.assert_close(actual, network(CLIPS))


def test_scripted_network_matches_eager_at_any_size(tmp_path):
    network = create_network(AppendMask(GMM(modes=2), compile=False))
    export(network, tmp_path / "network.pt")
    assert list(network.state_dict()) == ["2.weight", "2.bias"]
    scripted = load_torchscript(tmp_path / "network.pt")
    for clips in (CLIPS, create_clips(batch=1, frames=20, height=9, width=10) / 255):
        with torch.jit.optimized_execution(False):
            torch.testing.assert_close(scripted(clips), network(clips))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass shape="),
        ({"example_inputs": EXAMPLE, "controls": ["reset"]}, "calls none"),
        ({"example_inputs": EXAMPLE, "shape": (2, 3, 12, 14)}, "not both"),
        ({"shape": (2, 0, 12, 14)}, "time must be"),
    ],
)
def test_invalid_options_are_rejected(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        export(SuppressBackground(RunningMean()), tmp_path / "network.pt2", **options)
    assert not list(tmp_path.iterdir())


def test_unscriptable_network_names_the_alternative(tmp_path):
    with pytest.raises(ValueError, match=r"export to \.pt2"):
        export(RunningMean(), tmp_path / "model.pt")  # its methods have no annotations
