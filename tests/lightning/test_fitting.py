from functools import partial

import pytest
import torch

import torchbgs
from tests.dataset_fixtures import write_sequence
from tests.video_fixtures import truncate_file
from torchbgs.io.datasets import find_videos
from torchbgs.lightning import evaluate, fit
from torchbgs.lightning.fitting import SIGMOID_SLOPE, compute_soft_f_loss
from torchbgs.metrics import Counts

evaluate_eagerly = partial(evaluate, compile=False)
fit_eagerly = partial(fit, compile=False)


class Difference(torchbgs.BackgroundModel):
    """Brightness over the first frame's, less a threshold. The square of `create_scene` is 14 levels brighter."""

    def __init__(self, threshold=22.0):
        super().__init__()
        self.register_buffer("threshold", torch.tensor(threshold))

    def initial_state(self, frame):
        return {"first": frame}

    def step(self, frame, state, rate):
        return (frame - state["first"]).mean(1, keepdim=True) - self.threshold, {}

    def tunable(self):
        return ["threshold"]


@pytest.fixture
def video(tmp_path):
    return find_videos(write_sequence(tmp_path, count=24))[0]


@pytest.mark.parametrize("start", [3.5, 16.0])
def test_fitted_threshold_generalizes_to_held_out_frames(video, start):
    model = Difference(start)
    fitted = fit_eagerly(model, [video.part([0, 0.5])])
    before, after = (evaluate_eagerly(item, [video.part([0.5, 1])]).overall for item in (model, fitted.model))
    assert before["f_measure"] < 0.7 and after["f_measure"] > 0.88
    assert model.threshold == start and not list(fitted.model.parameters())


def test_fit_is_deterministic_and_returns_the_best_round(video):
    once, again = (
        fit_eagerly(Difference(8.0), [video], rounds=2, epochs=1, learning_rate=1) for _ in range(2)
    )
    assert once.history == again.history and min(once.history) < once.history[0]
    assert evaluate_eagerly(once.model, [video]).overall["f_measure"] == max(once.history)


def test_loss_has_the_gradient_of_a_soft_f_measure():
    generator = torch.Generator().manual_seed(0)
    truth = torch.randint(-1, 2, (200,), generator=generator, dtype=torch.int8)
    score = torch.randn(200, generator=generator, requires_grad=True)
    soft, positive, negative = (SIGMOID_SLOPE * score).sigmoid(), truth == 1, truth == 0
    cells = soft[positive].sum(), soft[negative].sum(), (1 - soft)[positive].sum()
    tp, fp, fn = cells
    (expected,) = torch.autograd.grad(1 - 2 * tp / (2 * tp + fp + fn), score)
    (actual,) = torch.autograd.grad(
        compute_soft_f_loss(score, truth, Counts(*(cell.item() for cell in cells))), score
    )
    torch.testing.assert_close(actual, expected)


def test_invalid_arguments_are_rejected(video, tmp_path):
    with pytest.raises(ValueError, match="no weights"):
        fit_eagerly(torchbgs.ViBe(), [video])
    with pytest.raises(ValueError, match="no foreground"):
        fit_eagerly(Difference(), [video.part([0, 0.01])])
    with pytest.raises(ValueError, match="one device"):
        fit_eagerly(Difference(), [video], devices=2, strategy="ddp")
    truncate_file(tmp_path / "input/in000009.png")
    with pytest.raises(ValueError, match=r"in000009\.png"):
        fit_eagerly(Difference(), [video])
