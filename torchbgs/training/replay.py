"""A replay buffer. It decorrelates the examples of consecutive frames, and lets each be used several times."""

from collections import deque

import torch
from torch import Tensor

# Features lie within about 8 of zero, and are stored as int8.
FEATURE_SCALE = 16


class ReplayBuffer:
    """The latest `capacity` examples. An example is a frame's features and any number of further planes."""

    def __init__(self, capacity: int) -> None:
        self.examples: deque[list[Tensor]] = deque(maxlen=capacity)

    def __len__(self) -> int:
        return len(self.examples)

    def add_examples(self, features: Tensor, *planes: Tensor) -> None:
        """Store a batch. Each tensor is (B,C,h,w)."""
        for index, each in enumerate(features):
            quantized = (FEATURE_SCALE * each).round().clamp(-127, 127).to(torch.int8)
            self.examples.append([quantized, *(plane[index].half() for plane in planes)])

    def sample_batch(self, batch_size: int) -> list[Tensor]:
        """Return the float32 features and planes of random examples, every second one mirrored."""
        examples = [self.examples[index] for index in torch.randint(len(self), [batch_size]).tolist()]
        examples[1::2] = [[each.flip(2) for each in example] for example in examples[1::2]]
        features, *planes = map(torch.stack, zip(*examples))
        features = features.contiguous(memory_format=torch.channels_last) / FEATURE_SCALE
        return [features, *(plane.float() for plane in planes)]
