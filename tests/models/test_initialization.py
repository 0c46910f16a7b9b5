import pytest
import torch

from tests.model_factories import create_clips
from torchbgs import GMM, AppendMask, FusionNet, estimate_background
from torchbgs.io.datasets import find_videos
from torchbgs.metrics import Counts
from torchbgs.pipeline import SegmentOptions, iterate_results


def create_scene(frame_count, channels=3):
    """Return a textured plate (C,60,80), and noisy frames of it."""
    generator = torch.Generator().manual_seed(0)
    coarse = 0.3 + 0.4 * torch.rand(1, channels, 15, 20, generator=generator)
    plate = torch.nn.functional.interpolate(coarse, (60, 80), mode="bilinear")[0]
    return plate, plate + 0.005 * torch.randn(frame_count, channels, 60, 80, generator=generator)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_a_background_that_is_mostly_occluded_is_recovered(channels):
    plate, frames = create_scene(40, channels)
    generator = torch.Generator().manual_seed(1)
    for index, frame in enumerate(frames):
        is_covered = (torch.arange(80) + 7 * index) % 80 < 52
        frame[..., is_covered] = 0.3 * torch.rand(channels, 1, 1, generator=generator)
    assert (frames.median(0).values - plate).abs().mean() > 0.1
    assert (estimate_background(frames) - plate).abs().mean() < 0.02


def test_an_object_that_rests_for_most_of_the_clip_is_removed():
    plate, frames = create_scene(64)
    for index, frame in enumerate(frames):
        left = 10 + 3 * max(index - 40, 0)
        frame[:, 20:34, left : left + 12] = 0.05
    assert (estimate_background(frames) - plate).abs().max() < 0.15


def test_the_estimate_has_the_light_of_the_first_frames():
    plate, frames = create_scene(60)
    frames[20:] *= 0.5
    assert (estimate_background(frames) - plate).abs().mean() < 0.01


@pytest.mark.parametrize(("rows", "columns"), [(2, 4), (-5, 7), (0, -9)])
def test_the_estimate_has_the_view_before_a_camera_displacement(rows, columns):
    _, frames = create_scene(32)
    frames[..., 25:35, [*range(8, 12), *range(68, 72)]] = 0.05  # the displacement moves a post out of view
    expected = frames[:8].mean(0)[:, 10:50, 10:70]
    frames[8:] = frames[8:].roll((rows, columns), (2, 3))
    assert (estimate_background(frames[..., 10:50, 10:70]) - expected).abs().max() < 0.03


def test_clips_are_independent_and_dtypes_agree():
    clips = create_clips()
    expected = torch.stack([estimate_background(clip) for clip in clips])
    torch.testing.assert_close(estimate_background(clips / 255), expected, atol=1e-3, rtol=0)


def test_append_mask_finds_an_object_in_the_first_frame():
    plate, frames = create_scene(16)
    for index, frame in enumerate(frames):
        frame[:, 20:34, 4 * index : 4 * index + 12] = 0.05

    def get_first_mask(**options):
        return AppendMask(GMM(), streaming=False, compile=False, **options)(frames)[0, 3] > 0.5

    for mask in (get_first_mask(), get_first_mask(background=plate)):
        assert torch.equal(mask, frames[0, 0] == 0.05)
    assert not get_first_mask(initialization="first_frame").any()


@pytest.mark.slow
def test_cavignal_through_the_pipeline(data):
    (video,) = find_videos(data / "sbi/CaVignal")
    pairs = zip(iterate_results(video.frame_directory, FusionNet(), SegmentOptions(compile=False)), video)
    counts = [Counts.of(result.mask, truth) for result, (_, truth) in pairs if truth is not None]
    assert sum(counts, Counts()).f_measure >= 0.8


@pytest.mark.slow
def test_short_highway_clips_through_append_mask(data):
    (video,) = find_videos(data / "cdnet/baseline/highway")
    samples, scores = list(video)[500:], []
    for start in range(0, 1150, 150):
        frames, truths = map(torch.stack, zip(*samples[start : start + 16]))
        masks = AppendMask(FusionNet(), streaming=False, compile=False)(frames)[:, 3:] > 127
        scores.append(sum(map(Counts.of, masks, truths), Counts()).f_measure)
    assert sum(scores) / len(scores) >= 0.7
