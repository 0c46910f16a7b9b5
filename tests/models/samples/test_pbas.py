import cv2
import numpy as np
import pytest
import torch

from tests.models.samples.helpers import assert_mask_matches, create_state_and_noisy_frame, unpack_samples
from torchbgs import PBAS
from torchbgs.models.samples.pbas import blur_gaussian, compute_edge_strengths


@pytest.mark.parametrize("channels", [1, 3])
def test_matches_the_reference_rule(channels):
    model = PBAS(median_size=1, threshold=8)
    state, frame = create_state_and_noisy_frame(model, channels)
    blurred = blur_gaussian(frame.float())
    edges = torch.cat(compute_edge_strengths(blurred), 1)
    edge_distance = (unpack_samples(state, "edges", channels) - edges).float().norm(dim=1)
    edge_term = edge_distance if channels == 3 else edge_distance**2
    colour_distance = (unpack_samples(state, "colours", channels) - blurred).norm(dim=1)
    distance = colour_distance + 7 * edge_term / state["edge_scale"].item()
    matching = distance < state["threshold"][0]
    score, next_state = model(frame, state)
    assert_mask_matches(score > 0, matching)
    failures = edge_term[~matching & (matching.cumsum(0) < 2)]
    assert next_state["edge_scale"].item() == pytest.approx(failures.mean().item(), rel=0.02)


def test_features_match_opencv():
    image = np.random.default_rng(0).integers(0, 256, (20, 23), dtype=np.uint8)
    border = {"borderType": cv2.BORDER_REPLICATE}
    expected = cv2.GaussianBlur(image, (5, 5), 1.5, **border)
    assert np.abs(blur_gaussian(torch.from_numpy(image).float()).numpy() - expected).max() <= 1
    sobel = np.hypot(*(cv2.Sobel(expected, cv2.CV_32F, dx, 1 - dx, **border) for dx in (0, 1)))
    assert np.array_equal(
        compute_edge_strengths(torch.from_numpy(expected).float()[None, None])[0][0, 0], sobel.round()
    )
