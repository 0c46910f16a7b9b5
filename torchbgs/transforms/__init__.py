"""Background subtraction as preprocessing, for `nn.Sequential` and torchvision's `Compose`."""

import numpy as np
import torch
from torch import Tensor

from torchbgs.compiler.clips import is_untracked
from torchbgs.transforms.base import MaskTransform


class AppendMask(MaskTransform):
    """Add the soft mask as a last channel. The arguments are those of `MaskTransform`."""

    def combine(self, frames: Tensor, soft_mask: Tensor) -> Tensor:
        full_scale = 1 if frames.is_floating_point() else (1 << 8 * frames.element_size()) - 1
        channel = convert_like(soft_mask if full_scale == 1 else full_scale * soft_mask, frames)
        return torch.cat([frames, channel], -3)


class SuppressBackground(MaskTransform):
    """Multiply the frames by the soft mask. The arguments are those of `MaskTransform`."""

    def combine(self, frames: Tensor, soft_mask: Tensor) -> Tensor:
        values = frames.to(soft_mask.dtype)  # a copy of integer frames
        return convert_like(
            values * soft_mask if frames.is_floating_point() else values.mul_(soft_mask), frames
        )


def convert_like(values: Tensor, frames: Tensor) -> Tensor:
    """Return `values` in the dtype of `frames`, rounded if that is an integer type."""
    if frames.is_floating_point():
        return values.to(frames.dtype)
    if not torch.jit.is_scripting() and can_use_numpy(values):
        # torch's conversion from float to uint8 is not vectorised, and takes three times as long.
        result = np.empty(values.shape, f"u{frames.element_size()}")
        return torch.from_numpy(np.rint(values.numpy(), out=result, casting="unsafe"))
    return values.round().to(frames.dtype)


@torch.jit.unused
def can_use_numpy(tensor: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and tensor.is_cpu
        and not tensor.requires_grad
        and is_untracked([tensor])
    )
