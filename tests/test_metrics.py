import pytest
import torch
from torchmetrics.functional import classification

from torchbgs.metrics import Counts, average_by_category, average_metrics


@pytest.mark.parametrize("seed", range(5))
def test_matches_torchmetrics(seed):
    generator = torch.Generator().manual_seed(seed)
    masks = torch.rand(3, 1, 9, 7, generator=generator) > 0.6
    truths = torch.randint(-1, 2, masks.shape, generator=generator, dtype=torch.int8)
    ours = sum(map(Counts.of, masks, truths), Counts()).metrics()
    names = ("recall", "specificity", "precision", "f1_score", "accuracy")
    recall, specificity, precision, f1, accuracy = (
        float(getattr(classification, f"binary_{name}")(masks.int(), truths.long(), ignore_index=-1))
        for name in names
    )
    expected = [recall, specificity, 1 - specificity, 1 - recall, 100 * (1 - accuracy), precision, f1]
    assert list(ours.values()) == pytest.approx(expected, abs=1e-5)


def test_zero_denominator_gives_zero():
    assert Counts(fn=3, tn=5).metrics()["precision"] == Counts(tn=5).f_measure == 0


def test_categories_have_equal_weight():
    categories = average_by_category({"a/1": Counts(tp=1), "a/2": Counts(fn=100), "b/1": Counts(tp=1)})
    assert average_metrics(categories.values())["f_measure"] == 0.75


def test_scores_levels_and_other_shapes_are_rejected():
    mask = torch.ones(1, 2, 2, dtype=torch.bool)
    with pytest.raises(TypeError, match="score > 0"):
        Counts.of(mask.float(), mask)
    with pytest.raises(TypeError, match="uint8"):
        Counts.of(mask, 255 * mask.byte())
    with pytest.raises(ValueError, match="ground truth"):
        Counts.of(mask, mask[0])
