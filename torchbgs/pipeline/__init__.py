"""The video pipeline behind `torchbgs segment`: decoding, the model, events, tracks and their outputs."""

from torchbgs.pipeline.detections import Detections, read_detections
from torchbgs.pipeline.events import Event, EventDetector
from torchbgs.pipeline.failures import interrupt_on_sigterm
from torchbgs.pipeline.grid import write_grid
from torchbgs.pipeline.jobs import SegmentSummary, segment_videos
from torchbgs.pipeline.options import SegmentOptions
from torchbgs.pipeline.results import FrameResult
from torchbgs.pipeline.runner import iterate_results
from torchbgs.pipeline.tracks import Tracker, TrackPoint

__all__ = [
    "Detections",
    "Event",
    "EventDetector",
    "FrameResult",
    "SegmentOptions",
    "SegmentSummary",
    "TrackPoint",
    "Tracker",
    "interrupt_on_sigterm",
    "iterate_results",
    "read_detections",
    "segment_videos",
    "write_grid",
]
