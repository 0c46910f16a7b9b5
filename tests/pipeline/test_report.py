"""The report in Chromium, from the file system. Skipped unless `chromium` or Chrome is on PATH."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.event_fixtures import create_crossings, run_pipeline, write_recording
from tests.video_fixtures import read_lines
from torchbgs.pipeline.activity import BIN_COUNT, Activity
from torchbgs.pipeline.report import write_report

NAME = "<img src=x onerror=alert(1)> #1 100% &amp; " + "w" * 60
BROWSER_PATH = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    videos = [
        write_recording(directory / f"{NAME}.mp4", create_crossings(50, [5, 35]), audio_codec="aac"),
        write_recording(directory / "old.avi", create_crossings(20, [5]), "mpeg4"),
    ]
    run_pipeline(videos, directory / "out", clips=True, regions=[f"{NAME}=0,0,96,48"])
    return directory / "out"


@pytest.fixture(scope="module")
def browser():
    if BROWSER_PATH is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER_PATH)


@pytest.fixture
def page(browser):
    """A phone without a network. A script error, a dialog or a network request fails the test."""
    page, problems = browser.new_page(viewport={"width": 360, "height": 740}, offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
    yield page
    page.close()
    assert problems == []


def test_index_leads_to_a_report_whose_clips_play(page, results):
    page.goto((results / "report.html").as_uri())
    page.get_by_role("link", name=NAME).click()
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator("#event-2 bdi")).to_have_text(NAME)
    expect(page.locator("#heat-map text")).to_have_text(NAME)
    expect(page.locator("#event-2 b")).to_have_text("00:00:03.5")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("#timeline rect").last.click()
    expect(page.locator("#event-2")).to_be_in_viewport()
    page.wait_for_function("document.querySelector('#event-2 img').naturalWidth === 96")
    for event_id in (2, 1):
        page.locator(f"#event-{event_id} .clip").click()
        page.wait_for_function(f"document.querySelector('#event-{event_id} video').currentTime > 0")
    assert page.locator("video").count() == page.locator("article img").count() == 1


def test_clip_that_the_browser_cannot_play_is_offered_as_a_file(page, results):
    page.goto((results / "old/report.html").as_uri())
    page.locator(".clip").click()
    expect(page.locator(".clip")).to_have_text("Open clip in a video player")


def test_2000_events_load_lazily(page, results, tmp_path):
    directory = shutil.copytree(results / NAME, tmp_path / "many")
    event, activity = read_lines(directory / "events.jsonl")[0], Activity((48, 96), 0, 0.1)
    with (directory / "events.jsonl").open("w") as file:
        for number in range(1, 2001):
            print(json.dumps(event | {"id": number, "start": 40 * number}), file=file)
            activity.update(40 * number, np.array([[0, 0, 9, 9]]), number)
    write_report(directory / "events.jsonl", "many", activity, [], 2000)
    assert (directory / "report.html").stat().st_size < 2e6
    page.goto(f"{(directory / 'report.html').as_uri()}#event-2000")
    expect(page.locator("#event-2000")).to_be_in_viewport()
    assert page.locator("article").count() == page.locator("#timeline rect").count() == 2000
    assert page.locator("img:not([loading=lazy]), video").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_activity_keeps_times_and_positions_in_constant_memory():
    activity = Activity((480, 640), start=100, frame_interval=0.04)
    activity.update(130, np.array([[320, 0, 640, 240]]), 7)
    activity.update(100_100, np.zeros((0, 4)), 0)
    activity.update(100_101, np.array([[320, 0, 640, 240]]), 9)
    assert activity.timeline.shape == (BIN_COUNT,)
    assert activity.timeline[[0, int(100_001 / activity.bin_duration)]].tolist() == [7, 9]
    assert (activity.heat_map[:60, 80:] == 2).all() and activity.heat_map.sum() == 2 * 60 * 80
