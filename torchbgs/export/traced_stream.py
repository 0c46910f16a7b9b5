"""A replacement for `Stream` that has no data-dependent branch, so that `torch.export` can trace it."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from torchbgs.models.base import State, get_frame_shape
from torchbgs.stream import Stream
from torchbgs.stream.controls import broadcast_mask, create_rate

SPACER_BYTES = 320  # five cache lines


@dataclass(eq=False)
class CallContext:
    """The tensors of the current call. `torch.export` rejects their assignment to a module's attributes."""

    state: State = field(default_factory=dict)
    controls: dict[str, Tensor] = field(default_factory=dict)
    score: Tensor | None = None


class StateBuffers(nn.Module):
    """A state as buffers, whose names cannot contain the dots of its keys."""

    def __init__(self, state: State, has_spacers: bool = False) -> None:
        super().__init__()
        self.keys = list(state)
        for index, tensor in enumerate(state.values()):
            self.register_buffer(f"entry_{index}", tensor)
            # AOTInductor stores buffers consecutively. Without spacers, planes of a multiple of 4 KiB would
            # all map to one cache set, which triples the time of a GMM step.
            if has_spacers and tensor.nbytes % 1024 == 0:
                self.register_buffer(f"spacer_{index}", torch.zeros(SPACER_BYTES, dtype=torch.uint8))

    def update(self, next_state: State) -> None:
        """Write the entries of `next_state` that are not the buffers themselves."""
        state = self.to_state()
        # Copies, because a new entry may be a view of another old one.
        changes = {name: new.clone() for name, new in next_state.items() if new is not state[name]}
        for name, new in changes.items():
            state[name].copy_(new)
        for name, buffer in self.named_buffers():
            if name.startswith("spacer"):  # the compiler would drop an unused buffer
                buffer.add_(1)

    def to_state(self) -> State:
        return {key: getattr(self, f"entry_{index}") for index, key in enumerate(self.keys)}


def select_state(condition: Tensor, if_true: State, otherwise: State) -> State:
    """Choose each stream's entries by the bool `condition`, (B,1,1,1)."""
    return {
        name: torch.where(condition.reshape(-1, *[1] * (tensor.dim() - 1)), if_true[name], tensor)
        for name, tensor in otherwise.items()
    }


class TracedStream(nn.Module):
    """Computes `stream`'s masks from the state in `context`. An `age` of 0 marks a stream that has not started.

    Args:
        stream: provides the model and the controls, which become constants.
        initial_state: the state before the first call.
        restart_state: the state after a reset, or None to start from the next frame.
    """

    roi: Tensor | None

    def __init__(self, stream: Stream, initial_state: State, restart_state: State | None) -> None:
        super().__init__()
        self.model, self.frozen = stream.model, bool(stream.frozen)
        self.threshold, self.learning_rate = float(stream.threshold), float(stream.learning_rate)
        self.compiles, self.check_values, self.pixels_seen = False, stream.check_values, 0
        self.frame_shape = get_frame_shape(initial_state)
        self.is_started = bool(initial_state["age"].all())
        self.has_background = bool(initial_state["age"].any())
        self.restart_state = None if restart_state is None else StateBuffers(restart_state)
        frames = initial_state["age"].new_empty(()).expand(self.frame_shape)
        roi = None if stream.roi is None else broadcast_mask(stream.roi, frames, "roi").clone()
        self.register_buffer("roi", roi)
        self.stores_mask_as_bytes = True
        self.context = CallContext()

    @property
    def score(self) -> Tensor | None:
        return self.context.score

    def forward(self, frame: Tensor, hold: Tensor | None = None) -> Tensor:
        frames = frame[None] if frame.dim() == 3 else frame
        frames = frames.float() if frames.dtype == torch.float64 else frames
        controls = self.context.controls
        rate = create_rate(self.learning_rate, hold, frames)
        if "rate" in controls:
            rate = rate * controls["rate"]
        if "hold" in controls:
            rate = rate * ~controls["hold"]
        if frames.dim() == 5:
            results = [self.segment_frame(each, rate) for each in frames.unbind(1)]
            score, mask = (torch.stack(tensors, 1) for tensors in zip(*results))
        else:
            score, mask = self.segment_frame(frames, rate)
        self.context.score = score[0] if frame.dim() == 3 else score
        return mask[0] if frame.dim() == 3 else mask

    def segment_clip(self, clip: Tensor, hold: Tensor | None = None) -> Tensor:
        masks = self(clip[None], hold)[0]
        self.context.score = self.context.score[0]  # type: ignore[index]
        return masks

    def segment_frame(self, frame: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
        state, controls = self.context.state, self.context.controls
        is_first = None if self.is_started else state["age"] == 0
        if "reset" in controls:  # it applies to the first frame of a call only
            reset = controls.pop("reset").reshape(-1, 1, 1, 1)
            is_first = reset if is_first is None else is_first | reset
        if is_first is not None and self.restart_state is not None:
            state, is_first = select_state(is_first, self.restart_state.to_state(), state), None
        step_state = state if is_first is None else state | {"age": state["age"].clamp(min=1)}
        score, changes = self.model.advance(frame, step_state, rate)
        state = state if self.frozen else state | changes
        mask = score > self.threshold
        if is_first is not None:
            first_score, first_state = self.model.start(frame)
            state = select_state(is_first, first_state, state)
            score, mask = torch.where(is_first, first_score, score), mask & ~is_first
        for roi in (self.roi, controls.get("roi")):
            mask = mask if roi is None else mask & roi
        if self.stores_mask_as_bytes:  # a kernel's store of bools would add half to a GMM step
            mask = mask.float().to(torch.uint8).view(torch.bool)
        self.context.state = state
        return score, mask
