"""The base class of the transforms: it scores clips and live frames, and leaves their combination to a subclass."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten
from torchvision import tv_tensors

from torchbgs.compiler.clips import ClipRunner, is_untracked
from torchbgs.compiler.opaque import call_opaquely
from torchbgs.functional.frames import check_tensor
from torchbgs.models.base import BackgroundModel, State, is_in_compiled_graph, unwrap_tensor
from torchbgs.models.initialization import MIN_SAMPLE_COUNT, BackgroundEstimator, validate_initialization
from torchbgs.stream import Stream
from torchbgs.transforms.samples import find_frames_index
from torchbgs.transforms.tiles import TILE_PIXELS, allocate_result, combine_tiles


class MaskTransform(nn.Module):
    """Combine frames with their soft mask, `score.sigmoid()`. The result keeps the frames' dtype and range.

    Each clip, (B,T,C,H,W) or `tv_tensors.Video`, starts from a new state. The rest of a sample, such as its
    labels, passes through. The attribute `stream` holds the live video's state and controls; clips do not use them.

    Args:
        model: any background model.
        streaming: the meaning of fewer dimensions. False: (T,C,H,W) is a clip. True: (C,H,W) or (B,C,H,W) is
            the next frame of live video, whose state is kept from call to call until `reset`.
        compile: as for `Stream`, which serves every call that needs no gradient.
        initialization: "estimate" starts each clip of 3 or more frames from `estimate_background`, so that
            objects in its first frame are found. "first_frame" is causal and faster, with an empty first mask.
        background: an image without objects, (C,H,W), from which every clip and the live video start instead.
        trainable_rate: add the parameter `log_learning_rate`, the logarithm of a multiplier on the model's
            learning rate. Gradients then flow through the state within each clip.

    Raises:
        TypeError: if `background` is not a tensor.
        ValueError: if `initialization` is unknown.
    """

    streaming: bool | None
    background: Tensor | None
    log_learning_rate: Tensor | None
    if TYPE_CHECKING:  # TorchScript rejects the annotation
        estimator: BackgroundEstimator

    def __init__(
        self,
        model: BackgroundModel,
        streaming: bool | None = None,
        compile: bool | None = None,
        initialization: str = "estimate",
        background: Tensor | None = None,
        trainable_rate: bool = False,
    ) -> None:
        super().__init__()
        validate_initialization(initialization)
        if background is not None:
            check_tensor(background)
            # A copy, because a frame of a video would carry the whole video into an exported file.
            background = background.as_subclass(Tensor).detach().clone()
        self.initialization, self.background = initialization, background
        self.min_sample_count = MIN_SAMPLE_COUNT
        self.stream = Stream(model, compile)
        self.streaming = streaming
        self.register_parameter(
            "log_learning_rate", nn.Parameter(torch.zeros(())) if trainable_rate else None
        )
        # Not a submodule, so that a network's weight initialisation, dtype casts and DDP do not reach it.
        vars(self)["estimator"] = BackgroundEstimator()

    def __prepare_scriptable__(self) -> "MaskTransform":
        if "estimator" in vars(self):  # TorchScript compiles submodules only
            self.estimator = vars(self).pop("estimator")
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "MaskTransform":
        self.estimator.to(fn(next(self.estimator.buffers()).new_empty(0)).device)
        return super()._apply(fn, recurse)

    def combine(self, frames: Tensor, soft_mask: Tensor) -> Tensor:
        """Return the result of each pixel, in the dtype of `frames`. Channels are the third dimension from the end."""
        raise NotImplementedError

    @torch.jit.export
    def reset(self) -> None:
        """Discard the state of the live video."""
        self.stream.reset()

    def __call__(self, sample: Any, *targets: Any) -> Any:
        # torchvision passes a sample's parts separately, and TorchScript allows no `*args` in `forward`.
        return super().__call__((sample, *targets) if targets else sample)

    def forward(self, sample: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self.combine(sample, self.compute_score(sample, False).sigmoid())
        return self.transform_sample(sample)

    @torch.jit.unused
    def transform_sample(self, sample: Tensor) -> Tensor:
        leaves, structure = tree_flatten(sample)
        index = find_frames_index(leaves)
        leaf = leaves[index]
        if is_exporting():
            leaves[index] = self.transform_frames(leaf, False)
            return tree_unflatten(leaves, structure)
        frames, is_video = unwrap_tensor(leaf), isinstance(leaf, tv_tensors.Video)
        if is_in_compiled_graph():
            result = self.combine(frames, self.add_to_graph(frames, is_video).sigmoid())
        else:
            result = self.transform_frames(frames, is_video)
        leaves[index] = result if type(leaf) is Tensor else result.as_subclass(type(leaf))
        return tree_unflatten(leaves, structure)

    def add_to_graph(self, frames: Tensor, is_video: bool) -> Tensor:
        """Implement `compute_score` inside `torch.compile`, as one operator that calls `compute_score_flat`."""
        template = frames.narrow(-3, 0, 1).float()
        return call_opaquely(self, "compute_score_flat", [frames], [template], [str(is_video)])[0]

    def compute_score_flat(self, inputs: list[Tensor], options: list[str]) -> list[Tensor]:
        score = self.compute_score(inputs[0], options[0] == "True")
        return [score if self.is_clip(inputs[0], options[0] == "True") else score.clone()]  # `stream.score`

    def transform_frames(self, frames: Tensor, is_video: bool) -> Tensor:
        """Return the result. Without gradients, a CPU computes it in tiles, as each frame's score arrives."""
        if is_exporting() or not (
            frames.is_cpu and is_untracked([frames, *self.parameters(), *self.buffers()])
        ):
            return self.combine(frames, self.compute_score(frames, is_video).sigmoid())
        if not self.is_clip(frames, is_video):
            score = self.compute_score(frames, is_video)
            if score.numel() <= TILE_PIXELS:
                return self.combine(frames, score.sigmoid())
            result = allocate_result(self.combine, frames)
            combine_tiles(self.combine, frames, score, result)
            return result
        clips = frames if frames.dim() == 5 else frames[None]
        inputs, state, rate = self.prepare_clips(clips)
        runner = self.create_clip_runner(inputs, state, rate)
        scores = (
            runner.iterate_scores(inputs) if runner else self.score_eagerly(inputs, state, rate).unbind(1)
        )
        del state  # the runner releases its entries one at a time
        result = allocate_result(self.combine, frames)
        for index, score in enumerate(scores):
            target = result[:, index] if frames.dim() == 5 else result[index, None]
            combine_tiles(self.combine, clips[:, index], score, target)
        return result

    def is_clip(self, frames: Tensor, is_video: bool) -> bool:
        """Return whether `frames` holds clips, as opposed to live frames. Raise ValueError if that is ambiguous."""
        streaming = self.streaming
        if frames.dim() == 5 or (
            frames.dim() == 4 and (is_video or (streaming is not None and not streaming))
        ):
            return True
        if streaming is not None and streaming:
            return False
        raise ValueError(
            f"Frames of shape {list(frames.shape)} are ambiguous: pass streaming=False for a clip "
            "(T,C,H,W), or streaming=True for the next frame (C,H,W) or (B,C,H,W) of live video."
        )

    def compute_score(self, frames: Tensor, is_video: bool) -> Tensor:
        if self.is_clip(frames, is_video):
            return self.score_clips(frames) if frames.dim() == 5 else self.score_clips(frames[None])[0]
        return self.score_live(frames[None])[0] if frames.dim() == 3 else self.score_live(frames)

    def score_clips(self, clips: Tensor) -> Tensor:
        clips, state, rate = self.prepare_clips(clips)
        if not torch.jit.is_scripting() and not is_exporting():
            runner = self.create_clip_runner(clips, state, rate)
            if runner is not None:
                return runner.run(clips)[0]
        return self.score_eagerly(clips, state, rate)

    def score_eagerly(self, clips: Tensor, state: State | None, rate: Tensor | None) -> Tensor:
        return self.stream.model.process_clips(clips, state, rate, rate is None)[0]

    def create_clip_runner(
        self, clips: Tensor, state: State | None, rate: Tensor | None
    ) -> ClipRunner | None:
        compiles = self.stream.compiles
        if compiles is not None and not compiles:
            return None
        return self.stream.model.create_clip_runner(clips, state, rate, bool(compiles))

    def prepare_clips(self, clips: Tensor) -> tuple[Tensor, State | None, Tensor | None]:
        """Validate `clips`, and return the model's frames, initial state and rate."""
        if clips.shape[1] in [1, 3] and clips.shape[2] not in [1, 3]:
            raise ValueError(
                f"Clips must be (B,T,C,H,W), but {list(clips.shape)} looks like (B,C,T,H,W): use "
                "clips.transpose(-4, -3). For frames that do have that many channels, pass longer clips."
            )
        self.stream.model.check(clips, None, self.stream.check_values)
        background = self.get_initial_background(clips)
        clips = clips.float() if clips.dtype == torch.float64 else clips
        state: State | None = None
        if background is not None:
            self.stream.model.check(background, None, self.stream.check_values)
            settled = self.stream.model.start_shared(background)[1]
            settled.update(self.stream.model.settle(settled))
            self.stream.model.check(clips, settled, False)
            state = settled
        log_rate = self.log_learning_rate
        return clips, state, None if log_rate is None else log_rate.exp().reshape(1, 1, 1, 1)

    def get_initial_background(self, frames: Tensor) -> Tensor | None:
        """Return the images (B,C,H,W) that `frames` start from, or None to start from the first frame."""
        background = self.background
        if background is not None:
            return background.to(frames.device).expand(frames.shape[0], -1, -1, -1)
        if self.initialization != "estimate" or frames.dim() != 5 or frames.shape[1] < self.min_sample_count:
            return None
        if not torch.jit.is_scripting() and not is_exporting():
            return self.estimator.to(frames.device).estimate_eagerly(frames)
        return self.estimator(frames)

    def score_live(self, frames: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and self.has_traced_stream():
            self.stream(frames)
            return self.stream.score - self.stream.threshold
        if len(self.stream.state) == 0:
            background = self.get_initial_background(frames)
            if background is not None:
                self.stream.start_from(background)
        log_rate = self.log_learning_rate
        if log_rate is not None:
            self.stream.learning_rate = float(log_rate.detach().exp())
        if not torch.jit.is_scripting() and self.needs_gradients(frames):
            return self.stream_with_gradients(frames)
        self.stream(frames)
        return self.stream.score if self.stream.threshold == 0 else self.stream.score - self.stream.threshold

    @torch.jit.unused
    def has_traced_stream(self) -> bool:
        """Return whether `export.make_stateful` has replaced the stream."""
        return not isinstance(self.stream, Stream)

    @torch.jit.unused
    def needs_gradients(self, frames: Tensor) -> bool:
        return torch.is_grad_enabled() and any(leaf.requires_grad for leaf in (frames, *self.parameters()))

    def stream_with_gradients(self, frames: Tensor) -> Tensor:
        stream = self.stream
        # Lightning validates in inference mode, whose tensors autograd refuses.
        stream.state = {
            name: part.clone() if part.is_inference() else part for name, part in stream.state.items()
        }
        stream.differentiable = True
        try:
            stream(frames)
            return stream.score - stream.threshold
        finally:
            stream.differentiable, stream.score = False, stream.score.detach()


@torch.jit.unused
def is_exporting() -> bool:
    return torch.compiler.is_exporting()
