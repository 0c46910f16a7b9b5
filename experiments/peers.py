"""OpenCV's and BGSLibrary's subtractors with one interface. BGSLibrary's need `pybgs` to be installed."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import CDLL
from importlib import import_module
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from torch import Tensor

OPENCV_FACTORIES = {"MOG2": cv2.createBackgroundSubtractorMOG2, "KNN": cv2.createBackgroundSubtractorKNN}
BGSLIBRARY_CLASS_NAMES = {
    "DPGrimsonGMM": "DPGrimsonGMM",
    "KDE": "KDE",
    "ViBe": "ViBe",
    "PBAS": "PixelBasedAdaptiveSegmenter",
    "LOBSTER": "LOBSTER",
    "SuBSENSE": "SuBSENSE",
    "PAWCS": "PAWCS",
    "FuzzyChoquetIntegral": "FuzzyChoquetIntegral",
    "LBAdaptiveSOM": "LBAdaptiveSOM",
    "MultiLayer": "MultiLayer",
}
GREY_INPUT_PEERS = {"MOG2", "KNN", "PBAS", "LOBSTER", "SuBSENSE"}
M_PERTURB = -6  # glibc's `mallopt` parameter that fills allocated memory


def list_available_peers() -> list[str]:
    """Return the peers that are installed. DPGrimsonGMM and MultiLayer need a `pybgs` built against OpenCV 3."""
    pybgs = import_module("pybgs") if find_spec("pybgs") else None
    return [
        *OPENCV_FACTORIES,
        *(name for name, class_name in BGSLIBRARY_CLASS_NAMES.items() if hasattr(pybgs, class_name)),
    ]


@contextmanager
def isolate_bgslibrary() -> Iterator[None]:
    """Redirect stdout and change to a temporary directory: BGSLibrary prints, and writes ./config."""
    working_directory, saved_stdout = os.getcwd(), os.dup(1)
    with TemporaryDirectory() as directory, open(os.devnull, "w") as devnull:
        os.chdir(directory)
        os.dup2(devnull.fileno(), 1)
        try:
            yield
        finally:
            os.chdir(working_directory)
            os.dup2(saved_stdout, 1)
            os.close(saved_stdout)


def release_peer(attributes: dict[str, object]) -> None:
    """Destroy the subtractor among a peer's `attributes`, under `isolate_bgslibrary`."""
    with isolate_bgslibrary():
        attributes.clear()


class Peer:
    """One of `list_available_peers()`, at its defaults. `apply` takes frames from `to_native_layout`."""

    def __init__(self, name: str) -> None:
        self.name, self.has_started = name, False
        self.apply: Callable[[np.ndarray], np.ndarray]
        with isolate_bgslibrary():
            if name in OPENCV_FACTORIES:
                self.apply = OPENCV_FACTORIES[name](detectShadows=False).apply
            else:
                self.apply = getattr(import_module("pybgs"), BGSLIBRARY_CLASS_NAMES[name])().apply
        # Its destructor prints too, and may write its settings.
        weakref.finalize(self, release_peer, vars(self))

    def to_native_layout(self, frame: Tensor) -> np.ndarray:
        """Convert uint8 RGB or grey (C,H,W) to a new BGR or grey array."""
        if len(frame) == 1 and self.name in GREY_INPUT_PEERS:
            return frame[0].numpy().copy()
        return frame.expand(3, -1, -1).flip(0).permute(1, 2, 0).numpy().copy()

    def __call__(self, frame: Tensor) -> Tensor:
        """Return the bool mask (1,H,W) of a uint8 frame (C,H,W)."""
        image = self.to_native_layout(frame)
        mask = self.apply(image) if self.has_started else self._apply_first_frame(image)
        return torch.from_numpy(mask.reshape(*frame.shape[1:], -1)[..., 0] > 127)[None]

    def _apply_first_frame(self, image: np.ndarray) -> np.ndarray:
        # KDE updates its model only if a flag in uninitialised memory happens to be set.
        self.has_started = True
        CDLL(None).mallopt(M_PERTURB, self.name == "KDE")
        with isolate_bgslibrary():
            mask = self.apply(image)
        CDLL(None).mallopt(M_PERTURB, 0)
        return mask
