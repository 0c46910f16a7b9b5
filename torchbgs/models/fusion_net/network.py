"""FusionNet's U-Net: from the features of each cell to its mask logit and learning-rate logit."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from torchbgs.models.fusion_net.statistics import FEATURE_COUNT

WIDTHS = [16, 16, 32, 32, 32]


class ConvLayer(nn.Module):
    """A zero-padded convolution and an optional ReLU. Its weights are buffers, so it needs no gradient by default."""

    weight: Tensor
    bias: Tensor

    def __init__(self, in_channels: int, out_channels: int, size: int, stride: int, relu: bool) -> None:
        super().__init__()
        self.stride, self.relu = stride, relu
        self.register_buffer("weight", torch.zeros(out_channels, in_channels, size, size))
        self.register_buffer("bias", torch.zeros(out_channels))

    def forward(self, inputs: Tensor) -> Tensor:
        weight, bias = self.weight.to(inputs.dtype), self.bias.to(inputs.dtype)
        if weight.shape[-1] == 1:  # a matrix product reads either memory format and writes channels-last
            outputs = nn.functional.linear(inputs.flatten(2).transpose(1, 2), weight.flatten(1), bias)
            outputs = outputs.unflatten(1, [inputs.shape[2], inputs.shape[3]]).permute(0, 3, 1, 2)
        elif weight.shape[0] == 2:
            outputs = convolve_by_taps(inputs, weight, bias)
        else:
            outputs = nn.functional.conv2d(inputs, weight, bias, self.stride, weight.shape[-1] // 2)
        return outputs.relu_() if self.relu else outputs


def convolve_by_taps(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return a 3x3 convolution as a sum of shifted matrix products. `conv2d` would pad two channels to a vector."""
    height, width = inputs.shape[2], inputs.shape[3]
    products = weight.permute(2, 3, 0, 1).flatten(0, 2) @ inputs.flatten(2)
    taps = nn.functional.pad(products.unflatten(2, [height, width]), [1, 1, 1, 1]).unflatten(1, [9, -1])
    outputs = bias[:, None, None]
    for index, tap in enumerate(taps.unbind(1)):
        outputs = outputs + tap.narrow(2, index // 3, height).narrow(3, index % 3, width)
    return outputs


class UNet(nn.Module):
    """Five levels with additive skip connections and a global context term.

    Args:
        create_layer: takes the arguments of `ConvLayer`. Training passes a layer with batch norm.
    """

    def __init__(self, create_layer: Callable[[int, int, int, int, bool], nn.Module] = ConvLayer) -> None:
        super().__init__()
        pairs = list(pairwise(WIDTHS))
        self.stem = create_layer(FEATURE_COUNT, WIDTHS[0], 1, 1, True)
        self.encoder = nn.ModuleList(
            nn.Sequential(create_layer(fine, coarse, 3, 2, True), create_layer(coarse, coarse, 3, 1, True))
            for fine, coarse in pairs
        )
        self.context = create_layer(WIDTHS[-1], WIDTHS[-1], 1, 1, False)
        self.bottleneck = create_layer(WIDTHS[-1], WIDTHS[-2], 1, 1, True)
        self.decoder = nn.ModuleList(create_layer(coarse, fine, 3, 1, True) for fine, coarse in pairs[-2::-1])
        self.decoder.append(create_layer(WIDTHS[0], WIDTHS[0], 1, 1, True))
        self.head = create_layer(WIDTHS[0], 2, 3, 1, False)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mask logit and the learning-rate logit, each (B,1,h,w), in the dtype of `features`."""
        levels = [self.stem(features)]
        for layer in self.encoder:
            levels.append(layer(levels[-1]))
        hidden = levels.pop()
        hidden = self.bottleneck(hidden + self.context(hidden.mean([2, 3], keepdim=True)))
        for layer in self.decoder:
            skip = levels.pop()
            hidden = layer(skip + nn.functional.interpolate(hidden, [skip.shape[2], skip.shape[3]]))
        logits = self.head(hidden).to(features.dtype).contiguous()
        return logits[:, :1], logits[:, 1:]
