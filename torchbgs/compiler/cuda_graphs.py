"""Replays a small step as a CUDA graph, because its kernel launches take longer than its kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

# Above this many pixels in a batch, copying the frame in and the score out costs more than the launches.
MAX_GRAPH_PIXELS = 2**23


class GraphedStep:
    """`step(frame, rate)`, whose other inputs have fixed addresses. The first call warms up, the second captures."""

    def __init__(self, step: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.step = step
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: list[Tensor] = []

    def __call__(self, frame: Tensor, rate: Tensor) -> Tensor:
        if not self.inputs:
            with torch.inference_mode(False):
                self.inputs = [frame.clone(), rate.clone()]
            return self.step(frame, rate)
        self.inputs[0].copy_(frame)
        self.inputs[1].copy_(rate)
        if self.graph is None:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.device(frame.device), torch.cuda.stream(torch.cuda.Stream()):
                # `torch.cuda.graph` would synchronise the device and empty the allocator's cache.
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self.score = self.step(*self.inputs)
                finally:
                    graph.capture_end()
            self.graph = graph
        self.graph.replay()
        return self.score.clone()
