from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import torch
from av.video.reformatter import VideoReformatter

from torchbgs.io.conversion import Orientation, convert_frame
from torchbgs.io.overlay import OverlayWriter
from torchbgs.io.video import open_video


@pytest.mark.parametrize(
    ("colour", "dtype"), [([30, 160, 90], torch.uint8), ([120], torch.uint8), ([120 * 257], torch.uint16)]
)
def test_keeps_times_and_colours_and_marks_the_mask(tmp_path, colour, dtype):
    frame = torch.tensor(colour, dtype=dtype).view(-1, 1, 1).expand(-1, 63, 95)
    mask = torch.zeros(1, 63, 95, dtype=torch.bool)
    mask[:, 32:, 48:] = True
    with closing(OverlayWriter(tmp_path / "a.mp4", 95, 63, 25)) as writer:
        for time in (3, 3.04, 4.5, 4.6):
            writer.write(time, frame, mask, torch.tensor([[48, 32, 95, 63]]))

    assert [frame.time for frame in open_video(tmp_path / "a.mp4", 25).iterate_frames()] == [
        0,
        0.04,
        1.5,
        1.6,
    ]
    shown = cv2.VideoCapture(str(tmp_path / "a.mp4")).read()[1][..., ::-1].astype(int)
    assert shown.shape == (64, 96, 3)
    assert shown[8, 8].tolist() == pytest.approx(colour if len(colour) == 3 else [120] * 3, abs=4)
    assert shown[48, 70, 0] > shown[48, 70, 1] + 100


def test_can_be_played_before_it_is_closed(tmp_path):
    frame, no_boxes = torch.zeros(1, 32, 32, dtype=torch.uint8), torch.zeros(0, 4)
    with closing(OverlayWriter(tmp_path / "a.mp4", 32, 32, 25)) as writer:
        for index in range(80):
            writer.write(index / 25, frame, frame.bool(), no_boxes)
        assert cv2.VideoCapture(str(tmp_path / "a.mp4")).read()[0]


@pytest.mark.filterwarnings("error")
def test_is_tagged_with_its_color_matrix_and_sample_aspect_ratio(tmp_path):
    frame = torch.zeros(3, 32, 32, dtype=torch.uint8)
    with closing(OverlayWriter(tmp_path / "a.mp4", 32, 32, 25, Fraction(16, 11))) as writer:
        writer.write(0, frame, frame[:1].bool(), torch.zeros(0, 4))
    with av.open(tmp_path / "a.mp4") as container:
        decoded = next(container.decode(video=0))
        assert (decoded.colorspace, decoded.color_range) == (6, 1)  # SMPTE 170M, limited range
        assert str(container.streams.video[0].sample_aspect_ratio) == "16/11"


@pytest.mark.parametrize("tag", [1, 2, 6])
def test_decoded_planes_give_the_colours_of_converted_pixels(tmp_path, tag):
    decoded = av.VideoFrame.from_ndarray(np.full((32, 32, 3), [30, 160, 90], np.uint8)).reformat(
        format="yuv420p"
    )
    decoded.colorspace = tag
    pixels, mask = convert_frame(decoded, VideoReformatter(), Orientation()), torch.zeros(1, 32, 32).bool()
    planes = decoded.to_ndarray().copy()
    with closing(OverlayWriter(tmp_path / "a.mp4", 32, 32, 25)) as writer:
        assert writer.accepts_decoded(decoded)
        for index, frame in enumerate([decoded, pixels]):
            writer.write(index / 25, frame, mask, torch.tensor([[0, 0, 4, 4]]))
        assert np.array_equal(decoded.to_ndarray(), planes)
        decoded.colorspace = 6 if tag == 1 else 1
        assert not writer.accepts_decoded(decoded)
    for frame in open_video(tmp_path / "a.mp4", 25).iterate_frames():
        assert frame.load()[:, 24, 24].tolist() == pytest.approx(pixels[:, 24, 24].tolist(), abs=4)
