import copy
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torchvision import tv_tensors

import torchbgs
from tests.model_factories import RunningMean, are_states_equal, create_clips
from torchbgs import GMM, Stream

VIDEO = create_clips(batch=1, frames=40)[0]
# `hold` and `frozen` each have a kernel of their own.
EAGER_AND_SLOW_COMPILED = [False, pytest.param(True, marks=pytest.mark.slow)]


@pytest.fixture(params=[False, True], ids=["eager", "compiled"])
def stream(request):
    stream = Stream(GMM(), compile=request.param)
    stream(VIDEO[None, :20])
    return stream


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (VIDEO[0].permute(1, 2, 0), "channels-last"),
        (VIDEO[0].float(), "Divide 0..255 by 255"),
        (VIDEO[0] * float("nan"), "NaN"),
        (VIDEO[0, :, 1:], "size changed"),
        (VIDEO[0, :1], "size changed"),
        (VIDEO[0].long(), "uint8"),
        (VIDEO[0, 0], "frames.None."),
        (VIDEO[0].numpy(), "from_numpy"),
    ],
)
def test_bad_frames_are_named_and_change_nothing(stream, frame, message):
    snapshot = copy.deepcopy(stream.state)
    with pytest.raises((ValueError, TypeError), match=message):
        stream(frame)
    assert are_states_equal(stream.state, snapshot)


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 3, 9000, 9000), "pixels"), ((400, 3, 1080, 1920), "GiB")]
)
def test_huge_frames_are_refused_before_any_allocation(shape, message):
    with pytest.raises(ValueError, match=message):
        Stream(GMM())(torch.zeros(1, dtype=torch.uint8).expand(shape))


def test_results_are_not_aliased(stream):
    mask, score = stream(VIDEO[20]), stream.score
    snapshot = mask.clone(), score.clone()
    stream(VIDEO[30])
    assert mask.shape == score.shape == (1, 37, 45)
    assert torch.equal(mask, snapshot[0])
    assert torch.equal(score, snapshot[1])


def test_frames_and_scores_are_released(stream):
    frame = VIDEO[20].clone()
    stream(frame)
    storages = [StorageWeakRef(each.untyped_storage()) for each in (frame, stream.score)]
    del frame
    stream(VIDEO[21])
    assert all(storage.expired() for storage in storages)


def test_streams_run_concurrently_in_threads():
    model, videos = GMM(), [create_clips(batch=1, height=90, seed=seed) for seed in range(4)]
    expected = [Stream(model, compile=True)(video) for video in videos]
    with ThreadPoolExecutor(4) as pool:
        assert all(
            map(torch.equal, pool.map(lambda video: Stream(model, compile=True)(video), videos), expected)
        )


def test_threshold_and_roi_change_the_mask_alone(stream):
    plain = stream.copy()
    stream.threshold, stream.roi = -3.0, torch.ones(37, 45, dtype=torch.bool).tril()
    plain(VIDEO[20])
    assert torch.equal(stream(VIDEO[20]), (plain.score > -3) & stream.roi)
    assert are_states_equal(stream.state, plain.state)


def test_the_learning_rate_sets_the_absorption_time(stream):
    def count_foreground_frames(rate):
        clone = stream.copy()
        clone.learning_rate = rate
        return sum(clone(VIDEO[20])[0, 18, 5].item() for _ in range(50))

    assert (
        0 < count_foreground_frames(1.0) < count_foreground_frames(0.3) < count_foreground_frames(0.0) == 50
    )


@pytest.mark.parametrize("stream", EAGER_AND_SLOW_COMPILED, indirect=True)
def test_nothing_is_learned_under_the_hold(stream):
    hold, snapshot = torch.ones(37, 45, dtype=torch.bool).tril(), copy.deepcopy(stream.state)
    stream(VIDEO[20], hold=hold)
    changed = (
        sum(stream.state[name] != old for name, old in snapshot.items() if old.shape[2:] == hold.shape) > 0
    )
    assert torch.equal(changed[0, 0], ~hold)


@pytest.mark.parametrize("stream", EAGER_AND_SLOW_COMPILED, indirect=True)
def test_freezing_stops_every_change(stream):
    stream.frozen, snapshot = True, copy.deepcopy(stream.state)
    assert stream(VIDEO[20]).any()
    assert are_states_equal(stream.state, snapshot)


def test_a_reset_allows_another_size(stream):
    stream.reset()
    small = VIDEO[None, :, :, :20, 3:]
    assert torch.equal(stream(small), GMM()(small)[0] > 0)


def test_a_changed_setting_takes_effect(stream):
    stream.model.threshold = 1e6
    assert not stream(VIDEO[20]).any()


def test_continues_after_inference_mode(stream):
    with torch.inference_mode():
        stream.reset()
        stream(VIDEO[None, :20])
    assert torch.equal(stream(VIDEO[20]), GMM()(VIDEO[None, :21])[0][0, -1] > 0)


def test_a_video_tensor_is_a_clip_and_not_a_batch():
    expected = GMM()(VIDEO[None])[0][0] > 0
    assert expected.any()
    assert torch.equal(Stream(GMM(), compile=False)(tv_tensors.Video(VIDEO)), expected)
    assert torch.equal(Stream(GMM(), compile=False).segment_clip(VIDEO), expected)
    assert torch.equal(GMM()(tv_tensors.Video(VIDEO))[0] > 0, expected)


def test_bicubic_overshoot_is_clamped():
    frames = torch.nn.functional.interpolate((VIDEO > 100).float(), (80, 90), mode="bicubic")
    assert frames.min() < -0.1 and frames.max() > 1.1
    assert torch.equal(GMM()(frames[None])[0], GMM()(frames.clamp(0, 1)[None])[0])
    with pytest.raises(ValueError, match="range"):
        GMM()(VIDEO[None] / 255 - 0.4)


def test_batch_norm_statistics_do_not_drift():
    class Normalized(RunningMean):
        def step(self, frame, state, rate):
            return super().step(self.norm(frame), state, rate)

    model = Normalized()
    model.norm = torch.nn.BatchNorm2d(3)
    Stream(model, compile=False)(VIDEO[None])
    assert not model.norm.running_mean.any()


def test_start_from_refuses_a_clip():
    with pytest.raises(ValueError, match=r"image must have shape .* got \[2, 24, 3, 37, 45\]"):
        Stream(GMM()).start_from(create_clips())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_default_step_reads_no_value_from_an_accelerator(dtype, monkeypatch):
    """The meta device stands for the accelerator: reading a value of its tensors raises."""
    monkeypatch.setattr("torchbgs.stream.is_asynchronous", lambda device: device.type == "meta")
    monkeypatch.setattr("torchbgs.stream.range_monitor.Download", lambda _: SimpleNamespace(is_ready=bool))
    for model in (torchbgs.FusionNet(), torchbgs.GMM()):
        stream, frame = Stream(model, compile=False), torch.zeros(3, 16, 16, dtype=dtype)
        stream(frame)
        stream.to("meta")
        assert all(stream(frame.to("meta")).is_meta for _ in range(2))


@pytest.mark.parametrize(("value", "message"), [(float("nan"), "NaN"), (255.0, r"range \[0, 1\]")])
def test_an_accelerator_learns_no_invalid_frame_and_reports_it_later(value, message, monkeypatch):
    monkeypatch.setattr("torchbgs.stream.is_asynchronous", lambda device: True)
    stream, frame = Stream(torchbgs.GMM(), compile=False), torch.full((3, 8, 8), 0.5)
    with pytest.raises(ValueError, match=message):
        stream(frame * value)
    stream(frame)
    background = stream.background()
    stream(frame * value)
    assert torch.equal(stream.background(), background)
    with pytest.raises(ValueError, match=f"An earlier call.*{message}"):
        stream(frame)
    assert not stream(frame).any()
