"""Labelled videos as batches of streams: frames in order, and each video exactly once."""

from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, zip_longest
from typing import NamedTuple

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from tqdm import tqdm

from torchbgs.io.labelled_video import LabelledVideo
from torchbgs.io.threads import read_ahead
from torchbgs.lightning.distributed import get_shard_indices
from torchbgs.models.initialization import validate_initialization
from torchbgs.pipeline.batching import resolve_batch_size, validate_batch_size
from torchbgs.pipeline.initialization import estimate_from_samples, plan_samples
from torchbgs.pipeline.preprocessing import resize_image
from torchbgs.utils.validation import validate_number


class Label(NamedTuple):
    row: int  # the index in the batch
    video_name: str
    truth: Tensor


class FrameId(NamedTuple):
    row: int
    video_name: str
    number: int  # in the frame's file name


class Batch(NamedTuple):
    frames: Tensor  # (B,C,H,W): the next frame of each stream
    reset_rows: list[int] | None  # the rows in which a new video begins; None if no video continues
    labels: list[Label]  # of the scored frames
    background_rows: list[int]  # the rows that hold an estimated background, which precedes a video's frames
    frame_ids: list[FrameId]  # of the rows that hold a video's frame
    source_size: list[int]  # (H,W) before `downscale`


class _Sample(NamedTuple):
    video_name: str
    frame_index: int
    frame: Tensor
    truth: Tensor | None
    number: int | None = None  # None for an estimated background


class _Job(NamedTuple):
    video: LabelledVideo
    frame_format: tuple[torch.Size, torch.dtype]
    pixel_count: int  # in all its frames


class VideoDataModule(LightningDataModule):
    """Batches videos of one frame format, and shards them over the trainer's ranks.

    When a video ends, the next one takes its row of the batch.

    Args:
        videos: the videos, with distinct names.
        batch_size: the maximum number of videos that run concurrently. None is 1 on a CPU, and otherwise up to 8.
        initialization: "first_frame" is causal. "estimate" starts each video from an estimated background.
        downscale: the model's frames are this many times smaller on each side. The labels keep their size.

    Attributes:
        failures: the error message for each video that could not be read. The other videos continue.

    Raises:
        ValueError: if two videos have the same name, or `batch_size` or `downscale` is out of range.
    """

    def __init__(
        self,
        videos: Sequence[LabelledVideo],
        batch_size: int | None = None,
        initialization: str = "first_frame",
        downscale: float = 1,
    ) -> None:
        super().__init__()
        validate_initialization(initialization)
        self.initialization = initialization
        validate_batch_size(batch_size)
        validate_number(1, downscale=downscale)
        self.downscale = downscale
        if len({video.name for video in videos}) < len(videos):
            raise ValueError("video names must be distinct: call find_videos on a directory that holds all")
        self.batch_size = batch_size
        self.failures: dict[str, str] = {}
        self.jobs: list[_Job] = []
        for video in videos:
            with self._record_failure(video):
                frame = video.read_first_frame()
                self.jobs.append(_Job(video, (frame.shape, frame.dtype), len(video) * frame[0].numel()))

    def test_dataloader(self) -> Iterator[Batch]:
        rank, world_size = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        indices = get_shard_indices([job.pixel_count for job in self.jobs], rank, world_size)
        # A thread prefetches, because each DataLoader worker would yield every frame.
        return read_ahead(self._iterate_batches([self.jobs[index] for index in indices], rank), depth=4)

    def _iterate_batches(self, jobs: list[_Job], rank: int) -> Generator[Batch, None, None]:
        queues: dict[tuple[torch.Size, torch.dtype], deque[LabelledVideo]] = defaultdict(deque)
        for job in jobs:
            queues[job.frame_format].append(job.video)
        device = self.trainer.strategy.root_device if self.trainer else "cpu"
        frame_count = sum(len(job.video) for job in jobs)
        with tqdm(total=frame_count, unit="frame", position=rank, leave=False, disable=None) as progress:
            for (shape, _), queue in queues.items():
                batch_size = resolve_batch_size(
                    self.batch_size, device, shape[1:].numel() / self.downscale**2
                )
                rows = [self._iterate_row(queue) for _ in range(min(batch_size, len(queue)))]
                for samples in zip_longest(*rows):
                    progress.update(len(samples) - samples.count(None))
                    yield _collate_samples(samples, list(shape[1:]))

    def _iterate_row(self, queue: deque[LabelledVideo]) -> Iterator[_Sample]:
        while queue:
            video = queue.popleft()
            with self._record_failure(video):
                background = self._estimate_background(video) if self.initialization == "estimate" else None
                if background is not None:
                    yield _Sample(video.name, 0, background, None)
                numbered = zip(video, video.frames)
                for frame_index, ((frame, truth), number) in enumerate(numbered, int(background is not None)):
                    yield _Sample(video.name, frame_index, self._downscale_frame(frame), truth, number)

    def _downscale_frame(self, frame: Tensor) -> Tensor:
        return resize_image(frame, [max(1, round(side / self.downscale)) for side in frame.shape[1:]])

    def _estimate_background(self, video: LabelledVideo) -> Tensor | None:
        """Return the estimate in the dtype of the frames, so that it can share their batch."""
        first = self._downscale_frame(video.read_first_frame())
        stride, count = plan_samples(len(video), first)
        samples = (self._downscale_frame(frame) for frame, _ in islice(video, 0, None, stride))
        background = estimate_from_samples(samples, count, first)
        if background is None or first.is_floating_point():
            return background
        return (background * torch.iinfo(first.dtype).max).round().to(first.dtype)

    @contextmanager
    def _record_failure(self, video: LabelledVideo) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            self.failures[video.name] = str(error)


def _collate_samples(samples: Sequence[_Sample | None], source_size: list[int]) -> Batch:
    active = {row: sample for row, sample in enumerate(samples) if sample}
    padding = next(iter(active.values()))  # fills the rows that have no video left; they are not scored
    reset_rows = [row for row, sample in active.items() if sample.frame_index == 0]
    return Batch(
        torch.stack([(sample or padding).frame for sample in samples]),
        None if len(reset_rows) == len(active) else reset_rows,
        [Label(row, each.video_name, each.truth) for row, each in active.items() if each.truth is not None],
        [row for row, sample in active.items() if sample.number is None],
        [
            FrameId(row, each.video_name, each.number)
            for row, each in active.items()
            if each.number is not None
        ],
        source_size,
    )
