import pytest
import torch
from torch.nn.functional import pad

from torchbgs.functional.padding import crop_border, pad_replicate

IMAGE = torch.rand(2, 3, 4, 5, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("before", "after"), [(0, 0), (1, 1), (0, 7), (9, 2)])
def test_pad_replicate_equals_torch_pad(before, after):
    assert torch.equal(pad_replicate(IMAGE, before, after), pad(IMAGE, [before, after] * 2, "replicate"))


@pytest.mark.parametrize("margin", [0, 3])
def test_crop_border_inverts_pad_replicate(margin):
    assert torch.equal(crop_border(pad_replicate(IMAGE, margin), margin), IMAGE)
