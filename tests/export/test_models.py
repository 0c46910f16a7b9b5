import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.model_factories import MODEL_FACTORIES, compute_agreement, create_clips, create_conv_weights
from torchbgs import GMM, ConvRefined
from torchbgs.cli.main import main
from torchbgs.export import export, load_torchscript
from torchbgs.export.steps import trace_programs

VIDEOS = [
    create_clips(batch=1, frames=100, height=48, width=64),
    create_clips(batch=3, frames=16, height=35, width=35),
]
FIXED = (1, 48, 64)
# An export for any size takes a minute or more, so the refined models are tried at a fixed one.
CASES = [
    ("gmm", None),
    ("fusion_net", None),
    ("fwfc", None),
    ("band_fusion", None),
    ("paper", FIXED),
    ("band_fusion+fitted", FIXED),
]


def create_model(name):
    model = MODEL_FACTORIES[name.removesuffix("+fitted")]()
    return ConvRefined(model, create_conv_weights()) if name.endswith("+fitted") else model


def select_videos(name, shape):
    """FusionNet's cell size follows the frame size, so it gets a larger frame too."""
    larger = [create_clips(batch=1, frames=8, height=331, width=450)] if name == "fusion_net" else []
    return VIDEOS[:1] if shape else VIDEOS + larger


def compute_masks(start, step, video):
    score, state = start(video[:, 0])
    scores = [score]
    for frame in video.unbind(1)[1:]:
        score, state = step(frame, state)
        scores.append(score)
    return torch.stack(scores, 1) > 0


def assert_onnx_agrees_with_eager(name, shape, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model = create_model(name)
    step, start = (
        runtime.InferenceSession(path) for path in export(model, tmp_path / "model.onnx", shape=shape)
    )
    names = [output.name for output in start.get_outputs()[1:]]

    def run(session, frame, state=()):
        score, *state = session.run(None, {"frame": frame.numpy(), **dict(zip(names, state))})
        return torch.from_numpy(score), state

    for video in select_videos(name, shape):
        masks = compute_masks(lambda frame: run(start, frame), lambda *inputs: run(step, *inputs), video)
        assert compute_agreement(masks, model(video)[0] > 0) >= 0.999


def assert_torch_export_agrees_with_eager(name, shape, tmp_path):
    model = create_model(name)
    step, start = (
        torch.export.load(path).module() for path in export(model, tmp_path / "model.pt2", shape=shape)
    )
    for video in select_videos(name, shape):
        assert compute_agreement(compute_masks(start, step, video), model(video)[0] > 0) >= 0.999


@pytest.mark.slow
@pytest.mark.parametrize(("name", "shape"), [*CASES, ("vibe", FIXED)])
def test_graph_formats_agree_with_eager(name, shape, tmp_path, monkeypatch):
    programs = []

    def trace_once(*arguments):
        """Both formats start from the same programs, and tracing is most of an export's time."""
        programs[:] = programs or trace_programs(*arguments)
        return programs

    monkeypatch.setattr("torchbgs.export.steps.trace_programs", trace_once)
    assert_torch_export_agrees_with_eager(name, shape, tmp_path)
    if name != "vibe":
        assert_onnx_agrees_with_eager(name, shape, tmp_path)


def test_torchscript_runs_without_torchbgs(tmp_path):
    model, video = MODEL_FACTORIES["fitted"](), create_clips()
    export(model, tmp_path / "model.pt")
    torch.save(video, tmp_path / "video")
    program = """
import sys, torch
sys.modules["torchbgs"] = None
from torch.jit._serialization import load
stream = load("model.pt")
torch.save(torch.stack([stream(frame) for frame in torch.load("video").unbind(1)], 1), "masks")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert compute_agreement(torch.load(tmp_path / "masks"), model(video)[0] > 0) >= 0.999


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs g++ on Linux")
def test_torchscript_runs_from_cpp(tmp_path):
    export(GMM(), tmp_path / "model.pt")
    (tmp_path / "main.cpp").write_text("""
#include <torch/csrc/jit/serialization/import.h>
#include <iostream>
int main() {
  auto stream = torch::jit::load("model.pt");
  auto frame = at::zeros({3, 20, 30}, at::kByte);
  for (int i = 0; i < 30; i++) stream.forward({frame});
  frame.narrow(1, 0, 4).fill_(200);
  std::cout << stream.forward({frame}).toTensor().sum().item<int>();
}
""")
    root = Path(torch.__file__).parent
    flags = [f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-ltorch_cpu", "-lc10"]
    subprocess.run(["g++", "-std=c++20", "main.cpp", *flags], cwd=tmp_path, check=True)
    assert subprocess.check_output(["./a.out"], cwd=tmp_path) == b"120"


@pytest.mark.parametrize("suffix", [".pt", ".pt2", ".onnx"])
def test_the_ssim_gate_is_refused_by_name(suffix, tmp_path):
    with pytest.raises(ValueError, match="SSIM"):
        export(ConvRefined.paper(GMM(), create_conv_weights(), metric="ssim"), tmp_path / f"model{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "suffix"), [("subsense", ".pt2"), ("subsense", ".onnx"), ("vibe", ".onnx")])
def test_what_a_format_cannot_hold_is_refused_by_name(name, suffix, tmp_path):
    with pytest.raises(ValueError, match=f"(?i){name} cannot be exported"):
        export(ConvRefined(MODEL_FACTORIES[name](), create_conv_weights()), tmp_path / f"model{suffix}")


def test_a_torch_without_torchscript_names_the_alternative(monkeypatch, tmp_path):
    monkeypatch.setattr("torchbgs.torchscript.SCRIPT_FUNCTION", "torch.jit._removed:script")
    with pytest.raises(ValueError, match=r"Export to \.pt2"):
        export(GMM(), tmp_path / "model.pt")
    assert not list(tmp_path.iterdir())


def test_the_command_overwrites_only_when_asked(tmp_path, capsys):
    command = ["export", "--out", str(tmp_path / "a=b.pt"), "model=gmm"]
    assert main(command) == 0
    assert main([*command, "model.history=7"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main([*command, "model.history=7", "--overwrite"]) == 0
    assert load_torchscript(tmp_path / "a=b.pt").model.history == 7
