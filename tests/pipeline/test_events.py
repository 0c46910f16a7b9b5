import numpy as np
import pytest
import torch
from scipy import ndimage

import torchbgs
from tests.event_fixtures import create_crossings, create_detections, read_csv, run_pipeline, write_recording
from tests.video_fixtures import create_moving_square, read_lines, write_video
from torchbgs.cli.main import main
from torchbgs.pipeline import EventDetector, SegmentOptions, segment_videos
from torchbgs.pipeline.detections import measure_components
from torchbgs.pipeline.preprocessing import resize_image

SIZE = (480, 640)
EMPTY = [[]] * 20
FLASH = [[0, 0, 640, 480]]


def create_path(step_count, speed=5.0, side=40):
    return [[[speed * step, 100, speed * step + side, 100 + side]] for step in range(step_count)]


def detect_spans(frames, fps=10, **settings):
    detector = EventDetector(SIZE, SegmentOptions(**settings))
    detections = [create_detections(index, boxes, fps) for index, boxes in enumerate(frames)]
    events = [event for item in detections for event in detector.update(item)] + detector.flush()
    return [(event.start_frame, event.end_frame) for event in events]


def test_parking_ends_the_event_and_leaving_starts_another():
    path, rng = create_path(20), np.random.default_rng(0)
    parked = [path[9] + rng.integers(0, 2, (1, 4)) for _ in range(200)]
    assert detect_spans(EMPTY + path[:10] + parked + path[10:]) == [(20, 29), (230, 239)]


def test_absorption_of_a_parked_object_is_not_an_event():
    path = create_path(10)
    eroding = [[[45 + 3 * step, 100, 85, 140]] for step in range(13)]
    assert detect_spans(path + path[-1:] * 50 + eroding + EMPTY) == [(0, 9)]


def test_event_lasts_until_the_object_has_left_the_frame():
    leaving = [[[left, 100, min(left + 200, 640), 140]] for left in range(300, 640, 20)]
    assert detect_spans(leaving + EMPTY) == [(0, 16)]


def test_slow_motion_is_one_event():
    ((start, end),) = detect_spans(create_path(200, speed=0.4))
    assert start == 0 and end > 190


@pytest.mark.parametrize("fps", [1, 25])
@pytest.mark.parametrize("scene", [[], [[50, 50, 90, 90]]])
def test_one_disturbed_frame_is_not_an_event(scene, fps):
    assert detect_spans([scene] * 40 + [FLASH] + [scene] * 40, fps, event_min_duration=0) == []


def test_scattered_noise_is_not_an_event():
    assert detect_spans([[[x, 10, x + 3, 13]] for x in np.arange(100) * 270 % 630], fps=25) == []


@pytest.mark.parametrize(
    ("settings", "event_count"),
    [
        ({"event_min_duration": 0.9}, 1),
        ({"event_min_duration": 1}, 0),
        ({"event_min_area": 1600, "event_max_area": 1600}, 1),
        ({"event_min_area": 1601}, 0),
        ({"event_max_area": 1599}, 0),
        ({"event_max_area": 0.006}, 1),
        ({"event_max_area": 0.005}, 0),
    ],
)
def test_limits_on_duration_and_area(settings, event_count):
    assert detect_spans(create_path(10), **settings) == [(0, 9)] * event_count


def test_time_lapse_is_one_event_but_an_outage_ends_it():
    path, detector = create_path(20), EventDetector(SIZE)
    assert detect_spans(path, fps=0.1) == [(0, 19)]
    indices = [*range(10), *range(100, 110)]
    events = [event for pair in zip(indices, path) for event in detector.update(create_detections(*pair))]
    assert [(event.start, event.end) for event in events + detector.flush()] == [(0, 0.9), (10, 10.9)]


@pytest.mark.parametrize("size", [(30, 40), (77, 131)])
def test_components_equal_scipys_on_the_enlarged_mask(size):
    mask = torch.rand(1, 30, 40, generator=torch.Generator().manual_seed(0)) > 0.75
    labels, count = ndimage.label(resize_image(mask, size)[0], np.ones((3, 3)))
    boxes, areas, centroids = measure_components(mask, size, 0)
    assert boxes.tolist() == [[x.start, y.start, x.stop, y.stop] for y, x in ndimage.find_objects(labels)]
    assert areas.tolist() == np.bincount(labels.ravel())[1:].tolist()
    expected = np.array(ndimage.center_of_mass(labels > 0, labels, range(1, count + 1)))[:, ::-1] + 0.5
    np.testing.assert_allclose(centroids, expected, atol=0.006)


def test_files_and_console_list_the_events(tmp_path, capsys):
    video = write_recording(tmp_path / "a.mp4", create_crossings(60, [5, 40]))
    assert (
        main(["segment", str(video), "--out", str(tmp_path), "model=gmm", "compile=false", "post_roll=0.5"])
        == 0
    )
    events = read_lines(tmp_path / "a/events.jsonl")
    spans = [[event[key] for key in ("clip_start", "start", "end", "clip_end")] for event in events]
    assert spans == [[0, 0.5, 1.4, 1.9], [3, 4, 4.9, 5.4]]
    assert read_csv(tmp_path / "a/events.csv") == [
        {key: "" if value is None else str(value) for key, value in event.items()} for event in events
    ]
    assert all((tmp_path / "a" / event["thumbnail"]).is_file() for event in events)
    output = capsys.readouterr().out
    assert "2  00:00:04.0  00:00:04.9" in output and "2 events: " in output


def test_object_that_parks_in_a_video_ends_its_event(tmp_path):
    frames = create_crossings(60, [5])
    frames[15:] = frames[14]
    run_pipeline(write_recording(tmp_path / "a.mp4", frames), tmp_path, initialization="first_frame")
    assert read_lines(tmp_path / "a/detections.jsonl")[30]["boxes"]
    assert [(line["start"], line["end"]) for line in read_lines(tmp_path / "a/events.jsonl")] == [(0.5, 1.4)]


def test_each_burst_of_cars_is_one_event(data, tmp_path):
    options = SegmentOptions(compile=False, masks=False, overlay=False, scan=True)
    segment_videos(data / "videos/car-detection.mp4", tmp_path, torchbgs.FusionNet(), options)
    spans = [(line["start"], line["end"]) for line in read_lines(tmp_path / "car-detection/events.jsonl")]
    np.testing.assert_allclose(spans, [(4.4, 9.1), (14.2, 19.4), (25, 27.8)], atol=1)


def test_a_box_that_shrinks_from_the_first_frame_is_no_event():
    assert detect_spans([[[0, 100, 20, 200 - 8 * index]] for index in range(10)]) == []


@pytest.mark.parametrize(("width", "event_count"), [(10, 0), (100, 1)])
def test_only_a_large_object_counts_when_it_grows_in_place(width, event_count):
    heights = [*range(20, 60, 4), *range(60, 0, -4)]
    assert len(detect_spans([[[0, 200 - height, width, 200]] for height in heights])) == event_count


@pytest.mark.parametrize("speed", [0.5, 30])
def test_small_object_that_travels_is_an_event(speed):
    ((start, end),) = detect_spans(create_path(20, speed, side=4))
    assert start == 0 and end >= 16


@pytest.mark.parametrize(("gap", "spans"), [(0.1, [(1.6, 1.64), (2.0, 2.04)]), (1, [(1.6, 2.04)])])
def test_event_gap_separates_events(tmp_path, gap, spans):
    video = write_video(tmp_path / "a.mkv", create_moving_square()[[0] * 40 + [4, 7] + [0] * 8 + [10, 11, 0]])
    run_pipeline(video, tmp_path, event_gap=gap, event_min_duration=0)
    assert [(event["start"], event["end"]) for event in read_lines(tmp_path / "a/events.jsonl")] == spans
