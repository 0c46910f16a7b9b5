import numpy as np
import pytest
import tifffile

from tests.video_fixtures import create_moving_square, read_source, truncate_file
from torchbgs.io.inputs import open_source

FRAMES = create_moving_square()
GREY = FRAMES[..., 0]


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {}, {"imagej": True, "truncate": True}])
@pytest.mark.parametrize("channel_count", [2, 3])
def test_channels_are_not_frames(tmp_path, options, channel_count):
    planes = FRAMES.transpose(0, 3, 1, 2)[:, :channel_count].astype(np.uint16) * 200
    tifffile.imwrite(
        tmp_path / "a.tif", planes, photometric="minisblack", metadata={"axes": "TCYX"}, **options
    )
    np.testing.assert_array_equal(
        read_source(open_source(tmp_path / "a.tif")), planes[:, [0, 1, -1]].transpose(0, 2, 3, 1), strict=True
    )
    np.testing.assert_array_equal(
        read_source(open_source(tmp_path / "a.tif", channel=1))[..., 0], planes[:, 1]
    )


def test_slices_and_many_channels_must_be_selected(tmp_path):
    planes = np.random.default_rng(0).integers(0, 256, (3, 2, 5, 8, 9), dtype=np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", planes, imagej=True, metadata={"axes": "TZCYX"})
    for options, message in [
        ({}, "T=3, Z=2, C=5.*z_slice="),
        ({"z_slice": 1}, "channel="),
        ({"z_slice": 2}, "below 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            open_source(tmp_path / "a.tif", **options)
    source = open_source(tmp_path / "a.tif", z_slice=1, channel=4)
    np.testing.assert_array_equal(read_source(source)[..., 0], planes[:, 1, 4])


@pytest.mark.parametrize("frames", [GREY, FRAMES, GREY * np.uint16(250)])
@pytest.mark.parametrize("options", [{"imagej": True, "byteorder": ">"}, {}])
def test_single_ifd_stack(tmp_path, frames, options):
    tifffile.imwrite(tmp_path / "a.tif", frames, truncate=True, **options)
    np.testing.assert_array_equal(read_source(open_source(tmp_path / "a.tif")).squeeze(), frames, strict=True)
    with pytest.raises(ValueError, match="is a stack"):
        open_source(tmp_path)


@pytest.mark.parametrize("truncate", [True, False])
def test_truncated_imagej_stack_yields_its_complete_frames(tmp_path, truncate):
    tifffile.imwrite(tmp_path / "a.tif", GREY, imagej=True, truncate=truncate, metadata={"axes": "TYX"})
    with pytest.raises(ValueError, match=r"read [67] of 12 frames"):
        read_source(open_source(truncate_file(tmp_path / "a.tif")))


def test_imagej_frame_interval_is_the_default_rate(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY, imagej=True, metadata={"axes": "TYX", "finterval": 0.5})
    assert (open_source(tmp_path / "a.tif").fps, open_source(tmp_path / "a.tif", fps=10).fps) == (2, 10)


@pytest.mark.parametrize(("is_first", "subfiletype"), [(False, 1), (True, 1), (False, 0)])
def test_thumbnails_in_frame_files_are_skipped(tmp_path, is_first, subfiletype):
    for index, frame in enumerate(GREY):
        pages = [(frame, 0), (frame[::4, ::4], subfiletype)]
        with tifffile.TiffWriter(tmp_path / f"{index}.tif") as writer:
            for page, page_type in reversed(pages) if is_first else pages:
                writer.write(page, subfiletype=page_type)
    np.testing.assert_array_equal(read_source(open_source(tmp_path))[..., 0], GREY)


def test_thumbnails_in_a_stack_are_skipped(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for frame in GREY:
            writer.write(frame, compression="zlib")
            writer.write(frame[::4, ::4], subfiletype=1)
    source = open_source(tmp_path / "a.tif")
    assert source.frame_count == 12
    np.testing.assert_array_equal(read_source(source)[..., 0], GREY)
