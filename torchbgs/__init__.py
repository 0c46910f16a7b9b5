"""Differentiable background subtraction in PyTorch.

Names load on first use, so that `torchbgs --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchbgs.features.conv import Conv1_1 as Conv1_1
    from torchbgs.features.gate import PSNRGate as PSNRGate
    from torchbgs.features.swt import HaarSWT as HaarSWT
    from torchbgs.functional.boxes import mask_to_boxes as mask_to_boxes
    from torchbgs.models import *  # noqa: F403
    from torchbgs.models.initialization import estimate_background as estimate_background
    from torchbgs.storage import load_model as load_model
    from torchbgs.storage import save_model as save_model
    from torchbgs.stream import Stream as Stream
    from torchbgs.transforms import AppendMask as AppendMask
    from torchbgs.transforms import SuppressBackground as SuppressBackground
    from torchbgs.transforms.samples import to_tv_tensors as to_tv_tensors

_MODULE_NAMES = {
    "AppendMask": "transforms",
    "SuppressBackground": "transforms",
    "mask_to_boxes": "functional.boxes",
    "to_tv_tensors": "transforms.samples",
    "BackgroundModel": "models",
    "BandFusion": "models",
    "Conv1_1": "features.conv",
    "ConvRefined": "models",
    "FWFC": "models",
    "FusionNet": "models",
    "GMM": "models",
    "GrimsonGMM": "models",
    "HaarSWT": "features.swt",
    "PSNRGate": "features.gate",
    "KDE": "models",
    "LOBSTER": "models",
    "PBAS": "models",
    "SuBSENSE": "models",
    "ViBe": "models",
    "Stream": "stream",
    "estimate_background": "models.initialization",
    "load_model": "storage",
    "save_model": "storage",
}
__all__ = list(_MODULE_NAMES)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module 'torchbgs' has no attribute {name!r}")
    return getattr(import_module(f"torchbgs.{_MODULE_NAMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
