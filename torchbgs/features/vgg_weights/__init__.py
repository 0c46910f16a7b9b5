"""Loads VGG16's first layer, from the package or from a file. NOTICE.md credits the packaged layers."""

import os
from pathlib import Path
from pickle import UnpicklingError

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

Layer = tuple[Tensor, Tensor]

LAYER_SHAPES = {"features.0.weight": (64, 3, 3, 3), "features.0.bias": (64,)}
# For each named value of `weights=`: the file, and whether it takes BGR.
PACKAGED_LAYERS = {
    "huggingface": ("torchvision_rgb.safetensors", False),
    "torchvision": ("oxford_bgr.safetensors", True),
}
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def load_layer(source: str | os.PathLike[str], bgr: bool) -> Layer:
    """Return (weight, bias) for RGB in [0, 1]. The arguments and errors are those of `Conv1_1`."""
    if source in PACKAGED_LAYERS:
        name, bgr = PACKAGED_LAYERS[str(source)]
        source = Path(__file__).with_name(name)
    weight, bias = read_layer(Path(source))
    # The Oxford layer takes mean-subtracted BGR from 0 to 255; torchvision's takes standardised RGB.
    weight = weight.flip(1) * 255 if bgr else weight / torch.tensor(IMAGENET_DEVIATION)[:, None, None]
    return weight, bias - (weight * torch.tensor(IMAGENET_MEAN)[:, None, None]).sum((1, 2, 3))


def read_layer(path: Path) -> Layer:
    """Return (weight, bias) as stored in the safetensors or torch file `path`, in float32."""
    if not path.is_file():
        raise FileNotFoundError(
            f"weights must be 'huggingface', 'torchvision' or an existing file, got {path}."
        )
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                weight, bias = (file.get_tensor(name) for name in LAYER_SHAPES)
        else:
            tensors = torch.load(path, "cpu", weights_only=True)
            weight, bias = (tensors[name] for name in LAYER_SHAPES)
    except (SafetensorError, UnpicklingError, RuntimeError, EOFError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or lacks VGG16's {' and '.join(LAYER_SHAPES)}.") from error
    if (shapes := [tuple(weight.shape), tuple(bias.shape)]) != list(LAYER_SHAPES.values()):
        raise ValueError(
            f"{path} must hold VGG16's first layer, of shapes {list(LAYER_SHAPES.values())}, got {shapes}."
        )
    return weight.float(), bias.float()
