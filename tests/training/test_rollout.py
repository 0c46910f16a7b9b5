import torch

from torchbgs import FusionNet, Stream
from torchbgs.models.fusion_net.statistics import FEATURE_COUNT, create_statistics
from torchbgs.training.losses import compute_distillation_loss
from torchbgs.training.replay import ReplayBuffer
from torchbgs.training.rollout import advance_streams


def create_frames(object_columns):
    """Return a generator's frames (T,1,32,48,8) of a bright square at each of `object_columns`."""
    plate = torch.randint(60, 100, (32, 48, 3), generator=torch.Generator().manual_seed(0))
    frames = torch.cat([plate, plate, torch.tensor([0, 255]).expand(32, 48, 2)], 2).byte()
    frames = frames.repeat(len(object_columns), 1, 1, 1, 1)
    for frame, column in zip(frames, object_columns):
        frame[:, 10:22, column : column + 12, [0, 1, 2, 6]] = 255
    return frames


def run_rollout(frames):
    network, state = FusionNet().network, create_statistics(torch.zeros(1, 3, 32, 48))
    for index, frame in enumerate(frames):
        is_first = torch.full((1, 1, 1, 1), index == 0)
        _, targets, state = advance_streams(network, state, frame, is_first, torch.zeros_like(is_first))
    return targets, state


def test_the_rollout_computes_the_state_that_the_model_does():
    frames, stream = create_frames(range(0, 30, 5)), Stream(FusionNet(cell_size=1), compile=False)
    for frame in frames:
        stream(frame[..., :3].permute(0, 3, 1, 2))
    _, state = run_rollout(frames)
    torch.testing.assert_close(state, {name: stream.state[name] for name in state}, atol=1e-3, rtol=1e-3)


def test_an_object_in_the_background_has_no_weight_until_it_moves():
    resting, _ = run_rollout(create_frames([4, 4]))
    assert torch.equal(resting.weight, 1 - resting.label)
    moved, _ = run_rollout(create_frames([4, 30]))
    assert moved.weight.eq(1).all()


def test_distillation_has_no_gradient_at_the_teachers_logits():
    torch.manual_seed(0)
    teacher_logits = torch.randn(2, 1, 1, 4, 6)
    for offset in [-1, 0, 1]:
        logits = (teacher_logits + offset).requires_grad_()
        compute_distillation_loss(logits.unbind(), teacher_logits.unbind()).backward()
        assert logits.grad.round(decimals=6).sign().eq(offset).all()


def test_the_buffer_returns_recent_examples_with_their_own_planes():
    torch.manual_seed(0)
    features, buffer = torch.randn(5, FEATURE_COUNT, 4, 6), ReplayBuffer(3)
    buffer.add_examples(features, features[:, :1])
    sampled, planes = buffer.sample_batch(40)
    torch.testing.assert_close(sampled[:, :1], planes, atol=0.035, rtol=0)
    sampled[1::2] = sampled[1::2].flip(3)
    distances, indices = torch.cdist(sampled.flatten(1), features.flatten(1), p=torch.inf).min(1)
    assert set(indices.tolist()) == {2, 3, 4}
    assert distances.max() < 0.035
