"""The compiled path of a model call. The kernel updates a private copy of the state, so the call stays pure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.autograd import forward_ad

from torchbgs.compiler.private_names import resolve_name
from torchbgs.compiler.step import CompiledStep, KernelSelector
from torchbgs.utils.allocator import allocate_tensor, raise_mmap_threshold

if TYPE_CHECKING:
    from torchbgs.models.base import BackgroundModel, State

# Each call binds a new state, so a CUDA graph is captured anew, which only a long clip amortises.
MIN_GRAPH_FRAME_COUNT = 32

count_dispatch_modes = resolve_name("count_dispatch_modes")


def is_untracked(tensors: Iterable[Tensor]) -> bool:
    """Return whether no tracer, mode of autograd or transform of `torch.func` observes operations on `tensors`."""
    if torch.jit.is_tracing() or count_dispatch_modes():
        return False
    is_grad_enabled = torch.is_grad_enabled()
    return not any(
        (is_grad_enabled and tensor.requires_grad)
        or torch.func.debug_unwrap(tensor) is not tensor
        or forward_ad.unpack_dual(tensor).tangent is not None
        for tensor in tensors
    )


def can_use_kernel(model: BackgroundModel, clips: Tensor, state: State | None, rate: Tensor | None) -> bool:
    """Return whether a kernel may replace the eager steps of these arguments."""
    if clips.dtype == torch.float64 or clips.is_meta or (state is None and clips.shape[1] == 1):
        return False
    inputs = [clips, *(state or {}).values(), *([] if rate is None else [rate])]
    is_on_one_device = all(tensor.device == clips.device for tensor in inputs)
    return is_on_one_device and is_untracked([*inputs, *model.parameters(), *model.buffers()])


class ClipRunner:
    """Runs one call's frames, each with the kernel if that is ready and otherwise eagerly.

    Args:
        model: the model. It keeps the kernel selection between calls.
        state: the state before the first frame, which is not mutated; or None for new streams.
        rate: as for `BackgroundModel.step`, or None for 1.
        blocking: wait for the kernel, and build it if necessary.

    Attributes:
        state: the state after the latest frame.
    """

    def __init__(
        self, model: BackgroundModel, state: State | None, rate: Tensor | None, blocking: bool
    ) -> None:
        self.model, self.state, self.rate, self.blocking = model, dict(state or {}), rate, blocking
        raise_mmap_threshold()

    def iterate_scores(self, clips: Tensor) -> Iterator[Tensor]:
        """Yield the score of each frame of the validated `clips`, (B,T,C,H,W)."""
        model, frames = self.model, clips.detach().as_subclass(Tensor).unbind(1)
        rate = torch.ones(1, 1, 1, 1, device=clips.device) if self.rate is None else self.rate
        rate = rate.detach().float().contiguous()
        is_new = not self.state
        if is_new:
            score, self.state = model.start_shared(frames[0])
            frames = frames[1:]
            yield score
        names = list(self.state)
        selector = vars(model).setdefault("kernel_selector", KernelSelector())
        step = CompiledStep(selector, may_capture=len(frames) >= MIN_GRAPH_FRAME_COUNT)
        for frame in frames:
            selector.pixel_count += frame.numel() // frame.shape[1]
            may_build = selector.pixel_count > model.compile_after
            result = step(model, frame.contiguous(), self.state, rate, True, self.blocking, may_build)
            if result is None:
                result, self.state = model.process_frame(frame, self.state, rate)
            yield result
        # A kernel has copied the entries, and sorted their keys.
        is_shared = is_new and step.kernel is None
        self.state = {name: self.state[name].clone() if is_shared else self.state[name] for name in names}

    def run(self, clips: Tensor) -> tuple[Tensor, State]:
        """Return the scores (B,T,1,H,W) and the next state."""
        if clips.shape[1] == 1:
            (score,) = self.iterate_scores(clips)
            return score[:, None], self.state
        scores = allocate_tensor((*clips.shape[:2], 1, *clips.shape[3:]), torch.float32, clips.device)
        for index, score in enumerate(self.iterate_scores(clips)):
            scores[:, index] = score
        return scores, self.state
