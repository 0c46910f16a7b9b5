import signal
from functools import partial

import cv2
import pytest

import torchbgs
from tests.dataset_fixtures import TREE, count_with_loop, write_sequence, write_tree
from tests.video_fixtures import truncate_file
from torchbgs.io.datasets import find_videos
from torchbgs.lightning import ScoringModule, VideoDataModule, evaluate, make_trainer

evaluate_eagerly = partial(evaluate, compile=False)


def compute_expected_counts(*names):
    return {name: count_with_loop(torchbgs.GMM(), **TREE[name]) for name in names or TREE}


@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_counts_match_a_reference_loop(tmp_path, batch_size):
    scores = evaluate_eagerly(torchbgs.GMM(), find_videos(write_tree(tmp_path)), batch_size=batch_size)
    assert scores.check().videos == compute_expected_counts()
    assert 0.2 < scores.overall["f_measure"] < 0.99


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("file", ["input/in000001.png", "input/in000005.png", "groundtruth/gt000004.png"])
def test_damaged_video_does_not_affect_other_scores(tmp_path, batch_size, file):
    truncate_file(write_tree(tmp_path) / "near/a" / file, 0.3)
    scores = evaluate_eagerly(torchbgs.GMM(), find_videos(tmp_path), batch_size=batch_size)
    assert scores.videos == compute_expected_counts("near/b", "near/c", "far/d")
    assert file in scores.failures["near/a"]


def test_module_resets_between_runs_and_writes_no_files(tmp_path, monkeypatch):
    data = VideoDataModule(find_videos(write_tree(tmp_path / "set")))
    monkeypatch.chdir(tmp_path)
    module = ScoringModule(torchbgs.GMM(), compile=False)
    assert module.score(data) == module.score(data)
    assert [path.name for path in tmp_path.iterdir()] == ["set"]


@pytest.mark.slow
def test_two_ranks_match_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    truncate_file(write_sequence(write_tree(tmp_path) / "broken") / "input/in000005.png")
    trainer = make_trainer(devices=2, strategy="ddp")
    scores = evaluate_eagerly(torchbgs.GMM(), find_videos(tmp_path), trainer=trainer)
    assert (trainer.world_size, scores.videos, list(scores.failures)) == (
        2,
        compute_expected_counts(),
        ["broken"],
    )


def test_keyboard_interrupt_propagates(tmp_path):
    class Interrupted(torchbgs.GMM):
        def step(self, *_):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate_eagerly(Interrupted(), find_videos(write_sequence(tmp_path)))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_gmm_scores_as_opencv_does_on_real_video(data):
    directory = data / "wallflower/WavingTrees"
    mog2 = cv2.createBackgroundSubtractorMOG2(detectShadows=False)
    *_, actual = (mog2.apply(cv2.imread(str(directory / f"b{number:05d}.bmp"))) > 0 for number in range(248))
    true = cv2.imread(str(directory / "hand_segmented_00247.BMP"), cv2.IMREAD_GRAYSCALE) >= 128
    expected = 2 * (actual & true).sum() / (actual.sum() + true.sum())
    scores = evaluate_eagerly(torchbgs.GMM(), find_videos(directory))
    assert scores.overall["f_measure"] == pytest.approx(expected, abs=0.005)
