import shutil

import numpy as np
import pytest
from PIL import Image

from tests.dataset_fixtures import TREE, create_scene, write_images, write_sequence, write_tree
from tests.video_fixtures import truncate_file
from torchbgs.io.datasets import find_videos

FRAMES, MASKS = create_scene()


def assert_reads(video, scored):
    """Every frame up to the last scored one, and masks on those that are `scored`, counted from 0."""
    frames, truths = zip(*video)
    np.testing.assert_array_equal(np.stack(frames).transpose(0, 2, 3, 1), FRAMES[: max(scored) + 1])
    assert [index for index, truth in enumerate(truths) if truth is not None] == list(scored)
    for index in scored:
        np.testing.assert_array_equal(truths[index][0], MASKS[index] > 0)


@pytest.mark.parametrize(
    ("frame", "truth", "firsts", "name"),
    [
        ("v/input/in{:06d}.png", "v/groundtruth/gt{:06d}.png", (1, 1), "v"),
        ("v/Input/v_{:06d}.png", "v/GroundTruth/gt{:06d}.png", (0, 0), "v"),
        ("v/input/in{}.png", "v/groundtruth/gt{}.png", (1, 0), "v"),
        ("Videos/video10/{}.png", "Groundtruth/Tvideo10/{}.png", (1, 1), "Videos/video10"),
        ("I_SI_01/I_SI_01-{}.bmp", "I_SI_01-GT/I_SI_01-GT_{}.png", (1, 1), "I_SI_01"),
    ],
    ids=["CDnet", "SBI", "truth from 0", "CAMO_UOW", "LASIESTA"],
)
def test_layouts(tmp_path, frame, truth, firsts, name):
    for pattern, images, first in zip((frame, truth), (FRAMES, MASKS), firsts):
        write_images((tmp_path / pattern).parent, (tmp_path / pattern).name, images, first)
    for root in (tmp_path, tmp_path / name):
        (video,) = find_videos(root)
        assert_reads(video, range(12))
    assert find_videos(tmp_path)[0].name == name


def test_sbm_rgbd_has_sparse_truth_and_depth(tmp_path):
    write_images(tmp_path / "input", "in{:06d}.png", FRAMES, 0)
    write_images(tmp_path / "depth", "d{:06d}.png", MASKS, 0)
    for index in (4, 9):
        write_images(tmp_path / "groundtruth", "gt{:06d}.png", MASKS[[index]], index)
    assert_reads(*find_videos(tmp_path), [4, 9])


def test_wallflower(tmp_path):
    write_images(tmp_path, "b{:05d}.bmp", FRAMES, 0)
    write_images(tmp_path, "hand_segmented_{:05d}.BMP", MASKS[[7]], 7)
    assert_reads(*find_videos(tmp_path), [7])


def test_tree_with_unrelated_files_and_a_symlink_loop(tmp_path):
    write_tree(tmp_path)
    (tmp_path / "near/loop").symlink_to(tmp_path)
    shutil.copytree(tmp_path / "far", tmp_path / "__MACOSX")
    (tmp_path / "near/a/input/Thumbs.db").touch()
    (tmp_path / "near/a/groundtruth/._gt000004.png").touch()
    assert {video.name: len(video) for video in find_videos(tmp_path)} == {n: TREE[n]["count"] for n in TREE}


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig"])
@pytest.mark.parametrize("text", ["5 9", "5\t9\r\n", " 5\r\n9\r\n\r\n", "5, 9", "0005 0009"])
def test_temporal_roi_variants(tmp_path, text, encoding):
    (write_sequence(tmp_path) / "temporalROI.txt").write_bytes(text.encode(encoding))
    assert_reads(*find_videos(tmp_path), range(4, 9))


def test_spans_split_the_range_and_labels_are_spread(tmp_path):
    (video,) = find_videos(write_sequence(tmp_path))
    assert_reads(video.part([0, 0.5]), range(2, 7))
    assert_reads(video.part([0.5, 1]), range(7, 12))
    assert_reads(video.part(max_labels=2), [4, 9])
    for span in ([0.5, 0.5], [0, 2], 0.5, "01"):
        with pytest.raises(ValueError, match="span"):
            video.part(span)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        *[
            (lambda video, text=text: (video / "temporalROI.txt").write_text(text), "temporalROI.txt")
            for text in ("", "5", "9 5", "a b", "3 40")
        ],
        (lambda video: (video / "temporalROI.txt").write_text("5 9", "utf-16"), "temporalROI.txt.*UTF-8"),
        (lambda video: (video / "input/in000006.png").unlink(), "9 of 10 scored frames: gt000006.png"),
        (lambda video: truncate_file(video / "input/in000006.png"), "read 5 of 12 frames.*in000006.png"),
        (lambda video: truncate_file(video / "groundtruth/gt000006.png", 0), "gt000006.png"),
        (lambda video: Image.new("L", (5, 4)).save(video / "groundtruth/gt000006.png"), "5x4.*32x24"),
        (lambda video: shutil.rmtree(video / "groundtruth"), "groundtruth"),
    ],
)
def test_damage_is_reported(tmp_path, damage, message):
    damage(write_sequence(tmp_path))
    (video,) = find_videos(tmp_path)
    with pytest.raises((ValueError, OSError), match=message):
        list(video)


def test_real_datasets(data):
    actual = {video.name.split("/")[-1]: (len(video), len(video.truths)) for video in find_videos(data)}
    assert actual["highway"] == (1700, 1231) and actual["canoe"] == (1189, 390)
    assert actual["IBMtest2"] == (90, 90) and actual["CaVignal"] == (258, 258)
    assert actual["Camouflage"] == (252, 1)


@pytest.mark.parametrize(
    ("frames", "truths"), [("frames", "groundtruth"), ("Images", "GT"), ("img", "masks")]
)
def test_alternative_directory_names(tmp_path, frames, truths):
    write_images(tmp_path / "a" / frames, "{}.png", FRAMES)
    write_images(tmp_path / "a" / truths, "{}.png", MASKS)
    assert_reads(*find_videos(tmp_path), range(12))


def test_no_sequence_is_omitted_silently(tmp_path):
    write_images(tmp_path / "a/camera", "{}.png", FRAMES)
    write_images(tmp_path / "a/groundtruth", "{}.png", MASKS)
    write_images(tmp_path / "b/frames", "{}.png", FRAMES)
    with pytest.warns(UserWarning, match="not scored.*b/frames"):
        (video,) = find_videos(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"frames must be .*a/input"):
        list(video)


@pytest.mark.parametrize("removed", [[6], [3], [12], range(6, 13), range(4, 13, 2), [4, 6, 7, 8, 10, 12]])
def test_masks_missing_in_the_temporal_roi(tmp_path, removed):
    write_sequence(tmp_path)
    for number in removed:
        (tmp_path / f"groundtruth/gt{number:06d}.png").unlink()
    scored = [number - 1 for number in range(3, 13) if number not in removed]
    if removed == range(4, 13, 2):  # every second frame is a complete series
        assert_reads(*find_videos(tmp_path), scored)
    else:
        with pytest.raises(ValueError, match=f"masks for {len(scored)} of the 10 frames.*sparse_labels=true"):
            list(*find_videos(tmp_path))
    assert_reads(*find_videos(tmp_path, sparse_labels=True), scored)


def test_few_irregular_masks_are_scored_with_a_warning(tmp_path):
    write_sequence(tmp_path)
    for number in {*range(1, 13)} - {4, 7}:
        (tmp_path / f"groundtruth/gt{number:06d}.png").unlink()
    with pytest.warns(UserWarning, match="masks for 2 of the 10 frames"):
        assert_reads(*find_videos(tmp_path), [3, 6])
