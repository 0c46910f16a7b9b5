import numpy as np
import pytest
from PIL import Image

from tests.video_fixtures import create_moving_square, read_source, truncate_file, write_frames
from torchbgs.io.inputs import open_source
from torchbgs.io.sequences import list_series, list_videos, open_directory
from torchbgs.io.stacks import open_stack

FRAMES = create_moving_square()


def touch_files(tmp_path, names):
    for name in names:
        (tmp_path / name).touch()
    return tmp_path


def write_stack(path, frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, **options)
    return path


@pytest.mark.parametrize("name", ["{}.png", "Scan ({}).BMP", "é [{}].tif"])
def test_unpadded_numbers(tmp_path, name):
    source = open_directory(write_frames(tmp_path, FRAMES, name), fps=10)
    np.testing.assert_array_equal(read_source(source), FRAMES)
    assert [frame.time for frame in source.iterate_frames()][:3] == [0, 0.1, 0.2]


def test_unrelated_images_are_excluded_with_a_warning(tmp_path):
    frames = ["in.png", "in (2).png", "in (3).png", "in (10).png"]
    with pytest.warns(UserWarning, match="left out 3"):
        actual = list_series(touch_files(tmp_path, [*frames, "ROI.bmp", "ROI.jpg", "in (2) - Copy.png"]))
    assert [path.name for path in actual] == frames


def test_unnumbered_frames_are_all_kept(tmp_path):
    assert len(list_series(touch_files(tmp_path, ["a.png", "b.png", "c.png"]))) == 3


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["in1.png", "in2.png", "gt1.png", "gt2.png"], "different series"),
        (["1.png", "2.png", "1.jpg"], "two formats"),
        (["a.mp4"], "no images"),
    ],
)
def test_ambiguous_directories_are_rejected(tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        list_series(touch_files(tmp_path, names))


def test_truncated_frame_is_reported_with_the_count(tmp_path):
    truncate_file(write_frames(tmp_path, FRAMES) / "7.png")
    with pytest.raises(ValueError, match=r"read 7 of 12 frames.*7\.png"):
        read_source(open_directory(tmp_path, 25))


@pytest.mark.parametrize("frames", [FRAMES, FRAMES[..., 0].astype(np.uint16) * 257])
def test_tiff_stack(tmp_path, frames):
    source = open_stack(write_stack(tmp_path / "a.tif", frames), 25)
    np.testing.assert_array_equal(read_source(source).squeeze(), frames, strict=True)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize("fraction", [0.3, 0.5, 0.7, 0.97])
def test_truncated_stack_yields_complete_pages_then_raises(tmp_path, compression, fraction):
    path = truncate_file(write_stack(tmp_path / "a.tif", FRAMES, compression=compression), fraction)
    pages = []
    with pytest.raises(ValueError, match=r"read \d+ .*frames"):
        pages.extend(frame.load() for frame in open_stack(path, 25).iterate_frames())
    assert 12 * fraction - 2 < len(pages) < 12


def test_directory_of_stacks_is_rejected(tmp_path):
    write_stack(tmp_path / "1.tif", FRAMES)
    with pytest.raises(ValueError, match="stack"):
        open_directory(tmp_path, 25)


def test_directory_of_videos_with_thumbnails_is_not_frames(tmp_path):
    touch_files(write_frames(tmp_path, FRAMES[:2]), ["0.mp4"])
    assert open_directory(tmp_path, 25).frame_count == 2
    assert list_videos(tmp_path) == []
    touch_files(tmp_path, ["10.MP4", "9.mkv", "._9.mkv"])
    assert [path.name for path in list_videos(tmp_path)] == ["0.mp4", "9.mkv", "10.MP4"]
    assert list_videos(tmp_path, "*.png") == []


@pytest.mark.parametrize("suffix", ["avif", "jfif", "gif", "jpe", "tga", "jp2"])
def test_less_common_formats_are_frames(tmp_path, suffix):
    write_frames(tmp_path, FRAMES[4:7], f"{{}}.{suffix}")
    np.testing.assert_allclose(read_source(open_directory(tmp_path)).mean(-1), FRAMES[4:7].mean(-1), atol=40)


def test_unsupported_frame_is_reported_unless_it_has_a_readable_copy(tmp_path):
    assert len(list_series(touch_files(tmp_path, ["1.jpg", "1.cr2", "3.jpg"]))) == 2
    with pytest.raises(ValueError, match=r"2\.heic is not supported"):
        list_series(touch_files(tmp_path, ["2.heic"]))
    assert len(list_series(tmp_path, "*.JPG")) == 2


@pytest.mark.parametrize("suffix", ["webp", "png", "apng", "avif"])
def test_animation_uses_its_frame_durations(tmp_path, suffix):
    path = write_stack(tmp_path / f"a.{suffix}", FRAMES[4:8], duration=[500, 100, 250, 40])
    source = open_source(path, fps=10)
    assert [frame.time for frame in source.iterate_frames()] == [0, 0.5, 0.6, 0.85]
    np.testing.assert_allclose(read_source(source).mean(-1), FRAMES[4:8].mean(-1), atol=40)


def test_animation_without_durations_uses_fps_and_skips_the_default_image(tmp_path):
    source = open_source(write_stack(tmp_path / "a.png", FRAMES[4:8], default_image=True), fps=10)
    assert [frame.time for frame in source.iterate_frames()] == [0, 0.1, 0.2]
    np.testing.assert_array_equal(read_source(source), FRAMES[5:8])
