"""The pixel counts for the papers' tables. Each is computed once and cached, and each video is decoded once."""

import hashlib
import json
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from torch import Tensor

import torchbgs
from experiments.peers import Peer
from torchbgs.cli.config import build_model, compose_config, list_targets
from torchbgs.functional.frames import to_grey, to_levels
from torchbgs.io.labelled_video import LabelledVideo
from torchbgs.io.tables import write_text
from torchbgs.lightning import evaluate
from torchbgs.metrics import Counts
from torchbgs.pipeline.run_record import compute_fingerprint

Sample = tuple[Tensor, Tensor | None]
Segmenter = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class CachedVideo(LabelledVideo):
    """A video whose frames and labels are stored decoded in one temporary file."""

    file: Path = Path()

    @classmethod
    def from_samples(cls, video: LabelledVideo, samples: Iterable[Sample], file: Path) -> "CachedVideo":
        with file.open("wb") as sink:
            for sample in samples:
                pickle.dump([None if part is None else part.contiguous().numpy() for part in sample], sink)
        return cls(**{field.name: getattr(video, field.name) for field in fields(LabelledVideo)}, file=file)

    def __iter__(self) -> Iterator[Sample]:
        with self.file.open("rb") as source:
            while source.peek(1):
                frame, truth = pickle.load(source)
                yield torch.from_numpy(frame), None if truth is None else torch.from_numpy(truth)

    def read_first_frame(self) -> Tensor:
        return next(iter(self))[0]


def preprocess_video(video: LabelledVideo, input_name: str, config: DictConfig) -> Iterator[Sample]:
    """Yield the frames after the preprocessing `input_name`, which all models share."""
    transform: Callable[[Tensor], Tensor] = to_grey
    if input_name != "grey":
        refined = instantiate(config.refine[input_name], torchbgs.GMM())
        _, state = refined(video.read_first_frame()[None])

        def transform(levels: Tensor) -> Tensor:
            return refined.refine(levels, state)

    for frame, truth in video:
        yield transform(to_levels(frame[None]))[0].round().to(torch.uint8), truth


@cache
def find_model(name: str) -> "torchbgs.BackgroundModel | None":
    """Return the model for an option of conf/model, or None for a peer."""
    return (
        build_model(compose_config("evaluate", [f"model={name}"])) if name in list_targets("model") else None
    )


def count_segmenter_pixels(segmenter: Segmenter, samples: Iterable[Sample]) -> Counts:
    """Pass every frame to `segmenter`, and return its counts on the labelled ones."""
    masks = ((segmenter(frame), truth) for frame, truth in samples)
    return sum((Counts.of(mask, truth) for mask, truth in masks if truth is not None), Counts())


def count_pixels(name: str, video: LabelledVideo, compile: bool) -> Counts:
    """Return the counts of the model or peer `name` on `video`."""
    if (model := find_model(name)) is not None:
        return evaluate(model, [video], compile=compile).check().videos[video.name]
    return count_segmenter_pixels(Peer(name), video)


def compute_video_counts(
    video: LabelledVideo, models: Sequence[str], config: DictConfig, cache_directory: Path
) -> dict[tuple[str, str], Counts]:
    """Return counts by model and input. Cached ones are valid for the same release, settings and files."""
    fingerprints = [
        compute_fingerprint(path)
        for path in (video.frame_directory, video.truth_directory, video.range_path)
        if path
    ]

    def get_cache_path(model: str, input_name: str) -> Path:
        refine = (
            OmegaConf.to_container(config.refine[input_name], resolve=True)
            if input_name in config.refine
            else None
        )
        key = repr((version("torchbgs"), fingerprints, find_model(model), refine))
        return cache_directory / model / f"{input_name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"

    paths = {
        (model, input_name): get_cache_path(model, input_name)
        for model in models
        for input_name in config.inputs
    }
    with TemporaryDirectory() as directory:
        decoded = None
        for input_name in config.inputs:
            if not (uncached_models := [model for model in models if not paths[model, input_name].exists()]):
                continue
            if decoded is None:
                decoded = CachedVideo.from_samples(video, video, Path(directory, "decoded"))
            model_input = decoded
            if input_name != "plain":
                model_input = CachedVideo.from_samples(
                    video, preprocess_video(decoded, input_name, config), Path(directory, "preprocessed")
                )
            for model in uncached_models:
                counts = count_pixels(model, model_input, config.compile)
                write_text(paths[model, input_name], json.dumps(asdict(counts)))
                print(f"{video.name}: {model}, {input_name}: F-measure {counts.f_measure:.4f}", flush=True)
    return {key: Counts(**json.loads(file.read_bytes())) for key, file in paths.items()}
