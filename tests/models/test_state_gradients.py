import pytest
import torch

import torchbgs
from tests.model_factories import MODEL_FACTORIES, RunningMean, create_clips
from torchbgs.export import export, load_torchscript


def create_small_clips(frames=6):
    return create_clips(batch=1, frames=frames, height=12, width=14) / 255


@pytest.mark.parametrize("name", ["gmm", "grimson", "fusion_net", "band_fusion", "fwfc", "fitted"])
def test_gradients_reach_the_learning_rate_and_earlier_frames(name):
    model, clips = MODEL_FACTORIES[name](), create_small_clips().requires_grad_()
    rate = torch.tensor(1.0, requires_grad=True)
    score, _ = model(clips, learning_rate=rate, detach_state=False)
    assert torch.equal(score, model(clips)[0])
    score[:, -1].sum().backward()
    assert rate.grad.isfinite() and rate.grad != 0
    assert clips.grad.isfinite().all() and (clips.grad.abs().sum((0, 2, 3, 4))[:3] > 0).all()


def test_state_is_detached_by_default():
    clips = create_small_clips().requires_grad_()
    torchbgs.GMM()(clips)[0][:, -1].sum().backward()
    assert not clips.grad[:, :-1].any()


def test_learning_rate_is_recovered_from_scores():
    model, clips = RunningMean(), create_small_clips()
    expected, _ = model(clips, learning_rate=4.0)
    log_rate = torch.zeros((), requires_grad=True)
    optimizer = torch.optim.LBFGS([log_rate], line_search_fn="strong_wolfe")

    def compute_loss():
        optimizer.zero_grad()
        score, _ = model(clips, learning_rate=log_rate.exp(), detach_state=False)
        loss = (score - expected).square().mean()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    assert log_rate.exp().item() == pytest.approx(4, rel=0.01)


def test_learning_rate_of_each_stream_matches_the_stream_control():
    clips, model = create_clips(frames=6, height=12, width=14), torchbgs.GMM()
    score, _ = model(clips, learning_rate=torch.tensor([0.25, 0.0]).view(2, 1, 1, 1))
    for index, rate in enumerate([0.25, 0.0]):
        stream = torchbgs.Stream(model, compile=False)
        stream.learning_rate = rate
        stream.segment_clip(clips[index])
        torch.testing.assert_close(score[index], stream.score)


@pytest.mark.parametrize("rate", [-1.0, float("nan"), torch.ones(14), torch.ones(3, 1, 1, 1)])
def test_invalid_learning_rate_is_rejected(rate):
    with pytest.raises(ValueError, match="learning_rate must"):
        torchbgs.GMM()(create_small_clips(), learning_rate=rate)


@pytest.mark.parametrize("name", ["grimson", "fitted"])
def test_trained_threshold_is_saved_as_a_setting(name, tmp_path):
    model, clips = MODEL_FACTORIES[name]().make_trainable(), create_small_clips()
    (threshold,) = model.parameters()
    threshold.data.fill_(30)
    torchbgs.save_model(model, tmp_path / "model")
    loaded = torchbgs.load_model(tmp_path / "model")
    assert not list(loaded.parameters()) and getattr(loaded, "model", loaded).threshold == 30
    torch.testing.assert_close(loaded(clips)[0], model(clips)[0])


def test_trained_threshold_is_exported(tmp_path):
    model, clips = torchbgs.GMM().make_trainable(), create_small_clips()
    model.threshold.data.fill_(1)
    export(model, tmp_path / "model.pt")
    assert torch.equal(load_torchscript(tmp_path / "model.pt")(clips), model(clips)[0] > 0)


def test_threshold_out_of_range_is_not_saved(tmp_path):
    model = torchbgs.GMM().make_trainable()
    model.threshold.data.fill_(-1)
    with pytest.raises(ValueError, match="threshold must be"):
        torchbgs.save_model(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_model_without_weights_warns():
    with pytest.warns(UserWarning, match="ViBe has no weights to train"):
        torchbgs.ViBe().make_trainable()
