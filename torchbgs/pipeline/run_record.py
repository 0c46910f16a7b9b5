"""The run record, `run.json`: everything that determines the results of one input."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch

from torchbgs.io.images import list_images
from torchbgs.io.source import DEFAULT_FPS
from torchbgs.models.base import BackgroundModel
from torchbgs.pipeline.options import SegmentOptions

RunRecord = dict[str, Any]
RECORD_NAME = "run.json"

# These affect how results are computed and not their values, so a rerun may change them.
EXECUTION_OPTIONS = ("batch_size", "compile", "device", "overwrite")
# These affect only what follows from the detections, so a rerun that changes them needs no model.
TRACK_OPTIONS = ("tracks", "track_gap", "track_max_distance")
ANALYSIS_OPTIONS = (
    *("events", "event_gap", "event_min_duration", "event_min_area", "event_max_area"),
    *("clips", "pre_roll", "post_roll", *TRACK_OPTIONS),
)


def compute_fingerprint(path: Path) -> dict[str, Any]:
    """Return the resolved path, size and modification time of a file, or of a directory's images."""
    stats = [file.stat() for file in (list_images(path) if path.is_dir() else [path])]
    modified = max((stat.st_mtime for stat in stats), default=0)
    return {"path": str(path.resolve()), "bytes": sum(stat.st_size for stat in stats), "modified": modified}


def describe_model(model: BackgroundModel) -> dict[str, Any]:
    """Return the class name, constructor arguments and weight checksum of `model`."""
    checksum = 0
    for tensor in model.state_dict().values():
        checksum = zlib.crc32(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data, checksum)
    return {"class": type(model).__name__, "settings": model.settings(), "crc32": checksum}


def _to_json_value(value: object) -> object:
    return describe_model(value) if isinstance(value, BackgroundModel) else str(value)


def create_run_record(model_config: Mapping[str, Any], options: SegmentOptions) -> RunRecord:
    """Create the part of the record that all inputs of a run share.

    Args:
        model_config: what the model was built from. Its optional entry "weights" is a file name.
        options: the run's options.

    Returns:
        JSON values: "settings", and the fingerprints of the "files" that the settings name.

    Raises:
        FileNotFoundError: if one of those files does not exist.
    """
    names = (model_config.get("weights"), options.roi, options.resume, options.background_path)
    paths = [Path(name) for name in names if name]
    if missing := [path for path in paths if not path.is_file()]:
        raise FileNotFoundError(f"{missing[0]} is not a file")
    settings = {name: value for name, value in asdict(options).items() if name not in EXECUTION_OPTIONS}
    record = {"settings": {**model_config, **settings}, "files": list(map(compute_fingerprint, paths))}
    return json.loads(json.dumps(record, default=_to_json_value))


def read_run_record(directory: Path) -> RunRecord:
    """Return the record in `directory`, or an empty one if there is no valid record."""
    try:
        record = json.loads((directory / RECORD_NAME).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return (
        record
        if isinstance(record, dict) and {"status", "input", "settings", "files"} <= record.keys()
        else {}
    )


def list_file_paths(record: RunRecord) -> list[Path]:
    """Return the paths of the files that the settings in `record` name."""
    return [Path(fingerprint["path"]) for fingerprint in record["files"]]


def _upgrade_settings(earlier: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """Complete the settings of an older release, which lack the options and model arguments added since."""
    defaults = {field.name: field.default for field in fields(SegmentOptions) if field.name in current}
    upgraded = defaults | earlier
    for key in ("model", "refine"):
        if earlier.get(key) and current.get(key):
            upgraded[key] = current[key] | earlier[key]
    if defaults.keys() - earlier.keys() and earlier.get("fps") == DEFAULT_FPS and current["fps"] is None:
        upgraded["fps"] = None  # release 0.1 recorded the default rate as a number
    if "initialization" not in earlier and earlier.get("min_area") == 25 and current["min_area"] is None:
        upgraded["min_area"] = None  # likewise
    if "initialization" not in earlier and current["initialization"] == "first_frame":
        upgraded["initialization"] = (
            "first_frame"  # what release 0.1 did; its commands, with the default, match too
        )
    return upgraded


def find_changed_settings(earlier: RunRecord, current: RunRecord) -> list[str]:
    """Return the keys of the settings in which `current` differs from `earlier`."""
    old, new = _upgrade_settings(earlier["settings"], current["settings"]), current["settings"]
    return [key for key in old | new if old.get(key) != new.get(key)]
