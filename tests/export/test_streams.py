import json

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from tests.model_factories import MODEL_FACTORIES, RunningMean, create_clips
from torchbgs import GMM, AppendMask, Stream
from torchbgs.cli.main import main
from torchbgs.export import export, load_torchscript, make_stateful

CLIPS = create_clips(frames=12, height=16, width=20)
FRAMES = CLIPS.unbind(1)
CONTROLS = ["reset", "rate", "hold", "roi"]
REGION = torch.arange(20).expand(2, 1, 16, 20) < 9


def create_stream(model, frame_count=4):
    stream = Stream(model, compile=False)
    stream.threshold, stream.learning_rate = 0.5, 2
    for frame in FRAMES[:frame_count]:
        stream(frame)
    return stream


def assert_controls_match_stream(stream, call):
    """Check `call(frame, reset, rate, hold, roi)` against the same controls on `stream`."""
    foreground_count = 0
    for index, frame in enumerate(FRAMES[4:]):
        reset, rate = torch.tensor([False, index == 3]), torch.tensor([0.5 if index < 2 else 1.0])
        hold, roi = REGION & (index == 4), ~REGION | (index != 5)
        stream.reset(reset)
        stream.learning_rate, stream.roi = 2 * rate.item(), roi
        expected = stream(frame, hold)
        assert torch.equal(call(frame, reset, rate, hold, roi), expected)
        foreground_count += expected.sum()
    assert foreground_count > 0


@pytest.mark.parametrize("frame_count", [0, 4])
@pytest.mark.parametrize("name", ["gmm", "vibe", "fusion_net", "fitted"])
def test_stateful_module_matches_stream(name, frame_count):
    stream = create_stream(MODEL_FACTORIES[name](), frame_count)
    assert_controls_match_stream(stream, make_stateful(stream, FRAMES[0], CONTROLS))


def test_stateful_module_keeps_roi_frozen_and_a_pending_reset():
    stream = create_stream(GMM())
    stream.roi, stream.frozen = REGION[0, 0].numpy(), True
    stream.reset([1])
    assert torch.equal(make_stateful(stream, CLIPS[:, 4:])(CLIPS[:, 4:]), stream(CLIPS[:, 4:]))


@pytest.mark.slow
def test_pt2_file_has_the_controls_as_inputs(tmp_path):
    stream = create_stream(GMM(modes=2))
    (path,) = export(stream, tmp_path / "stream.pt2", controls=CONTROLS)
    assert_controls_match_stream(stream, torch.export.load(path).module())


@pytest.mark.slow
@pytest.mark.parametrize("frame_count", [0, 4])
def test_onnx_file_has_named_state_controls_and_metadata(frame_count, tmp_path):
    stream = create_stream(RunningMean(), frame_count)
    (path,) = export(stream, tmp_path / "stream.onnx", shape=(2, 16, 20))
    session = onnxruntime.InferenceSession(path)
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["torchbgs.streams"][0]["model"]["settings"] == {"threshold": 20}
    assert metadata["torchbgs.streams"][0]["has_background"] == (frame_count > 0)
    outputs = metadata["torchbgs.state"]
    assert [each.name for each in session.get_inputs()] == ["frame", *CONTROLS, *outputs]
    entries = stream.model(FRAMES[0])[1]
    state = {f"state.{name}": np.zeros_like(tensor.numpy()) for name, tensor in entries.items()}

    def run_session(*inputs):
        arrays = {name: tensor.numpy() for name, tensor in zip(["frame", *CONTROLS], inputs)}
        mask, score, *next_state = session.run(["mask", "score", *outputs.values()], arrays | state)
        state.update(zip(outputs, next_state))
        torch.testing.assert_close(torch.from_numpy(score), stream.score)
        return torch.from_numpy(mask)

    assert_controls_match_stream(stream, run_session)


def test_command_exports_a_saved_stream_with_its_background(tmp_path):
    stream = create_stream(GMM(modes=2))
    stream.roi = REGION[0, 0].numpy()
    stream.save(tmp_path / "saved")
    assert main(["export", "--out", str(tmp_path / "stream.pt"), "--resume", str(tmp_path / "saved")]) == 0
    assert torch.equal(load_torchscript(tmp_path / "stream.pt")(FRAMES[6]), mask := stream(FRAMES[6]))
    assert mask.any()


@pytest.mark.slow
@pytest.mark.parametrize("background", [None, CLIPS[0, 0]])
def test_streaming_network_keeps_its_state_until_reset(background, tmp_path):
    transform = AppendMask(RunningMean(), streaming=True, compile=False, background=background)
    network, frames = nn.Sequential(transform, nn.Conv2d(4, 2, 3)), [frame / 255 for frame in FRAMES]
    (path,) = export(network, tmp_path / "network.pt2", example_inputs=frames[0], controls=["reset"])
    module = torch.export.load(path).module()
    for index, frame in enumerate(frames):
        if index == 8:
            transform.reset()
        torch.testing.assert_close(module(frame, torch.full([2], index == 8)), network(frame))


def test_torch_export_refuses_to_drop_the_state():
    with pytest.raises(ValueError, match="make_stateful"):
        torch.export.export(AppendMask(RunningMean(), streaming=True), (FRAMES[0],))


@pytest.mark.slow
def test_aot_inductor_compiles_a_step_file(tmp_path):
    model = RunningMean()
    path, _ = export(model, tmp_path / "model.pt2", shape=(2, 16, 20))
    package = torch._inductor.aoti_compile_and_package(
        torch.export.load(path),
        package_path=str(tmp_path / "package.pt2"),
        inductor_configs={"aot_inductor.compile_wrapper_opt_level": "O0"},
    )
    state = model(FRAMES[0])[1]
    actual = torch._inductor.aoti_load_package(package)(FRAMES[-1].contiguous(), state)
    torch.testing.assert_close(actual, model(FRAMES[-1], state))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("stream.pt2", {"controls": ["speed"]}, "distinct names"),
        ("stream.pt2", {"controls": "reset"}, "must be a list"),
        ("stream.pt", {"controls": ["reset"]}, "applies to"),
        ("stream.onnx", {"compile": True}, "suffix .pt2"),
        ("stream.pt2", {"shape": (2, 8, 8)}, "frame size changed"),
    ],
)
def test_invalid_options_are_rejected(name, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        export(create_stream(RunningMean()), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
