"""The base class of every model: validation, clips, batches and the first frame."""

from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from torchbgs.functional.frames import check_layout, check_range, check_tensor, is_unbatched_video, to_levels
from torchbgs.models.arguments import get_setting, list_argument_names
from torchbgs.models.rate import broadcast_rate
from torchbgs.models.tuning import convert_to_parameters, load_trained_settings
from torchbgs.utils import limits
from torchbgs.utils.settings import Configurable

if TYPE_CHECKING:
    from torchbgs.compiler.clips import ClipRunner

State = dict[str, Tensor]
Model = TypeVar("Model", bound="BackgroundModel")


class BackgroundModel(Configurable):
    """Settings and weights of a method, never a video's state.

    A method implements `initial_state`, `step` and `background`. It keeps each constructor argument in an
    attribute of the same name, and may declare their ranges in `SETTINGS`.
    """

    # False to run every call of the model eagerly. A `Stream` has its own argument, `compile`.
    use_kernels = True
    # Pixels that a default stream, or the model's calls, process before a background compile starts.
    compile_after = 250_000
    # Compile for a CPU with row-major loop nests, which suits a step that mixes whole planes with slices.
    by_rows = False
    # False if the step's tensor shapes depend on the data, which rules out graph export and CUDA graphs.
    static_shapes = True
    # True to compile one kernel for each frame size, with constant loop bounds.
    compile_per_size = False
    # The pixels that a connected component needs, by default, to count as an object and not as noise.
    min_area = 25

    any_channels: bool
    check_values: bool
    max_pixels: int
    max_state_bytes: int

    def __init__(self, any_channels: bool = False) -> None:
        super().__init__()
        # Instance attributes for TorchScript. They are not settings, so they bypass `__setattr__`.
        vars(self).update(
            any_channels=any_channels,
            check_values=True,
            max_pixels=limits.MAX_PIXELS,
            max_state_bytes=limits.MAX_STATE_BYTES,
        )

    def initial_state(self, frame: Tensor) -> State:
        """Create the state from a stream's first frame.

        Args:
            frame: float (B,C,H,W), in levels from 0 to 255.

        Returns:
            float32 or integer tensors, each with the batch first.
        """
        raise NotImplementedError

    def step(self, frame: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        """Score and learn one frame after the first, without mutating any argument.

        Args:
            frame: float (B,C,H,W), in levels from 0 to 255.
            state: the current state. `state["age"]`, (B,1,1,1), counts the earlier frames.
            rate: a multiplier on the learning rate, (1,1,1,1) or (B,1,H,W). Where it is 0, nothing is learned.

        Returns:
            The score (B,1,H,W), and the state entries that change.
        """
        raise NotImplementedError

    def background(self, state: State) -> Tensor:
        """Render the learned background.

        Args:
            state: the current state.

        Returns:
            An image (B,C,H,W), in levels from 0 to 255.
        """
        raise NotImplementedError

    def settle(self, state: State) -> State:
        """Skip the warm-up, during which an object would be learned within a few frames.

        Args:
            state: the state of a first frame that shows only background.

        Returns:
            The entries to replace, so that the model behaves as after many frames of that background.
        """
        return {"age": torch.full_like(state["age"], 10_000)}

    def tunable(self) -> list[str]:
        """Return the dotted names of the buffers and float settings that `make_trainable` turns into parameters."""
        return []

    def get_memory_layouts(self) -> dict[str, list[int]]:
        """Return the dimension order, outermost first, of state entries that a kernel keeps non-contiguous."""
        return {}

    def forward(
        self,
        frames: Tensor,
        state: State | None = None,
        learning_rate: Tensor | None = None,
        detach_state: bool = True,
    ) -> tuple[Tensor, State]:
        """Score the next frames of a batch of streams.

        A call that needs no gradient uses the compiled kernel once that is ready, and never waits for a compile.

        Args:
            frames: (B,C,H,W), clips (B,T,C,H,W), or one `tv_tensors.Video`; uint8, uint16 or float in [0, 1].
            state: from the previous call, or None for new streams. It is not mutated.
            learning_rate: a multiplier on the model's own rate: a scalar, or broadcastable to (B,1,H,W).
            detach_state: False lets gradients flow through the state, to `learning_rate` and earlier frames.

        Returns:
            The score, shaped as `frames` with one channel, and the next state. `score > 0` is the mask.

        Raises:
            TypeError, ValueError: if an argument is invalid, exceeds a size limit, or does not match `state`.
        """
        if not torch.jit.is_scripting():
            if is_unbatched_video(frames):
                batch = self.forward(unwrap_tensor(frames)[None], state, learning_rate, detach_state)
                return batch[0][0], batch[1]
            if is_in_compiled_graph():
                return self.add_to_graph(frames, state, learning_rate, detach_state)
        self.check(frames, state, self.check_values)
        rate = None if learning_rate is None else broadcast_rate(learning_rate, frames, self.check_values)
        if not torch.jit.is_scripting():
            result = self.run_kernel(frames, state, rate)
            if result is not None:
                return result
        if frames.dim() == 4:
            return self.process_frame(frames, state, rate, detach_state)
        return self.process_clips(frames, state, rate, detach_state)

    def run_kernel(
        self, frames: Tensor, state: State | None, rate: Tensor | None
    ) -> tuple[Tensor, State] | None:
        """Implement `forward` for validated `frames` on the compiled path, or return None if that does not apply."""
        if not self.use_kernels or torch.compiler.is_compiling():
            return None
        clips = frames[:, None] if frames.dim() == 4 else frames
        if (runner := self.create_clip_runner(clips, state, rate, False)) is None:
            return None
        scores, next_state = runner.run(clips)
        return scores[:, 0] if frames.dim() == 4 else scores, next_state

    def create_clip_runner(
        self, clips: Tensor, state: State | None, rate: Tensor | None, blocking: bool
    ) -> "ClipRunner | None":
        """Return the compiled path for validated `clips`, or None if they need the eager steps."""
        # Imported on use, so that a kernel's cache key does not cover the code that merely calls it.
        from torchbgs.compiler.clips import ClipRunner, can_use_kernel

        return ClipRunner(self, state, rate, blocking) if can_use_kernel(self, clips, state, rate) else None

    def add_to_graph(
        self, frames: Tensor, state: State | None, learning_rate: Tensor | None, detach_state: bool
    ) -> tuple[Tensor, State]:
        """Implement `forward` inside `torch.compile`, as one operator that calls `forward_flat`."""
        from torchbgs.compiler.opaque import call_opaquely

        self.check(frames, state, False)
        templates = state or self.start(frames if frames.dim() == 4 else frames[:, 0])[1]
        score_dtype = torch.float64 if frames.dtype == torch.float64 else torch.float32
        score = frames.narrow(-3, 0, 1).to(score_dtype)
        rates = [] if learning_rate is None else [torch.as_tensor(learning_rate)]
        inputs = [frames, *(state or {}).values(), *rates]
        options = [str(detach_state), str(len(state or {})), *templates]
        score, *entries = call_opaquely(self, "forward_flat", inputs, [score, *templates.values()], options)
        return score, {name: new.detach() if detach_state else new for name, new in zip(templates, entries)}

    def forward_flat(self, inputs: list[Tensor], options: list[str]) -> list[Tensor]:
        """Call `forward` with the arguments that `add_to_graph` has flattened."""
        (frames, *others), (detach_state, entry_count, *names) = inputs, options
        state, rates = dict(zip(names, others[: int(entry_count)])), others[int(entry_count) :]
        rate = rates[0] if rates else None
        score, state = BackgroundModel.forward(self, frames, state or None, rate, detach_state == "True")
        return [score, *(state[name] for name in names)]

    def process_clips(
        self, clips: Tensor, state: State | None, rate: Tensor | None, detach_state: bool
    ) -> tuple[Tensor, State]:
        """Implement `forward` eagerly for validated `clips`, (B,T,C,H,W)."""
        frames = clips.unbind(1)
        score, next_state = self.process_frame(frames[0].contiguous(), state, rate, detach_state)
        scores = [score]
        for frame in frames[1:]:
            score, next_state = self.process_frame(frame.contiguous(), next_state, rate, detach_state)
            scores.append(score)
        return torch.stack(scores, 1), next_state

    def process_frame(
        self, frame: Tensor, state: State | None, rate: Tensor | None = None, detach_state: bool = True
    ) -> tuple[Tensor, State]:
        """Implement `forward` for one validated frame."""
        if state is None:
            return self.start(frame, detach_state)
        step_rate = torch.ones(1, 1, 1, 1, device=frame.device) if rate is None else rate
        score, changes = self.advance(frame, state, step_rate, detach_state)
        next_state = state.copy()
        next_state.update(changes)
        return score, next_state

    def start(self, frame: Tensor, detach_state: bool = True) -> tuple[Tensor, State]:
        """Return the negative score and the complete state of a first `frame` of any dtype."""
        score, state = self.start_shared(frame, detach_state)
        return score, {name: tensor.clone() for name, tensor in state.items()}

    def start_shared(self, frame: Tensor, detach_state: bool = True) -> tuple[Tensor, State]:
        """Implement `start`, with entries that may share memory with each other or with the model's weights."""
        levels = to_levels(frame)
        batch, channels, height, width = frame.shape
        first = self.initial_state((levels.detach() if detach_state else levels).float().contiguous())
        state = {name: new.detach() if detach_state else new for name, new in first.items()}
        state["age"] = torch.ones(batch, 1, 1, 1, dtype=torch.int64, device=frame.device)
        # Their shapes record the frame's, which can then be validated without synchronising with a GPU.
        state["rows"] = torch.zeros(batch, channels, height, dtype=torch.uint8, device=frame.device)
        state["columns"] = torch.zeros(batch, width, dtype=torch.uint8, device=frame.device)
        return 0 * levels[:, :1] - 4, state

    def advance(
        self, frame: Tensor, state: State, rate: Tensor, detach_state: bool = True
    ) -> tuple[Tensor, State]:
        """Run `step` on a frame of any dtype, and return its changes in the state's dtypes."""
        if not torch.jit.is_scripting() and is_autocasting(frame):
            return self.advance_without_autocast(frame, state, rate, detach_state)
        levels = to_levels(frame)
        step_state = state
        if levels.dtype == torch.float64:
            step_state = {
                name: old.double() if old.is_floating_point() else old for name, old in state.items()
            }
        score, changes = self.step(levels, step_state, rate.to(levels.dtype))
        changes["age"] = state["age"] + 1
        if detach_state:
            changes = {name: new.detach() for name, new in changes.items()}
        return score, {name: new.to(state[name].dtype) for name, new in changes.items()}

    @torch.jit.unused
    def advance_without_autocast(
        self, frame: Tensor, state: State, rate: Tensor, detach: bool
    ) -> tuple[Tensor, State]:
        with torch.autocast(frame.device.type, enabled=False):
            return self.advance(frame, state, rate, detach)

    def check(self, frames: Tensor, state: State | None, values: bool) -> None:
        """Raise if `frames` is invalid or does not match `state`. If `values` is True, also run `check_range`."""
        if not torch.jit.is_scripting():
            check_tensor(frames)
        check_layout(frames, self.any_channels)
        shape = [frames.shape[0]] + list(frames.shape[-3:])
        # A traced graph cannot contain the branches and messages below.
        if not torch.jit.is_scripting() and torch.compiler.is_compiling():
            return
        if state is None:
            self.check_size(shape, frames.device)
        elif shape != get_frame_shape(state):
            raise ValueError(
                f"The frame size changed mid-stream: (B,C,H,W) was {get_frame_shape(state)} and is now {shape}. "
                "Resize the frames, or start again with stream.reset() or state=None."
            )
        elif frames.device != state["age"].device:
            raise ValueError(
                f"The frames are on {frames.device} and the state on {state['age'].device}. Move one with .to()."
            )
        if values:
            check_range(frames)

    def check_size(self, shape: list[int], device: torch.device) -> None:
        """Raise ValueError if `shape`, (B,C,H,W), exceeds a limit. The state's size is extrapolated."""
        batch, channels, height, width = shape
        if height * width > self.max_pixels:
            raise ValueError(f"A frame of {width}x{height} exceeds the limit of {self.max_pixels} pixels.")
        pixels, side = batch * height * width, 128
        if pixels < 4_000_000:
            return
        probe_state = self.initial_state(torch.zeros(1, channels, side, side, device=device))
        size = (
            pixels
            * sum([part.numel() * part.element_size() for part in probe_state.values()])
            // (side * side)
        )
        if size > self.max_state_bytes:
            raise ValueError(
                f"The state for frames of shape {shape} needs {size >> 30} GiB of memory, over the limit of "
                f"{self.max_state_bytes >> 30} GiB. Use smaller frames or a smaller batch."
            )

    def make_trainable(self: Model) -> Model:
        """Turn what `tunable` names into parameters, in place, and return this model. Warn if there are none."""
        convert_to_parameters(self, self.tunable())
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        load_trained_settings(self, self.tunable(), state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def settings(self) -> dict[str, Any]:
        """Return the constructor arguments that rebuild this model."""
        if self.declares_settings():
            return {name: get_setting(self, name) for name in self.SETTINGS}
        return {name: get_setting(self, name) for name in list_argument_names(type(self))}

    def extra_repr(self) -> str:
        scalars = {
            name: value for name, value in self.settings().items() if isinstance(value, int | float | str)
        }
        return ", ".join(f"{name}={value!r}" for name, value in scalars.items())


@torch.jit.unused
def is_autocasting(frame: Tensor) -> bool:
    return not frame.is_meta and torch.is_autocast_enabled(frame.device.type)


@torch.jit.unused
def is_in_compiled_graph() -> bool:
    """Return whether `torch.compile`, as opposed to an exporter, is tracing the caller."""
    return torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting()


def unwrap_tensor(frames: Tensor) -> Tensor:
    """Return a `TVTensor` as a plain tensor. Dynamo cannot trace `as_subclass(Tensor)`, and elides a clone."""
    return torch.clone(frames) if is_in_compiled_graph() else frames.as_subclass(Tensor)


def get_frame_shape(state: State) -> list[int]:
    """Return the shape (B,C,H,W) of the frames that `state` belongs to."""
    return list(state["rows"].shape) + [state["columns"].shape[1]]


def update_running_background(mean: Tensor, frame: Tensor, score: Tensor, rate: Tensor) -> Tensor:
    """Update a running `mean` outside the mask, for a model whose state has no other background image."""
    return mean + (0.02 * rate).clamp(max=1) * (score <= 0) * (frame - mean)
