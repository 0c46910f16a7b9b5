"""FWFC's fitted decision, which compares each cell's evidence with that of its neighborhood and of the frame."""

import torch
from torch import Tensor, nn

from torchbgs.functional.morphology import blur_valid, dilate_valid
from torchbgs.functional.padding import pad_replicate
from torchbgs.functional.reductions import concatenate_channels

HIDDEN_UNITS = 16


class ContextFusion(nn.Module):
    """A perceptron with one hidden layer over local and frame-wide statistics of two log-likelihood ratios.

    A camouflaged object may give only weak evidence, at scattered edges. Means over several windows separate
    that from noise, and a closing fills the interior. The frame's minimum measures the noise floor, and its
    maximum the contrast of the objects, which predicts the strength of their shadows and halos.

    Args:
        spacing: the distance, in cells, between the taps of the smallest window.
    """

    local_weight: Tensor
    frame_weight: Tensor
    hidden_bias: Tensor
    output_weight: Tensor
    output_bias: Tensor

    def __init__(self, spacing: int) -> None:
        super().__init__()
        self.spacing = spacing
        self.register_buffer("local_weight", torch.zeros(HIDDEN_UNITS, 12))
        self.register_buffer("frame_weight", torch.zeros(HIDDEN_UNITS, 4))
        self.register_buffer("hidden_bias", torch.zeros(HIDDEN_UNITS))
        self.register_buffer("output_weight", torch.zeros(HIDDEN_UNITS))
        self.register_buffer("output_bias", torch.zeros(1))

    def forward(self, ratios: Tensor) -> Tensor:
        """Fuse `ratios` (B,2,h,w), of the LL bands and of the detail bands, into one ratio (B,1,h,w)."""
        local, frame_wide = self.compute_features(ratios)
        bias = (self.frame_weight * frame_wide[:, None]).sum(2) + self.hidden_bias
        weight = self.local_weight.to(ratios.dtype).expand(ratios.shape[0], -1, -1)
        hidden = torch.baddbmm(bias[:, :, None], weight, local.flatten(2)).relu_()
        fused = self.output_weight.to(ratios.dtype)[None] @ hidden + self.output_bias
        return fused.view_as(ratios[:, :1])

    def compute_features(self, ratios: Tensor) -> tuple[Tensor, Tensor]:
        """Return the local features (B,12,h,w) and the frame-wide ones (B,4)."""
        means = [ratios]
        for dilation in [self.spacing, 2 * self.spacing, 4 * self.spacing]:
            means.append(blur_valid(pad_replicate(means[-1], dilation), [dilation]))
        maximum = self.dilate_cells(means[1])
        closed = -self.dilate_cells(-maximum)
        frame_wide = torch.cat([means[3].amin([2, 3]), means[2].amax([2, 3])], 1)
        return concatenate_channels(means + [maximum, closed]), frame_wide

    def dilate_cells(self, planes: Tensor) -> Tensor:
        """Return the maximum over 9x9 taps."""
        return dilate_valid(pad_replicate(planes, 4 * self.spacing), [self.spacing, 3 * self.spacing])
