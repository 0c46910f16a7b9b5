"""What every model promises, whatever its method."""

import copy
import inspect
import pickle

import pytest
import torch

import torchbgs
from tests.model_factories import MODEL_FACTORIES, are_states_equal, compute_agreement, create_clips
from torchbgs import Stream
from torchbgs.compiler.worker import Build
from torchbgs.export import export, load_torchscript
from torchbgs.models.base import get_frame_shape


@pytest.fixture(params=MODEL_FACTORIES)
def name(request):
    return request.param


@pytest.fixture
def model(name, device):
    """The model on `--device`, which is also the default device of the test's tensors."""
    with device:
        yield MODEL_FACTORIES[name]().to(device)


def test_the_factories_cover_every_model():
    exported = [getattr(torchbgs, name) for name in torchbgs.__all__]
    kinds = {
        each for each in exported if inspect.isclass(each) and issubclass(each, torchbgs.BackgroundModel)
    }
    assert kinds - {torchbgs.BackgroundModel} == {type(build()) for build in MODEL_FACTORIES.values()}


@pytest.mark.parametrize("channels", [1, 3])
def test_finds_the_square_after_an_empty_first_mask(model, channels):
    video = create_clips(frames=64, channels=channels)
    score, state = model(video[:, :36])
    assert score.shape == (2, 36, 1, 37, 45)
    assert (score[:, 0] < 0).all()
    assert (score[:, 31] > 0).float().mean() < 0.1
    assert (score[:, 35, :, 12:25, 9:19] > 0).float().mean() > 0.8
    assert all(part.dtype == torch.float32 or not part.is_floating_point() for part in state.values())


def test_clip_equals_frames_equals_stream(model):
    video = create_clips()
    whole, final = model(video)
    state, stream = None, Stream(model, compile=False)
    for time, frame in enumerate(video.unbind(1)):
        torch.manual_seed(time)
        score, state = model(frame, state)
        assert torch.equal(score, whole[:, time])
        assert torch.equal(stream(frame), score > 0)
    assert are_states_equal(state, final)
    assert are_states_equal(stream.state, final)


def test_batch_equals_singles(model):
    video = create_clips()
    singles = torch.cat([model(clip[None])[0] for clip in video])
    assert torch.equal(model(video)[0] > 0, singles > 0)


def test_resume_equals_uninterrupted(model, tmp_path):
    video, stream = create_clips(), Stream(model, compile=False)
    stream(video[:, :14])
    stream.save(tmp_path / "stream")
    clones = [
        Stream.load(tmp_path / "stream").to(video.device),
        stream.copy(),
        pickle.loads(pickle.dumps(stream)),
    ]
    masks = stream(video[:, 14:])
    for clone in clones:
        assert torch.equal(clone(video[:, 14:]), masks)
        assert are_states_equal(clone.state, stream.state)


def test_dtypes_agree(model):
    video = create_clips()
    masks = model(video)[0] > 0
    assert torch.equal(model(video / 255)[0] > 0, masks)
    assert torch.equal(model((video.int() * 257).to(torch.uint16))[0] > 0, masks)


def test_arguments_are_not_mutated_or_aliased(model):
    video = create_clips() / 255
    _, state = model(video[:, :14])
    frames, snapshot = video.clone(), copy.deepcopy(state)
    score, following = model(frames[:, 14], state)
    assert torch.equal(frames, video)
    assert are_states_equal(state, snapshot)

    snapshot = copy.deepcopy(following)
    frames.zero_()
    score.zero_()
    model(video[:, 15], following)
    assert are_states_equal(following, snapshot)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (2, 3), (1, 19), (7, 5), (33, 3)])
def test_odd_and_tiny_sizes(model, height, width):
    score, state = model(create_clips(frames=6, height=height, width=width))
    assert score.shape == (2, 6, 1, height, width)
    assert score.isfinite().all()
    assert (score[:, 0] < 0).all()
    assert get_frame_shape(state) == [2, 3, height, width]
    assert model.background(state).shape == (2, 3, height, width)
    if height * width > 1:  # in one pixel, an object is indistinguishable from a change of light
        assert not torch.equal(score[:, 2], score[:, 3]), "the object that enters in frame 3 changed no score"


@pytest.mark.parametrize("level", [0, 255])
def test_flat_video_is_background(model, level):
    score, state = model(torch.full((1, 14, 3, 20, 24), level, dtype=torch.uint8))
    assert (score <= 0).all()
    assert score.isfinite().all()
    assert all(part.isfinite().all() for part in state.values())


@pytest.mark.filterwarnings("ignore:.*has no weights to train")
def test_gradients_reach_the_frame_and_the_weights(model):
    video = create_clips(frames=32) / 255
    _, state = model.make_trainable()(video[:, :22])
    frame = video[:, 22].clone().requires_grad_()
    score, state = model(frame, state)
    score.sigmoid().sum().backward()
    for leaf in [frame, *model.parameters()]:
        assert leaf.grad.isfinite().all()
        assert leaf.grad.abs().sum() > 0
    assert not any(part.requires_grad for part in state.values())


def test_gradcheck(model):
    video = create_clips(batch=1, height=6, width=7) / 255
    _, state = model(video[:, :10])
    noise = torch.rand(
        1, 3, 6, 7, dtype=torch.float64, generator=torch.Generator(video.device).manual_seed(0)
    )
    frame = (video[:, 10] + noise / 255).requires_grad_()
    (gradient,) = torch.autograd.grad(model(frame, state)[0].sum(), frame)
    assert gradient.abs().max() > 1e-3, "a constant score would pass gradcheck"
    assert torch.autograd.gradcheck(lambda frame: model(frame, state)[0], frame, eps=1e-8, fast_mode=True)


def test_autocast_changes_nothing(model):
    video = create_clips() / 255
    score, state = model(video)
    with torch.autocast(video.device.type):
        cast_score, cast_state = model(video)
    assert torch.equal(cast_score, score)
    assert are_states_equal(cast_state, state)


def test_to_moves_the_state_but_keeps_its_precision(model):
    video, stream = create_clips(), Stream(model, compile=False)
    stream(video[:, :14])
    masks, snapshot = stream.copy()(video[:, 14:]), copy.deepcopy(stream.state)
    for dtype in (torch.float64, torch.float16):
        moved = stream.copy().to(dtype)
        assert are_states_equal(moved.state, snapshot)
        assert compute_agreement(moved(video[:, 14:]), masks) > 0.99
    assert all(part.is_meta for part in stream.to("meta").state.values())


def test_a_frozen_stream_does_not_change(model):
    video, stream = create_clips(), Stream(model, compile=False)
    stream(video[:, :12])
    stream.frozen, snapshot = True, copy.deepcopy(stream.state)
    stream(video[:, 12:])
    assert are_states_equal(stream.state, snapshot)


def test_a_reset_stream_starts_again_beside_the_others(model):
    video, stream = create_clips(), Stream(model, compile=False)
    stream(video[:, :6])
    stream.reset([1])
    masks = stream(video[:, 6:])
    assert torch.equal(masks[:1], model(video[:1])[0][:, 6:] > 0)
    assert torch.equal(masks[1:], model(video[1:, 6:])[0] > 0)


def test_a_held_object_stays_out_of_a_clean_background(model):
    video, stream = create_clips(batch=1)[0], Stream(model, compile=False)
    stream.start_from(video[0])
    for _ in range(40):
        mask = stream(video[15], hold=torch.ones(37, 45, dtype=torch.bool))
    assert mask[:, 12:25, 9:19].float().mean() > 0.8
    assert (stream.background() - video[0] / 255).abs().mean() < 0.03


def test_scripted_agrees_with_eager(model, tmp_path, device):
    scripted = load_torchscript(*export(model, tmp_path / "model.pt")).to(device)
    for video in (create_clips(), create_clips(batch=1, channels=1, height=20, width=31)):
        scripted.reset()
        masks = torch.stack([scripted(frame) for frame in video.unbind(1)], 1)
        assert compute_agreement(masks, model(video)[0] > 0) >= 0.999


@pytest.mark.slow
def test_compiled_agrees_with_eager_at_any_size_and_switch_frame(model, monkeypatch, device):
    has_dynamic_kernel = device.type == "cpu" and not model.compile_per_size
    second_size = (2, 200, 171) if has_dynamic_kernel else (2 if device.type == "cpu" else 1, 141, 150)
    for batch, height, width in [(1, 141, 150), second_size]:
        video = create_clips(batch=batch, height=height, width=width)
        expected = model(video)[0] > 0
        for switch_index in (1, 14):
            stream = Stream(model, compile=False)
            masks = stream(video[:, :switch_index])
            stream.compiles = True
            assert (
                compute_agreement(torch.cat([masks, stream(video[:, switch_index:])], 1), expected) >= 0.999
            )
            assert stream.compiled_step.kernel is not None
        monkeypatch.setattr(Build, "run_worker", lambda _: pytest.fail("a second size compiled again"))


@pytest.mark.parametrize("compile", [False, True])
def test_the_device_agrees_with_the_cpu(name, compile, device):
    if device.type == "cpu":
        pytest.skip("needs --device")
    video, model = create_clips(batch=1, height=141, width=150), MODEL_FACTORIES[name]()
    masks = model(video)[0] > 0
    assert compute_agreement(Stream(model, compile).to(device)(video.to(device)).cpu(), masks) >= 0.999
