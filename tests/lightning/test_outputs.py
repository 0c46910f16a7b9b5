import numpy as np
import pytest
import torch
from PIL import Image
from torchmetrics.functional.classification import binary_precision_recall_curve

import torchbgs
from tests.dataset_fixtures import create_scene, write_images, write_sequence, write_tree
from tests.model_factories import RunningMean
from tests.video_fixtures import truncate_file
from torchbgs.io.datasets import find_videos
from torchbgs.io.ground_truth import read_ground_truth
from torchbgs.lightning import ScoringOutputs, evaluate, evaluate_predictions
from torchbgs.lightning.curves import THRESHOLDS, CurveAccumulator
from torchbgs.metrics import Counts
from torchbgs.pipeline import SegmentOptions, segment_videos

CURVES = ScoringOutputs(curves=True)
MASKS = create_scene()[1]


def test_curve_matches_torchmetrics():
    generator = torch.Generator().manual_seed(0)
    truth = torch.randint(-1, 2, (2, 500), generator=generator, dtype=torch.int8)
    scores, accumulator = truth + torch.randn(2, 500, generator=generator), CurveAccumulator()
    for frame in zip(scores, truth):
        accumulator.update(*frame)
    # An increasing map to [0, 1], which torchmetrics requires.
    probabilities, thresholds = scores.double() / 600 + 0.5, torch.tensor(THRESHOLDS).double() / 600 + 0.5
    expected = binary_precision_recall_curve(probabilities, truth.long(), thresholds, ignore_index=-1)
    for actual, values in zip(accumulator.compute_curve(), expected[:2]):
        assert actual == pytest.approx(values[:-1].nan_to_num().tolist())


@pytest.mark.parametrize("downscale", [1, 2])
def test_best_threshold_reproduces_its_scores(tmp_path, downscale):
    videos, options = find_videos(write_tree(tmp_path)), {"compile": False, "downscale": downscale}
    scores = evaluate(RunningMean(), videos, outputs=CURVES, batch_size=2, **options)
    best = scores.overall_curve.find_best_point()
    rerun = evaluate(RunningMean(), videos, threshold=best.pop("threshold"), **options).overall
    assert best == pytest.approx({name: rerun[name] for name in best})
    assert best["f_measure"] > scores.overall["f_measure"] + 0.1


def test_downscale_and_learning_rate_give_the_masks_of_segment(tmp_path):
    videos, options = find_videos(write_sequence(tmp_path / "yard")), {"downscale": 2, "learning_rate": 0.1}
    segment_options = SegmentOptions(compile=False, overlay=False, initialization="first_frame", **options)
    segment_videos([tmp_path / "yard/input"], tmp_path / "out", torchbgs.GMM(), segment_options)
    (directory,) = (tmp_path / "out").glob("*/masks")
    expected = evaluate_predictions(directory, videos).check().videos
    assert evaluate(torchbgs.GMM(), videos, compile=False, **options).videos == expected
    assert evaluate(torchbgs.GMM(), videos, compile=False, downscale=2).videos != expected


def test_masks_and_error_images_match_the_counts(tmp_path):
    dataset = write_tree(tmp_path / "set")
    (dataset / "near/a/temporalROI.txt").write_text("3 10")
    write_images(dataset / "near/a/groundtruth", "gt{:06d}.png", np.where(np.arange(32) < 2, 85, MASKS))
    truncate_file(dataset / "near/b/input/in000005.png")
    videos, outputs = find_videos(dataset), ScoringOutputs(False, tmp_path / "masks", tmp_path / "errors")
    scores = evaluate(
        torchbgs.GMM(), videos, compile=False, batch_size=2, initialization="estimate", outputs=outputs
    )
    names = sorted(path.name for path in (tmp_path / "masks/near/a").iterdir())
    assert names == [f"bin{number:06d}.png" for number in range(1, 13)]
    assert not list(tmp_path.glob("*/near/b/*.png"))
    assert evaluate_predictions(tmp_path / "masks", videos).videos == scores.videos
    pixels = np.stack([Image.open(path).convert("RGB") for path in (tmp_path / "errors/near/a").iterdir()])
    colors = [(0, 255, 0), (255, 0, 0), (0, 0, 255), (0, 0, 0), (128, 128, 128)]
    *counts, ignored_count = (int((pixels == color).all(-1).sum()) for color in colors)
    assert (Counts(*counts), ignored_count) == (scores.videos["near/a"], 8 * 24 * 2)


@pytest.mark.parametrize(
    ("directory", "first", "masks"),
    [
        ("results/city/yard", 1, MASKS),
        ("yard/masks", 0, MASKS // 255),
        ("", 1, MASKS.astype(np.uint16) * 257),
        ("yard", 1, MASKS.astype(np.uint16)),
        ("yard", 3, np.maximum(MASKS, 127)[2:]),  # OpenCV's shadows, and only the scored frames
    ],
)
def test_perfect_predictions_in_each_layout_and_range(tmp_path, directory, first, masks):
    videos = find_videos(write_sequence(tmp_path / "city/yard"))
    write_images(tmp_path / "other" / directory, "{}.png", masks, first)
    assert evaluate_predictions(tmp_path / "other", videos).check().overall["f_measure"] == 1


@pytest.mark.parametrize(
    ("masks", "first", "message"),
    [
        (MASKS[:-1], 1, "frame 12 has none"),
        (MASKS[:-1], 0, "matches no frame"),
        (MASKS[:, ::2], 1, "is 32x12"),
        ([], 1, "found no predictions"),
    ],
)
def test_incomplete_predictions_get_no_score(tmp_path, masks, first, message):
    write_images(tmp_path / "other/yard", "{}.png", masks, first)
    scores = evaluate_predictions(tmp_path / "other", find_videos(write_sequence(tmp_path / "yard")))
    assert not scores.videos and message in scores.failures["yard"]


def test_predictions_that_match_two_videos_are_rejected(tmp_path):
    videos = find_videos([write_sequence(tmp_path / name / "yard") for name in ("day", "night")])
    write_images(tmp_path / "other/yard", "{}.png", MASKS)
    failures = evaluate_predictions(tmp_path / "other", videos).failures
    assert list(failures) == ["day/yard", "night/yard"] and "several videos" in failures["day/yard"]


def test_read_ground_truth_detects_the_encoding_of_one_file(tmp_path):
    write_images(tmp_path, "{}.png", np.uint8([[[0, 50, 85, 170, 255]]]))
    assert read_ground_truth(str(tmp_path / "1.png")).tolist() == [[[0, 0, -1, -1, 1]]]
    assert read_ground_truth(tmp_path / "1.png", "ids").tolist() == [[[0, 1, 1, 1, 1]]]
    with pytest.raises(ValueError, match="must be one of"):
        read_ground_truth(tmp_path / "1.png", "cdnet2")
