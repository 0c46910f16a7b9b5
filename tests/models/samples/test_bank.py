"""Behaviour that the sample-based models share."""

import pytest
import torch

from tests.model_factories import create_clips
from torchbgs import KDE, LOBSTER, PBAS, Stream, SuBSENSE, ViBe

MODEL_CLASSES = [KDE, ViBe, PBAS, LOBSTER, SuBSENSE]


@pytest.mark.slow
@pytest.mark.parametrize("model_class", [KDE, ViBe])
def test_a_compiled_early_exit_gives_the_eager_scores(model_class, tmp_path):
    video, stream = create_clips(batch=1, height=141, width=150), Stream(model_class(), compile=True)
    stream(video[:, :16])
    stream.save(tmp_path / "stream")
    stream = Stream.load(tmp_path / "stream")
    stream(video[:, 16:])
    scores, state = model_class()(video)
    torch.testing.assert_close(stream.score, scores[:, 16:], atol=1e-3, rtol=0)
    torch.testing.assert_close(stream.state, state)


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_held_pixels_neither_learn_nor_propagate(model_class):
    stream, hold = Stream(model_class(), compile=False), torch.zeros(20, 30, dtype=torch.bool)
    frame = torch.full((1, 20, 30), 100, dtype=torch.uint8)
    stream(frame)
    before, hold[:, :18] = stream.background(), True
    frame[..., :12], frame[..., 12:] = 103, 98
    for _ in range(30):
        stream(frame, hold)
    assert torch.equal(stream.background()[:, hold], before[:, hold])
    assert (stream.background() - before)[:, ~hold].mean() < 0
    bank = stream.state[stream.model.word_keys[0]]
    assert model_class is ViBe or bank.max() == 100


@pytest.mark.parametrize("model_class", [ViBe, LOBSTER, SuBSENSE])
def test_neighbor_propagation_removes_a_ghost(model_class):
    scene = torch.full((1, 20, 20), 80, dtype=torch.uint8)
    first = scene.clone()
    first[:, 3:17, 3:17] = 200
    stream = Stream(model_class(samples=8), compile=False)
    stream(first)
    stream.learning_rate = 8.0
    assert stream(scene).any()
    assert not stream(scene.expand(1, 150, -1, -1, -1))[0, -1].any()


def test_the_seed_determines_the_bank():
    banks = [ViBe(seed=seed)(create_clips(frames=4))[1]["colours"] for seed in (0, 0, 1)]
    assert torch.equal(banks[0], banks[1])
    assert not torch.equal(banks[0], banks[2])


@pytest.mark.parametrize(
    ("model_class", "settings"),
    [
        (ViBe, {"samples": 128}),
        (ViBe, {"matches": 21}),
        (KDE, {"threshold": 0}),
        (PBAS, {"median_size": 4}),
        (LOBSTER, {"seed": -1}),
        (SuBSENSE, {"history": 10.5}),
    ],
)
def test_an_invalid_setting_raises_with_its_name(model_class, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        model_class(**settings)


@pytest.mark.parametrize("model_class", [PBAS, LOBSTER, SuBSENSE])
def test_the_early_exit_changes_only_scores_below_minus_one(model_class, monkeypatch):
    video, compare_samples = create_clips(frames=40), model_class.compare_samples
    scores, state = model_class()(video)
    # No excess is below this `unit`, so every sample is compared.
    monkeypatch.setattr(
        model_class, "compare_samples", lambda *arguments: compare_samples(*arguments[:3], 999)
    )
    exact_scores, exact_state = model_class()(video)
    assert torch.equal(scores > 0, exact_scores > 0)
    is_bounded = (scores < -1) | ((scores > 0) & (scores < 0.25))
    assert torch.equal(scores[~is_bounded], exact_scores[~is_bounded])
    assert (scores >= exact_scores).all() and (scores > exact_scores).any()
    assert all(torch.equal(state[name], exact_state[name]) for name in state.keys() - {"verdicts"})
