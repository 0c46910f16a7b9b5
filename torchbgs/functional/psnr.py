"""The refinement paper's similarity metric and normalisation."""

from torch import Tensor


def psnr(image: Tensor, reference: Tensor) -> Tensor:
    """Compute the peak signal-to-noise ratio (Eq. 2 and 3).

    Args:
        image, reference: floats in [0, 1], (...,H,W), which broadcast against each other.

    Returns:
        The ratio in dB, (...). Identical images give 120.

    >>> import torch
    >>> psnr(torch.zeros(2, 2), torch.full((2, 2), 0.1)).round()
    tensor(20.)
    """
    return -10 * (image - reference).square().mean([-2, -1]).clamp(min=1e-12).log10()


def normalize_min_max(image: Tensor) -> Tensor:
    """Scale each (H,W) plane of `image` to [0, 1] (Eq. 4). A constant plane gives 0.

    >>> import torch
    >>> normalize_min_max(torch.tensor([[2.0, 3.0, 6.0]]))
    tensor([[0.0000, 0.2500, 1.0000]])
    """
    minimum, maximum = image.amin([-2, -1], keepdim=True), image.amax([-2, -1], keepdim=True)
    return (image - minimum) / (maximum - minimum).clamp(min=1e-4)
