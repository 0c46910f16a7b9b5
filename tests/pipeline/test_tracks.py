import numpy as np
import pytest

from tests.event_fixtures import create_detections, read_csv, run_pipeline
from tests.video_fixtures import read_lines, write_video
from torchbgs.pipeline import SegmentOptions, Tracker


def track_frames(frames, **settings):
    tracker = Tracker(SegmentOptions(**settings))
    return [tracker.update(create_detections(index, boxes, 25)) for index, boxes in enumerate(frames)]


def create_pair(first, second, side=20):
    """The boxes of two squares with the left edges `first` and `second`; one box while they touch."""
    if abs(first - second) <= side:
        return [[min(first, second), 0, max(first, second) + side, side]]
    return [[left, 0, left + side, side] for left in (first, second)]


@pytest.mark.parametrize(("hidden_count", "track_gap", "last_id"), [(15, 1, 1), (40, 1, 2), (40, 2, 1)])
def test_id_survives_a_short_occlusion(hidden_count, track_gap, last_id):
    frames = [[[5 * step, 0, 5 * step + 20, 20]] for step in range(70)]
    frames[10 : 10 + hidden_count] = [[]] * hidden_count
    assert [point.id for point in track_frames(frames, track_gap=track_gap)[-1]] == [last_id]


@pytest.mark.parametrize("speed", [0.5, 2, 6])
def test_objects_that_pass_each_other_keep_their_ids(speed):
    offsets = np.arange(0, 120, speed)
    tracked = track_frames([create_pair(offset, 120 - offset) for offset in offsets])
    assert all(sorted(point.id for point in points) == [1, 2] for points in tracked)
    assert [point.id for point in tracked[-1]] == [1, 2]


@pytest.mark.parametrize("contact_count", [1, 100])
def test_objects_that_touch_and_turn_back_keep_their_ids(contact_count):
    offsets = [*range(0, 42, 2), *[42] * contact_count, *range(40, 0, -2)]
    tracked = track_frames([create_pair(offset, 100 - offset) for offset in offsets])
    positions = [[point.x for point in sorted(points)] for points in tracked]
    np.testing.assert_allclose(positions, [[offset + 10, 110 - offset] for offset in offsets], atol=2)


def test_fragment_does_not_become_a_second_object():
    whole, split = [[0, 0, 40, 20]], [[0, 0, 26, 20], [28, 0, 40, 20]]
    tracked = track_frames([whole] * 5 + [split] * 5 + [whole] * 5)
    assert [(point.id, point.merged) for point in tracked[-1]] == [(1, False)]


def test_fast_object_does_not_swap_ids_with_noise():
    first = [[42, 14, 213, 185], [32, 162, 37, 171], [217, 166, 222, 171], [60, 189, 106, 194]]
    second = [[217, 14, 388, 189], [208, 102, 213, 148], [397, 120, 402, 129], [208, 152, 213, 171]]
    second.append([305, 189, 319, 194])
    assert [points[0].id for points in track_frames([first, second])] == [1, 1]


def test_only_the_largest_objects_of_a_noisy_frame_are_tracked():
    noise = [[x, y, x + 2, y + 2] for x in range(0, 200, 5) for y in range(0, 200, 5)]
    points = track_frames([[*noise, [300, 0, 340, 40]]] * 2)[-1]
    assert len(points) == 256 and points[-1].area == 1600


def create_animals():
    """Two equal discs rest, approach, touch for a second and part. Returns frames and centres (T, 2, 2)."""
    keyframes = [0, 20, 45, 70, 95, 109]
    paths = [
        ([14, 14, 42, 42, 20, 12], [14, 14, 32, 32, 52, 52]),
        ([82, 82, 53, 53, 74, 84], [50, 50, 32, 32, 12, 12]),
    ]
    centres = np.array([[np.interp(range(110), keyframes, axis) for axis in path] for path in paths])
    centres, rng = centres.transpose(2, 0, 1), np.random.default_rng(0)
    y, x = np.mgrid[:64, :96] + 0.5
    frames = rng.normal(170, 6, (64, 96)) + rng.normal(0, 2, (110, 64, 96))
    for frame, pair in zip(frames, centres):
        frame[np.any([np.hypot(x - centre[0], y - centre[1]) < 6.5 for centre in pair], axis=0)] -= 120
    return frames.clip(0, 255).astype(np.uint8), centres


def test_two_animals_that_rest_move_touch_and_part(tmp_path):
    frames, centres = create_animals()
    run_pipeline(write_video(tmp_path / "a.mkv", frames, pixel_format="gray"), tmp_path)
    is_found = np.zeros((110, 2), bool)
    for row in read_csv(tmp_path / "a/tracks.csv"):
        index, animal = int(row["frame"]), int(row["id"]) - 1
        is_found[index, animal] = np.hypot(*(centres[index, animal] - [float(row["x"]), float(row["y"])])) < 3
    assert is_found.all(1).mean() >= 0.9 and is_found[0].all() and is_found[-1].all()
    lines = read_lines(tmp_path / "a/detections.jsonl")
    assert (lines[0]["ids"], lines[60]["merged_ids"], lines[-1]["ids"]) == ([1, 2], [[1, 2]], [2, 1])
