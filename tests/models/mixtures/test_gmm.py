import cv2
import numpy as np
import pytest
import torch

from tests.model_factories import compute_agreement, create_clips
from torchbgs import GMM, Stream
from torchbgs.io.images import list_images, read_image


def compute_mog2_labels(mog2, video):
    return torch.stack(
        [torch.from_numpy(mog2.apply(frame.permute(1, 2, 0).numpy().copy())) for frame in video]
    )


@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize("settings", [(500, 16), (30, 6)])
def test_masks_match_cv2_mog2(channels, settings):
    video = create_clips(batch=1, frames=120, channels=channels)
    expected = compute_mog2_labels(cv2.createBackgroundSubtractorMOG2(*settings, False), video[0]) > 0
    assert compute_agreement(Stream(GMM(*settings), compile=False)(video)[0, 1:, 0], expected[1:]) >= 0.999


@pytest.mark.parametrize("channels", [1, 3])
def test_masks_match_cv2_mog2_on_rippling_water(data, channels):
    paths = list_images(next(data.glob("cdnet/*/canoe/input")))[:150]
    video = torch.stack([read_image(path)[:channels, 120:, :160] for path in paths])
    expected = compute_mog2_labels(cv2.createBackgroundSubtractorMOG2(detectShadows=False), video) > 0
    assert compute_agreement(Stream(GMM(), compile=False)(video[None])[0, 1:, 0], expected[1:]) >= 0.999


def test_shadow_labels_and_background_match_cv2_mog2():
    video = create_clips(batch=1, frames=60)
    video[:, -1, :, :8] = 0.7 * video[:, -1, :, :8]
    mog2, model = cv2.createBackgroundSubtractorMOG2(), GMM(shadows=True)
    expected = compute_mog2_labels(mog2, video[0])[-1]
    score, state = model(video)
    assert set(expected.unique().tolist()) == {0, 127, 255}
    assert compute_agreement(model.labels(score[:, -1], state)[0, 0], expected) >= 0.999
    assert (
        np.abs(model.background(state)[0].permute(1, 2, 0).numpy() - mog2.getBackgroundImage()).max() <= 0.51
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_searching_only_the_first_mode_where_it_decides_is_exact(channels, monkeypatch):
    video, model = create_clips(batch=1, frames=120, channels=channels), GMM(history=30, threshold=6)
    rate = torch.arange(video.shape[-1]).float()[None] % 3
    expected = model(video, learning_rate=rate)
    monkeypatch.setattr("torchbgs.functional.barrier.is_tracing_kernel", True)
    torch.testing.assert_close(model(video, learning_rate=rate), expected, rtol=0, atol=0)


@pytest.mark.slow
def test_the_kernel_gives_the_eager_scores_and_state():
    video = create_clips(batch=1, frames=60, height=141, width=150)
    compiled, eager = Stream(GMM(), compile=True), Stream(GMM(), compile=False)
    assert torch.equal(compiled(video), eager(video))
    torch.testing.assert_close(compiled.score, eager.score)
    torch.testing.assert_close(compiled.state, eager.state)


@pytest.mark.parametrize(
    "settings", [{"history": 0}, {"history": 2.5}, {"modes": 1}, {"threshold": float("nan")}]
)
def test_an_invalid_setting_raises_with_its_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        GMM(**settings)
