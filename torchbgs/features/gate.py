"""The refinement paper's channel selection."""

import torch
from torch import Tensor

from torchbgs.functional.psnr import normalize_min_max, psnr
from torchbgs.utils.settings import Configurable, Setting


class PSNRGate(Configurable):
    """Merge the `k` feature channels that are most similar to a grey image. It holds settings only.

    Args:
        k: the number of channels to keep.
        metric: "psnr", or "ssim", which runs on kornia and therefore cannot be exported.

    Raises:
        ValueError: if a setting is out of range.
    """

    SETTINGS = {
        "k": Setting(int, 1, 64, structural=True),
        "metric": Setting(str, choices=("psnr", "ssim"), structural=True),
    }

    def __init__(self, k: int = 2, metric: str = "psnr") -> None:
        super().__init__()
        self.k = k
        self.metric = metric

    def forward(self, features: Tensor, grey: Tensor, chosen: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Select channels and merge them.

        Args:
            features: (B,N,H,W).
            grey: (B,1,H,W) in [0, 1].
            chosen: the indices from an earlier call, to skip the ranking.

        Returns:
            The merged image (B,1,H,W) in [0, 1], and the indices (B,k) of its channels.
        """
        if chosen is None:
            chosen = self.select_channels(self.likeness(features, grey))
        selected = torch.take_along_dim(features, chosen[:, :, None, None], 1)
        return normalize_min_max(selected.sum(1, keepdim=True)), chosen

    def likeness(self, features: Tensor, grey: Tensor) -> Tensor:
        """Evaluate the metric between each channel, normalised to [0, 1], and `grey`.

        Args:
            features, grey: as for `forward`.

        Returns:
            The similarities, (B,N).
        """
        normalized = normalize_min_max(features.detach())
        return psnr(normalized, grey) if self.metric == "psnr" else self.compute_ssim(normalized, grey)

    def select_channels(self, similarity: Tensor) -> Tensor:
        """Return the indices of the `k` largest, in descending order. The lower index wins ties on every device."""
        indices = torch.arange(similarity.shape[1], device=similarity.device)
        return ((similarity.double() * 1e4).round() - indices / similarity.shape[1]).topk(self.k).indices

    @torch.jit.unused
    def compute_ssim(self, images: Tensor, grey: Tensor) -> Tensor:
        from kornia.metrics import ssim

        return ssim(images, grey.expand_as(images), 11).mean([-2, -1])
