import hashlib
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch.nn.functional import conv2d
from torchvision.models import VGG16_Weights
from torchvision.transforms.v2.functional import normalize

from tests.model_factories import create_clips, create_conv_weights
from torchbgs import Conv1_1
from torchbgs.features import vgg_weights
from torchbgs.features.conv import convolve_per_image

WEIGHT, BIAS = create_conv_weights()[0], torch.linspace(-1, 1, 64)
LAYER = {"features.0.weight": WEIGHT, "features.0.bias": BIAS}
PRESET = VGG16_Weights.IMAGENET1K_V1.transforms()
FRAMES = create_clips()[:, -1]


def assert_matches_torchvision_preprocessing(conv):
    expected = conv2d(normalize(FRAMES / 255, PRESET.mean, PRESET.std), WEIGHT, BIAS)
    torch.testing.assert_close(conv(FRAMES)[..., 1:-1, 1:-1], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("weights", "name", "bgr", "sha256"),
    [
        ("huggingface", "torchvision_rgb", False, "3971416292b2c7d2a4f2c9a144bb72c5"),
        ("torchvision", "oxford_bgr", True, "1a4eceb5dd4a146cbe55ca42815b7531"),
    ],
)
def test_packaged_layers_are_pinned_and_frozen(weights, name, bgr, sha256):
    path = Path(vgg_weights.__file__).with_name(f"{name}.safetensors")
    assert hashlib.sha256(path.read_bytes()).hexdigest().startswith(sha256)
    assert torch.equal(Conv1_1(weights)(FRAMES), Conv1_1(path, bgr)(FRAMES))
    assert not list(Conv1_1(weights).parameters())


def test_an_unknown_weights_name_raises_with_the_valid_names():
    with pytest.raises(FileNotFoundError, match="'huggingface', 'torchvision' or an existing file, got timm"):
        Conv1_1("timm")


@pytest.mark.parametrize(
    "layer", [(WEIGHT, BIAS[:5]), (WEIGHT, BIAS[0]), (WEIGHT[:, :1], BIAS), (WEIGHT,), 3]
)
def test_a_layer_of_another_shape_is_rejected(layer):
    with pytest.raises(ValueError, match=r"shapes \(N,3,3,3\) and \(N,\), got"):
        Conv1_1(layer)


@pytest.mark.parametrize(("name", "write"), [("vgg.safetensors", save_file), ("vgg.pth", torch.save)])
def test_weights_files_load_and_damaged_ones_are_rejected(tmp_path, name, write):
    write(LAYER, tmp_path / name)
    assert_matches_torchvision_preprocessing(Conv1_1(tmp_path / name))
    (tmp_path / name).write_bytes(b"truncated")
    with pytest.raises(ValueError, match="damaged"):
        Conv1_1(tmp_path / name)


def test_the_oxford_layer_receives_mean_subtracted_bgr(tmp_path):
    save_file(LAYER, tmp_path / "vgg.safetensors")
    bgr = (FRAMES - 255 * torch.tensor(PRESET.mean)[:, None, None]).flip(1)
    features = Conv1_1(tmp_path / "vgg.safetensors", bgr=True)(FRAMES)[..., 1:-1, 1:-1]
    torch.testing.assert_close(features, conv2d(bgr, WEIGHT, BIAS), atol=1e-3, rtol=0)


def test_grey_is_three_equal_channels():
    conv, grey = Conv1_1((WEIGHT, BIAS)), FRAMES[:, :1]
    torch.testing.assert_close(conv(grey), conv(grey.repeat(1, 3, 1, 1)))


def test_convolve_per_image_matches_conv2d():
    kernels, biases = WEIGHT.view(2, 32, 3, 3, 3), BIAS.view(2, 32)
    expected = torch.cat([Conv1_1(layer)(frame[None]) for frame, *layer in zip(FRAMES, kernels, biases)])
    torch.testing.assert_close(convolve_per_image(FRAMES / 255, kernels, biases), expected)
