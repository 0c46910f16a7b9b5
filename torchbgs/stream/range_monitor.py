"""The check of float values on an accelerator, where reading its result at once would stall each step."""

from collections import deque

import torch
from torch import Tensor

from torchbgs.functional.frames import check_range, is_within_overshoot
from torchbgs.utils.transfer import Download


class RangeMonitor:
    """Keeps invalid frames out of the state on the device, and reports them in a later call. A copy is empty."""

    def __init__(self) -> None:
        self.pending_extrema: deque[Download] = deque()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return RangeMonitor, ()

    def submit_frames(self, frames: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
        """Return `frames` without NaN, and `rate`, which is 0 if `frames` is invalid.

        Raises:
            ValueError: if the device has meanwhile found earlier frames invalid.
        """
        while self.pending_extrema and self.pending_extrema[0].is_ready():
            extrema = self.pending_extrema.popleft().get_result()
            if not is_within_overshoot(extrema[0], extrema[1]):
                try:
                    check_range(extrema)
                except ValueError as error:
                    raise ValueError(
                        f"An earlier call had invalid frames, and learned nothing. {error}"
                    ) from None
        low, high = torch.aminmax(frames.detach())
        self.pending_extrema.append(Download(torch.stack([low, high])))
        return frames.nan_to_num(), rate * is_within_overshoot(low, high)
