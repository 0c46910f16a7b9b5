"""VGG16's first convolution."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchbgs.features.vgg_weights import load_layer
from torchbgs.functional.frames import check_layout, to_levels
from torchbgs.functional.morphology import get_window
from torchbgs.functional.padding import pad_replicate

Weights = str | os.PathLike[str] | Sequence[Any]


class Conv1_1(nn.Module):
    """64 frozen 3x3 filters, with a replicated border and no ReLU.

    Args:
        weights: "huggingface" (torchvision's default VGG16) or "torchvision" (the original Oxford VGG16), which
            both ship in the package; a file with torchvision's key names; or (weight, bias) for RGB in [0, 1].
        bgr: the file holds the Oxford layer, which takes BGR from 0 to 255.

    Raises:
        FileNotFoundError: if `weights` is a path that does not exist.
        ValueError: if the file is damaged, or the layer has another shape.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, weights: Weights = "huggingface", bgr: bool = False) -> None:
        super().__init__()
        if isinstance(weights, str | os.PathLike):
            weights = load_layer(weights, bgr)
        shapes = (
            [list(torch.as_tensor(part).shape) for part in weights] if isinstance(weights, Sequence) else []
        )
        if len(shapes) != 2 or len(shapes[1]) != 1 or shapes[0] != [*shapes[1], 3, 3, 3]:
            raise ValueError(
                "weights must be 'huggingface', 'torchvision', a file, or a pair (weight, bias) of shapes "
                f"(N,3,3,3) and (N,), got {shapes or type(weights).__name__}."
            )
        for name, values in zip(("weight", "bias"), weights):
            self.register_buffer(name, torch.as_tensor(values, dtype=torch.float32).detach().clone())

    def forward(self, frames: Tensor) -> Tensor:
        """Compute the features.

        Args:
            frames: grey or RGB (B,C,H,W); uint8, uint16 or float in [0, 1].

        Returns:
            The features, (B,64,H,W).

        Raises:
            TypeError, ValueError: if `frames` has another dtype or shape.
        """
        check_layout(frames, False)
        image = pad_replicate(to_levels(frames) / 255, 1)
        filters = self.get_filters(image.shape[1])
        return nn.functional.conv2d(image, filters.to(image.dtype), self.bias.to(image.dtype))

    def get_filters(self, channels: int) -> Tensor:
        """Return the weights for RGB, or for grey, which is treated as three equal channels."""
        return self.weight if channels == 3 else self.weight.sum(1, keepdim=True)


def convolve_per_image(images: Tensor, kernels: Tensor, biases: Tensor) -> Tensor:
    """Convolve each of `images` (B,C,H,W) with its own `kernels` (B,K,C,3,3) and `biases` (B,K).

    The border is replicated. Shifted additions compile to one loop, are unaffected by autocast, and round
    identically at every batch size.
    """
    total = biases[:, :, None, None]
    window = get_window(images, 3)
    for channel in range(images.shape[1]):
        for tap, shifted in enumerate(window):
            total = total + kernels[:, :, channel, tap // 3, tap % 3, None, None] * shifted[:, channel, None]
    return total
