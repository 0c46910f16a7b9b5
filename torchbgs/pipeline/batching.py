"""Several inputs in the rows of one stream, so that a GPU runs one step for all of them."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from torchbgs.stream import Stream
from torchbgs.utils.transfer import Download, upload_frames
from torchbgs.utils.validation import validate_integer

MAX_BATCH_SIZE = 8
MAX_BATCH_PIXELS = 2**23  # 4 frames of 1920x1080

# Returns a mask (1,H,W) on the host, and waits for its device if necessary.
MaskGetter = Callable[[], Tensor]
# Pauses after it has submitted each frame, and is resumed when that frame's step has been queued.
type Task[Result] = Generator[None, None, Result]


def validate_batch_size(batch_size: int | None) -> None:
    if batch_size is not None:
        validate_integer(1, batch_size=batch_size)


def resolve_batch_size(batch_size: int | None, device: torch.device | str, pixel_count: float) -> int:
    """Return `batch_size`; or for None, 1 on a CPU, and otherwise as many frames of `pixel_count` as fit."""
    if batch_size is not None or torch.device(device).type == "cpu":
        return batch_size or 1
    return max(1, min(MAX_BATCH_SIZE, int(MAX_BATCH_PIXELS / max(pixel_count, 1))))


def segment_alone(stream: Stream, frame: Tensor, device: torch.device) -> MaskGetter:
    """Queue the step of `stream` for the host tensor `frame`, (C,H,W)."""
    return Download(stream(upload_frames([frame], device)[0])).get_result


@dataclass
class _Step:
    """The frames of one step by row, and then its masks."""

    frames: dict[int, Tensor] = field(default_factory=dict)
    masks: Download | None = None

    def get_mask(self, row: int, roi: Tensor | None) -> Tensor:
        assert self.masks is not None
        mask = self.masks.get_result()[row]
        return mask if roi is None else mask & roi.bool().reshape(mask.shape)


class _Batch:
    """A stream with `row_count` rows, which is constant because a GPU compiles for each batch size.

    Args:
        first: provides the model, the controls and the initial state of every row.
    """

    def __init__(self, first: Stream, row_count: int) -> None:
        self.stream = Stream(first.model, first.compiles, first.check_values)
        for name in ("learning_rate", "threshold", "frozen", "pixels_seen"):
            setattr(self.stream, name, getattr(first, name))
        self.stream.state = {name: torch.cat([tensor] * row_count) for name, tensor in first.state.items()}
        self.members: list[Stream | None] = [None] * row_count
        self.step = _Step()

    def add_member(self, member: Stream) -> None:
        """Move the state of `member` into a free row."""
        row = self.members.index(None)
        self.stream.state = {
            name: torch.cat([tensor[:row], member.state[name], tensor[row + 1 :]])
            for name, tensor in self.stream.state.items()
        }
        self.members[row], member.state = member, {}

    def remove_member(self, member: Stream) -> None:
        row = self.members.index(member)
        member.state = {name: tensor[row : row + 1].clone() for name, tensor in self.stream.state.items()}
        self.members[row] = None
        self.step.frames.pop(row, None)


class Batcher:
    """Collects the next frame of each of up to `batch_size` streams that share their model and controls."""

    def __init__(self, batch_size: int, device: torch.device) -> None:
        self.batch_size, self.device = batch_size, device
        self._batches: dict[tuple[torch.Size, torch.dtype], _Batch] = {}
        self._batch_by_member: dict[Stream, _Batch] = {}

    def submit_frame(self, stream: Stream, frame: Tensor) -> MaskGetter:
        """Add `frame`, (C,H,W), to the next step. The result may be called only after `run_step`."""
        if (batch := self._batch_by_member.get(stream)) is None:
            if self.batch_size == 1 or not stream.state or stream.restarting:
                return segment_alone(stream, frame, self.device)
            frame_format = frame.shape, frame.dtype
            batch = self._batches.get(frame_format) or _Batch(stream, self.batch_size)
            batch.add_member(stream)
            self._batches[frame_format] = self._batch_by_member[stream] = batch
            stream.batched = False
        row = batch.members.index(stream)
        batch.step.frames[row] = frame
        stream.pixels_seen += frame[0].numel()
        return partial(batch.step.get_mask, row, stream.roi)

    def release_stream(self, stream: Stream) -> None:
        """Return its state to `stream`, and free its row."""
        if batch := self._batch_by_member.pop(stream, None):
            batch.remove_member(stream)

    def run_step(self) -> None:
        """Queue one step for each frame format, and the download of its masks."""
        self._batches = {key: batch for key, batch in self._batches.items() if any(batch.members)}
        for batch in self._batches.values():
            step, batch.step = batch.step, _Step()
            padding = next(iter(step.frames.values()))  # for the rows without an input
            frames = [step.frames.get(row, padding) for row in range(self.batch_size)]
            step.masks, step.frames = Download(batch.stream(upload_frames(frames, self.device))), {}


def run_tasks[Result](tasks: Iterable[Task[Result]], batcher: Batcher) -> list[Result]:
    """Advance up to `batcher.batch_size` tasks in lockstep, and return their results in the order of completion.

    An error in a step is raised inside each active task. Any exception that leaves a task closes the others.
    """
    waiting, results = iter(tasks), []
    active: list[Task[Result]] = []

    def resume_task(task: Task[Result], error: Exception | None = None) -> None:
        try:
            task.throw(error) if error else next(task)
        except StopIteration as stop:
            active.remove(task)
            results.append(stop.value)

    try:
        while True:
            for task in list(active):
                resume_task(task)
            while len(active) < batcher.batch_size and (new_task := next(waiting, None)):
                active.append(new_task)
                resume_task(new_task)
            if not active:
                return results
            try:
                batcher.run_step()
            except Exception as error:
                for task in list(active):
                    resume_task(task, error)
    finally:
        with ExitStack() as stack:
            for task in active:
                stack.enter_context(closing(task))
