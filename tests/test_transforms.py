import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.model_factories import are_states_equal, create_clips
from torchbgs import FWFC, GMM, AppendMask, SuppressBackground, estimate_background, to_tv_tensors


def compute_soft_mask(video):
    model = GMM()
    _, state = model(estimate_background(video))
    return model(video, state | model.settle(state))[0].sigmoid()


def test_clips_carry_nothing_to_the_next_batch():
    video, append = create_clips() / 255, AppendMask(GMM())
    append(create_clips(seed=1, height=9))
    result = append(video)
    torch.testing.assert_close(result, torch.cat([video, compute_soft_mask(video)], 2))


def test_integer_frames_keep_their_dtype_and_values():
    video = create_clips()
    result = AppendMask(GMM())(video)
    assert torch.equal(result[:, :, :3], video)
    assert torch.equal(result[:, :, 3:], (255 * compute_soft_mask(video)).round().to(torch.uint8))


def test_sixteen_bit_frames_keep_their_range():
    video = (create_clips().int() * 257).to(torch.uint16)
    soft = compute_soft_mask(video)
    assert torch.equal(AppendMask(GMM())(video)[:, :, 3:].float(), (65535 * soft).round())
    assert torch.equal(SuppressBackground(GMM())(video).float(), (video.float() * soft).round())


def test_suppression_keeps_the_object_and_fades_the_rest():
    video = create_clips() / 255
    result = SuppressBackground(GMM())(video)
    torch.testing.assert_close(result, video * compute_soft_mask(video))


def test_compose_passes_types_and_labels_through():
    video = create_clips(batch=1)
    pipeline = v2.Compose(
        [v2.ToDtype(torch.float32, scale=True), AppendMask(GMM()), v2.RandomHorizontalFlip(1)]
    )
    result, label = pipeline(tv_tensors.Video(video[0]), 7)
    assert (type(result), label) == (tv_tensors.Video, 7)
    torch.testing.assert_close(result[:, 3:].flip(-1).data, compute_soft_mask(video)[0])
    assert pipeline({"label": torch.ones(2), "clip": tv_tensors.Video(video[0])})["clip"].shape[1] == 4


@pytest.mark.parametrize("channels", [1, 3])
def test_channels_before_time_are_refused(channels):
    with pytest.raises(ValueError, match=r"looks like \(B,C,T,H,W\)"):
        AppendMask(GMM())(create_clips(channels=channels).transpose(1, 2))


def test_four_dimensions_are_ambiguous():
    with pytest.raises(ValueError, match="streaming=False"):
        AppendMask(GMM())(create_clips()[0])


@pytest.mark.parametrize("gradients", [False, True])
def test_streaming_equals_a_clip_until_reset(gradients):
    video, append = (create_clips() / 255).requires_grad_(gradients), AppendMask(GMM(), streaming=True)
    for _ in range(2):
        result = torch.stack([append(frame) for frame in video.unbind(1)], 1)
        torch.testing.assert_close(result[:, :, 3:], GMM()(video)[0].sigmoid())
        assert result.requires_grad == gradients
        append.reset()


def test_the_streams_controls_hold_with_gradients_too():
    video, results = create_clips() / 255, []
    for gradients in (False, True):
        append = AppendMask(GMM(), streaming=True)
        append(video[:, 0])
        append.stream.reset([0])
        append.stream.learning_rate = 0.1
        results.append([append(video[:, time].clone().requires_grad_(gradients)) for time in (20, 21)])
    torch.testing.assert_close(*results)


def test_training_continues_after_inference_mode():
    video, append = create_clips() / 255, AppendMask(FWFC(levels=2).make_trainable(), streaming=True)
    with torch.inference_mode():
        append(video[:, 0])
    append(video[:, 1]).sum().backward()
    assert all(weight.grad.abs().sum() > 0 for weight in append.parameters())


def test_in_dataloader_workers():
    video = create_clips(batch=4)
    loader = DataLoader(video, batch_size=None, collate_fn=AppendMask(GMM(), streaming=False), num_workers=2)
    assert torch.equal(torch.stack(list(loader)), AppendMask(GMM())(video))


@pytest.mark.slow
def test_under_autocast_in_a_compiled_model():
    video = create_clips() / 255
    network = nn.Sequential(AppendMask(GMM()), nn.Flatten(0, 1), nn.Conv2d(4, 2, 3))
    with torch.autocast("cpu"):
        result = torch.compile(network, backend="aot_eager")(video)
        assert torch.equal(result, network(video))
    assert result.dtype == torch.bfloat16


def train_one_rank(rank, directory):
    torch.distributed.init_process_group("gloo", f"file://{directory}/rendezvous", rank=rank, world_size=2)
    append = AppendMask(FWFC(levels=2), streaming=True)
    network = nn.parallel.DistributedDataParallel(nn.Sequential(append, nn.Conv2d(4, 1, 1)))
    for frame in create_clips(frames=4, seed=rank).unbind(1):
        network(frame / 255).sum().backward()
    torch.save(append.stream.state, directory / f"{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_each_ddp_rank_keeps_its_own_background(tmp_path):
    torch.multiprocessing.spawn(train_one_rank, (tmp_path,), nprocs=2)
    for rank in range(2):
        assert are_states_equal(
            torch.load(tmp_path / f"{rank}.pt"), FWFC(levels=2)(create_clips(frames=4, seed=rank))[1]
        )


def test_tv_tensors_follow_a_flip():
    mask = torch.zeros(1, 6, 10, dtype=torch.bool)
    mask[:, 1:3, 2:5] = True
    flipped, boxes = v2.RandomHorizontalFlip(1)(*to_tv_tensors(mask))
    assert boxes.tolist() == [[5, 1, 8, 3]]
    assert torch.equal(flipped.bool(), mask.flip(-1))


def test_trainable_rate_gets_a_gradient_and_applies_without_one():
    video, append = create_clips(frames=6) / 255, AppendMask(GMM(), compile=False, trainable_rate=True)
    append.log_learning_rate.data.fill_(3)
    result = append(video)
    result.sum().backward()
    assert append.log_learning_rate.grad.abs() > 0
    with torch.no_grad():
        torch.testing.assert_close(append(video), result)
    assert not torch.allclose(AppendMask(GMM(), compile=False)(video), result)
