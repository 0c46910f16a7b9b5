import os
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from torchbgs.io.frame_order import sort_frames
from torchbgs.io.sequences import list_series


def sort_stems(stems, order="auto"):
    return [path.stem for path in sort_frames([Path(f"{stem}.png") for stem in stems[::-1]], order)]


@pytest.mark.parametrize(
    "name_format",
    [
        "%d-%m-%Y %H.%M.%S",
        "%m-%d-%Y_%H-%M-%S",
        "cam1_%d.%m.%Y_%H%M",
        "%H-%M-%S_%d-%m-%Y",
        "%d_%m_%Y_%H_%M_%S",
        "%d%m%Y%H%M%S",
        "%m%d%Y_%H%M%S",
        "%d-%m-%y %H-%M-%S",
        "%y%m%d_%H%M%S",
        "%d%m%y_%H%M%S",
        "%Y%m%dT%H%M%S",
        "%Y-%m-%d_%Hh%Mm%Ss",
        "img_%Y_%m_%d_%H",
        "Screenshot %Y-%m-%d at %-I.%M.%S\u202f%p",
        "%Y-%m-%d-%I-%M-%S-%p",
        "%-m-%-d-%Y %-I-%M%p",
        "%Y%m%d_%I%M%S%p",
        "%d-%b-%Y %H.%M.%S",
        "%a %B %-d, %Y %-I %p",
        "%d%b%y_%H%M",
        "%s",
    ],
)
def test_timestamps_across_noon_midnight_and_new_year(tmp_path, name_format):
    times = [
        datetime(2025, 12, 30, 1) + timedelta(hours=5, minutes=7, seconds=3) * index for index in range(24)
    ]
    names = [f"{time.strftime(name_format)}.jpg" for time in times]
    for name in names:
        (tmp_path / name).touch()
    assert [path.name for path in sort_frames(list_series(tmp_path))] == names


@pytest.mark.parametrize(
    "stems",
    [
        ["30-01-2026", "31-01-2026", "01-02-2026"],
        ["12-31-2025", "01-01-2026"],
        ["30-01-26", "31-01-26", "01-02-26"],
        ["01-02-2026", "02-02-2026", "03-02-2026"],
        ["at 12.59.00 PM", "at 1.00.00 PM"],
        ["11.59.30 AM", "12.00.00 PM", "12.00.30 PM"],
        ["11.59 pm", "12.00 am", "12.01 am"],
        ["23-59-58", "23-59-59", "00-00-00", "00-00-01"],
        ["10-11-58", "10-11-59", "10-12-00", "10-12-01"],
        ["img_12_00_01_250", "img_12_00_01_750", "img_12_00_02_250", "img_12_00_02_750"],
        ["1_23-59-59", "2_00-00-00", "3_00-00-01"],
        ["IMG_9998", "IMG_9999", "IMG_0001"],
        ["DSC99999", "DSC00001", "DSC00003"],
        [f"IMG_{number % 9999 + 1:04d}" for number in range(9900, 10_300)],
        [f"{index:03d}" for index in range(1000)],
        ["000", "100", "900"],
        [f"{index:06d}" for index in range(10_101, 10_131)],
        ["0.05", "0.1", "0.15", "0.2"],
        ["0.25", "0.5", "0.75"],
        ["t=1.25", "t=1.5", "t=1.75"],
        ["1700000000.95", "1700000001.0", "1700000001.033"],
        ["1700000000_100", "1700000000_600", "1700000001_100", "1700000001_600"],
        [str(index / 25) for index in range(60)],
        [f"take1.{index}" for index in range(1, 60, 5)],
        [f"take1.{index:02d}" for index in range(1, 120)],
        [f"{day}.{index}" for day in (1, 2) for index in range(12)],
        ["part1_000", "part1_001", "part2_002", "part2_003"],
        ["frame1_0.52", "frame2_0.13", "frame3_0.52"],
        ["20260105_1", "20260105_2", "20260106_1", "20260106_2"],
    ],
    ids=lambda stems: stems[0],
)
def test_order_is_inferred(stems):
    assert sort_stems(stems) == stems


@pytest.mark.parametrize(
    ("stems", "order"),
    [
        (["11-01-2026", "12-01-2026", "01-02-2026"], "day_first"),
        (["01-02-2026", "11-01-2026", "12-01-2026"], "month_first"),
        (["20-01-26", "21-01-26", "01-02-26"], "day_first"),
        (["v1.15", "v1.2", "v1.7"], "decimal"),
        (["v1.2", "v1.7", "v1.15"], "name"),
        ([f"{number % 1000:03d}" for number in range(700, 1500)], "rollover"),
        (["day1_000", "day1_001", "day2_000", "day2_001"], "name"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_ambiguous_order_is_rejected_with_the_setting_that_resolves_it(stems, order):
    with pytest.raises(ValueError, match=f"frame_order={order}"):
        sort_stems(stems)
    assert sort_stems(stems, order) == stems


@pytest.mark.parametrize(
    "name_format",
    [
        "gate{0}_{1:03d}",
        "cam_{0:02d}_{1:04d}",
        "{0}-{1}",
        "{1:03d}_cam{0}",
        "f{1}_ch_{0}",
        "ch{0}_2026-01-05_12-00-{1:02d}",
        "20260105_1200{1:02d}_c{0}",
    ],
)
@pytest.mark.parametrize("frame_count", [3, 30])
def test_two_cameras_are_rejected(name_format, frame_count):
    with pytest.raises(ValueError, match=r"different series.*frame_pattern="):
        sort_stems([name_format.format(camera, index) for camera in (1, 2) for index in range(frame_count)])


def test_order_by_modification_time(tmp_path):
    paths = [tmp_path / f"{name}.png" for name in "cab"]
    for index, path in enumerate(paths):
        path.touch()
        os.utime(path, (index, index))
    assert sort_frames(sorted(paths), "modified") == paths
