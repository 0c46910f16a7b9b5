"""Batches of training streams. Each data loader worker advances its own streams by one frame in each batch."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from torchbgs.training.assets import Assets
from torchbgs.training.sampling import generator
from torchbgs.training.scenes import generate_frames


class Batch(NamedTuple):
    """The next frame of one worker's streams.

    Attributes:
        worker_index: from 0.
        frames: uint8 (B,HEIGHT,WIDTH,8), from `generate_frames`.
        flags: bool (B,3), its `Flags`.
    """

    worker_index: int
    frames: Tensor
    flags: Tensor


class SceneStreams(IterableDataset[Batch]):
    """An endless dataset of `stream_count` streams for each worker. `seed` and the worker's index determine them."""

    def __init__(self, assets: Assets, stream_count: int, seed: str) -> None:
        self.assets, self.stream_count, self.seed = assets, stream_count, seed

    def __iter__(self) -> Iterator[Batch]:
        worker_info = get_worker_info()
        worker_index = worker_info.id if worker_info else 0
        cv2.setNumThreads(0)
        generator.seed(f"{self.seed}/{worker_index}")
        streams = [generate_frames(self.assets) for _ in range(self.stream_count)]
        while True:
            frames, flags = zip(*map(next, streams))
            yield Batch(worker_index, torch.from_numpy(np.stack(frames)), torch.tensor(flags))
