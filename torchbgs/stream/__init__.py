"""`Stream`: a model together with the state of the videos that it processes."""

import copy
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from torchbgs.compiler.step import CompiledStep
from torchbgs.functional.frames import check_tensor, is_unbatched_video
from torchbgs.models.base import BackgroundModel, State, get_frame_shape
from torchbgs.stream import persistence
from torchbgs.stream.controls import (
    apply_threshold,
    broadcast_mask,
    create_rate,
    normalize_indices,
    validate_controls,
)
from torchbgs.stream.range_monitor import RangeMonitor
from torchbgs.stream.state import move_state, reject_tracing, restart_streams
from torchbgs.utils.allocator import raise_mmap_threshold
from torchbgs.utils.transfer import is_asynchronous


class Stream(nn.Module):
    """Frames in, masks out: the one mutable object, and the fast path. It computes no gradients.

    Args:
        model: any background model. It is put in eval mode and otherwise not changed, so streams can share one.
        compile: None uses a cached kernel at once, and otherwise runs eagerly while another process compiles
            one. True waits for the kernel. False never uses one.
        check_values: refuse float frames with NaN or values outside [0, 1]. On a GPU, frames after the first
            are checked without waiting: invalid ones are not learned, and a later call raises.

    Attributes:
        learning_rate: a multiplier on the model's own rate.
        threshold: the mask is `score > threshold`.
        frozen: while True, the state does not change.
        roi: a bool mask, (H,W) or (B,1,H,W), outside which nothing is foreground; or None.
        score: the latest frame's score before `threshold` and `roi`, shaped as its mask.
        state: the model's state, empty before the first frame. A compiled step updates it in place.

    Raises:
        TypeError: if `model` is not a `BackgroundModel`.
    """

    # Plain attributes, because DDP would overwrite buffers with rank 0's.
    state: State
    roi: Tensor | None
    restarting: list[int]

    def __init__(
        self, model: BackgroundModel, compile: bool | None = None, check_values: bool = True
    ) -> None:
        super().__init__()
        if not isinstance(model, BackgroundModel):
            raise TypeError(f"model must be a BackgroundModel such as torchbgs.GMM(), got {model!r}.")
        self.model = model
        self.compiles = compile
        self.check_values = check_values
        self.learning_rate = 1.0
        self.threshold = 0.0
        self.frozen = False
        self.roi = None
        self.score = torch.empty(0)
        self.state = {}
        self.restarting = []
        self.pixels_seen = 0
        self.batched = True
        # The transforms set this, for a score that carries gradients.
        self.differentiable = False
        self.compiled_step = CompiledStep()
        self.range_monitor = RangeMonitor()
        self.eval()
        raise_mmap_threshold()

    def forward(self, frame: Tensor, hold: Tensor | None = None) -> Tensor:
        """Segment the next frame of each stream.

        Args:
            frame: one frame (C,H,W), one frame from each of B cameras (B,C,H,W), or their clips (B,T,C,H,W).
                For one camera's clip (T,C,H,W), call `segment_clip` or pass a `tv_tensors.Video`.
            hold: a bool mask, (H,W) or (B,1,H,W). Nothing is learned where it is True.

        Returns:
            The bool mask, shaped as `frame` with one channel.

        Raises:
            TypeError, ValueError: if a frame or a control is invalid. The state is then unchanged.
        """
        if not torch.jit.is_scripting():
            check_tensor(frame)
            if is_unbatched_video(frame):
                return self.segment_clip(frame.as_subclass(Tensor), hold)
        return self.segment_frames(frame, hold)

    @torch.jit.export
    def segment_clip(self, clip: Tensor, hold: Tensor | None = None) -> Tensor:
        """Segment one camera's next frames.

        Args:
            clip: the frames (T,C,H,W).
            hold: as in `forward`.

        Returns:
            The bool masks (T,1,H,W).

        Raises:
            TypeError, ValueError: as `forward`.
        """
        if not torch.jit.is_scripting():
            check_tensor(clip)
        if clip.dim() != 4:
            raise ValueError(f"clip must have shape (T,C,H,W), got {list(clip.shape)}.")
        masks = self.segment_frames(clip[None], hold)[0]
        self.score, self.batched = self.score[0], False
        return masks

    def segment_frames(self, frame: Tensor, hold: Tensor | None) -> Tensor:
        if not torch.jit.is_scripting():
            reject_tracing()
        batched = frame.dim() != 3
        frames = frame if batched else frame[None]
        defers_check = not torch.jit.is_scripting() and self.should_defer_check(frames)
        state = self.state if len(self.state) > 0 else None
        self.model.check(frames, state, self.check_values and not defers_check)
        validate_controls(self.learning_rate, self.threshold)
        rate = create_rate(self.learning_rate, hold, frames)
        roi = self.roi
        if roi is not None:
            roi = broadcast_mask(roi, frames, "roi")
        if not torch.jit.is_scripting() and defers_check:
            frames, rate = self.range_monitor.submit_frames(frames, rate)

        frames = frames if self.differentiable else frames.detach()
        self.score = torch.empty(0)  # frees the memory for the next score
        if frames.dim() == 4:
            score, mask = self.segment_frame(frames, rate, roi)
        else:
            results = [self.segment_frame(each, rate, roi) for each in frames.unbind(1)]
            score = torch.stack([result[0] for result in results], 1)
            mask = torch.stack([result[1] for result in results], 1)
        self.score = score if batched else score[0]
        self.batched = batched
        return mask if batched else mask[0]

    @torch.jit.unused
    def should_defer_check(self, frames: Tensor) -> bool:
        """Return whether checking the values of `frames` at once would make a step wait for its device."""
        is_step = len(self.state) > 0
        return self.check_values and is_step and frames.is_floating_point() and is_asynchronous(frames.device)

    def segment_frame(self, frame: Tensor, rate: Tensor, roi: Tensor | None) -> tuple[Tensor, Tensor]:
        if frame.dtype == torch.float64:
            frame = frame.float()
        frame = frame.contiguous()
        if len(self.state) == 0:
            score, self.state = self.model.start(frame)
            return score, torch.zeros_like(score, dtype=torch.bool)

        score = (
            self.step_eagerly(frame, rate).detach() if torch.jit.is_scripting() else self.step(frame, rate)
        )
        mask = apply_threshold(score, self.threshold)
        if len(self.restarting) > 0:
            first = self.model.start(torch.stack([frame[index] for index in self.restarting]))
            score, mask, self.state = restart_streams(self.restarting, first, score, mask, self.state)
            self.restarting.clear()
        return score, mask if roi is None else mask & roi

    def step_eagerly(self, frame: Tensor, rate: Tensor) -> Tensor:
        score, changes = self.model.advance(frame, self.state, rate)
        if not self.frozen:
            self.state.update(changes)
        return score

    @torch.jit.unused
    def step(self, frame: Tensor, rate: Tensor) -> Tensor:
        self.pixels_seen += frame.numel() // frame.shape[1]
        if self.differentiable:
            return self.step_eagerly(frame, rate)
        if self.compiles is None or self.compiles:
            model, blocking = self.model, bool(self.compiles)
            may_build = self.pixels_seen > model.compile_after
            score = self.compiled_step(model, frame, self.state, rate, not self.frozen, blocking, may_build)
            if score is not None:
                return score
        with torch.no_grad():
            return self.step_eagerly(frame, rate)

    @torch.jit.export
    def reset(self, streams: list[int] | None = None) -> None:
        """Discard the state, so that the next frame is a first frame.

        Args:
            streams: indices into the batch, or None for all. Only after None may the frame size change.

        Raises:
            IndexError: if an index is outside the batch.
        """
        if streams is None:
            self.state.clear()
            self.restarting.clear()
        elif len(self.state) > 0:
            self.restarting.extend(normalize_indices(streams, get_frame_shape(self.state)[0]))

    @torch.jit.export
    def start_from(self, image: Tensor) -> None:
        """Restart from a known background, and skip the warm-up.

        Args:
            image: the scene without objects, (C,H,W) or (B,C,H,W).

        Raises:
            TypeError, ValueError: if `image` is not a valid frame. The state is then unchanged.
        """
        if not torch.jit.is_scripting():
            check_tensor(image)
        if image.dim() not in [3, 4]:
            raise ValueError(f"image must have shape (C,H,W) or (B,C,H,W), got {list(image.shape)}.")
        images = image[None] if image.dim() == 3 else image
        self.model.check(images, None, self.check_values)
        self.reset(None)
        self.segment_frame(images.detach(), torch.ones(1), None)
        self.batched = image.dim() != 3
        self.state.update(self.model.settle(self.state))

    @torch.jit.export
    def background(self) -> Tensor:
        """Return the learned background, as float in [0, 1], shaped as a frame.

        Raises:
            ValueError: before the first frame.
        """
        if len(self.state) == 0:
            raise ValueError("The stream has no background before its first frame.")
        image = (self.model.background(self.state).detach() / 255).clamp(0, 1)
        return image if self.batched else image[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, the state and the controls, atomically.

        Args:
            path: the safetensors file to write.

        Raises:
            OSError: if the file cannot be written. An existing file is then unchanged.
        """
        persistence.save_stream(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str], compile: bool | None = None) -> "Stream":
        """Load a saved stream or model onto the CPU.

        Args:
            path: a file from `save` or `save_model`.
            compile: overrides the saved value, unless it is None.

        Raises:
            ValueError: if the file is damaged or has a newer format.
        """
        return persistence.load_stream(Stream, path, compile)

    def copy(self) -> "Stream":
        """Return an independent stream that continues from the current state."""
        return copy.deepcopy(self)

    __copy__ = copy

    def __setattr__(self, name: str, value: Any) -> None:
        # These are set on every frame, where `nn.Module`'s parameter lookup is measurable.
        owner = object if name in ("score", "batched", "pixels_seen") else nn.Module
        owner.__setattr__(self, name, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Stream":
        self.state, self.compiled_step = move_state(self.state, fn), CompiledStep()
        return super()._apply(fn, recurse)
