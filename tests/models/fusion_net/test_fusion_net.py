import pytest
import torch
from torch.nn.functional import avg_pool2d, interpolate

from tests.model_factories import are_states_equal, create_clips
from torchbgs import FusionNet, Stream, mask_to_boxes
from torchbgs.functional.cells import pool_cells, upsample_along_edges, upsample_cells
from torchbgs.models.fusion_net import WEIGHTS_PATH


@pytest.mark.parametrize("cell_size", range(1, 9))
def test_resampling_agrees_with_torch(cell_size):
    image = torch.rand(2, 3, 4 * cell_size, 5 * cell_size, generator=torch.Generator().manual_seed(0))
    cells = pool_cells(image, cell_size, 4, 5)
    torch.testing.assert_close(cells, avg_pool2d(image, cell_size))
    expected = interpolate(cells, scale_factor=cell_size, mode="bilinear")[..., :-1, :]
    torch.testing.assert_close(upsample_cells(cells, cell_size, *expected.shape[2:]), expected)


def test_boundaries_follow_the_pixels_inside_a_cell():
    y, x = torch.meshgrid(torch.arange(160), torch.arange(160), indexing="ij")
    truth = ((x - 80).abs() + (y - 80).abs() < 40 + 5 * (x // 5 % 2))[None, None]
    image, cells = 60 + 90.0 * truth, 8 * avg_pool2d(truth.float(), 8) - 4
    guided = upsample_along_edges(cells, avg_pool2d(image, 8), image, 8) > 0
    assert (guided != truth).sum() < 0.1 * ((upsample_cells(cells, 8, 160, 160) > 0) != truth).sum()


def test_the_weights_are_small_and_need_no_gradient():
    assert WEIGHTS_PATH.stat().st_size < 1_000_000
    assert not FusionNet()(create_clips(frames=2))[0].requires_grad


def test_held_cells_learn_nothing():
    video, stream = create_clips(batch=1)[0], Stream(FusionNet(cell_size=2), compile=False)
    stream.segment_clip(video[:8])
    hold, before = torch.zeros(37, 45, dtype=torch.bool), dict(stream.state)
    hold[:, :21] = True
    stream(video[8], hold=hold)
    held, expected = (
        {name: state[name][..., :11] for name in before if not name.startswith(("previous", "age"))}
        for state in (stream.state, before)
    )
    assert are_states_equal(held, expected)
    assert (stream.state["background"][..., 11:] != before["background"][..., 11:]).float().mean() > 0.99


@pytest.mark.slow
def test_a_12_pixel_object_at_1080p_gets_a_box():
    generator = torch.Generator().manual_seed(0)
    plate = interpolate(
        60 + 90 * torch.rand(1, 3, 30, 50, generator=generator), (1080, 1920), mode="bilinear"
    )[0]
    noise, stream = 2 * torch.randn(1100, 1920, generator=generator), Stream(FusionNet(), compile=False)
    for index in range(20):
        frame, left = plate + noise[index : index + 1080], 700 + 5 * index
        if index >= 10:
            frame[:, 501:513, left : left + 12] = 220
        boxes, _ = mask_to_boxes(stream(frame.round().byte()), FusionNet.min_area)
        assert len(boxes) == (index >= 10)
        assert ((boxes - torch.tensor([left, 501, left + 12, 513])).abs() <= 4).all()


@pytest.mark.parametrize(("background", "foreground"), [(0, 255), (100, 220), (100, 30), (255, 0)])
@pytest.mark.parametrize(("noise_sigma", "speed"), [(0, 2), (2, 0)])
@pytest.mark.parametrize(("height", "side"), [(240, 60), (48, 12)])
def test_a_plain_square_that_appears_on_a_uniform_scene_is_found(
    background, foreground, noise_sigma, speed, height, side
):
    truth = torch.zeros(18, 1, height, 4 * height // 3, dtype=torch.bool)
    for index in range(8, 18):
        truth[index, :, side : 2 * side, speed * index : speed * index + side] = True
    noise = noise_sigma * torch.randn(18, 3, *truth.shape[2:], generator=torch.Generator().manual_seed(0))
    video = (torch.where(truth, foreground, background) + noise).round().clamp(0, 255).byte()
    masks = Stream(FusionNet(), compile=False).segment_clip(video)
    assert (masks & truth).sum() / (masks | truth).sum() > 0.9


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_frame_has_an_empty_mask(level):
    frame, stream = create_clips()[0, 0], Stream(FusionNet(), compile=False)
    stream.start_from(frame)
    assert not stream.segment_clip(torch.full_like(frame, level).expand(5, -1, -1, -1)).any()
