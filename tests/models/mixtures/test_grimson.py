import pytest
import torch

from experiments.peers import Peer, list_available_peers
from tests.model_factories import compute_agreement, create_clips
from torchbgs import GrimsonGMM


@pytest.mark.skipif("DPGrimsonGMM" not in list_available_peers(), reason="needs pybgs built against OpenCV 3")
def test_masks_match_bgslibrary():
    video, peer = create_clips(batch=1, frames=150, width=48), Peer("DPGrimsonGMM")
    expected = torch.stack([peer(frame) for frame in video[0]])
    assert compute_agreement(GrimsonGMM()(video)[0][0, 1:] > 0, expected[1:]) >= 0.999


def test_grey_counts_as_three_equal_channels():
    grey = create_clips(frames=80, channels=1)
    assert (
        compute_agreement(GrimsonGMM()(grey)[0] > 0, GrimsonGMM()(grey.repeat(1, 1, 3, 1, 1))[0] > 0) >= 0.999
    )


def test_modes_stay_ranked_and_their_weights_sum_to_one():
    video = torch.randint(60, 120, (1, 200, 1, 8, 8), generator=torch.Generator().manual_seed(0)).byte()
    _, state = GrimsonGMM(modes=4, learning_rate=0.05)(video)
    weights, variances = (
        torch.stack([state[f"{name}{slot}"] for slot in range(4)]) for name in ("weight", "variance")
    )
    assert ((weights / variances.sqrt()).diff(dim=0) <= 1e-7).all()
    torch.testing.assert_close(weights.sum(0), torch.ones(1, 1, 8, 8))
