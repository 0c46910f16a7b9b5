"""Live sources, against servers on the loopback interface that the tests start."""

import io
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import warnings
from contextlib import ExitStack, closing, contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import torchbgs
from tests.event_fixtures import HEIGHT, WIDTH, create_crossings, decode_video, run_pipeline, write_recording
from tests.video_fixtures import read_lines
from torchbgs.cli.main import main
from torchbgs.io import live
from torchbgs.io.urls import redact_address, validate_credentials

SECRET = "s3cretword"
FRAMES = create_crossings(40, [20])
SETTINGS = ["model=gmm", "compile=false", "learning_rate=0.1", "clips=true"]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.05)


def read_events():
    return [event for path in Path("out").glob("*/events.jsonl") for event in read_lines(path)]


def assert_secret_is_absent(capfd):
    output = capfd.readouterr()
    assert SECRET not in output.out + output.err
    for path in Path("out").rglob("*"):
        assert SECRET not in str(path) and (path.is_dir() or SECRET.encode() not in path.read_bytes())
    return output.err


@contextmanager
def serve_http(respond):
    """Yield a URL with credentials. `respond` gets the handler of each request."""
    handler = type("Handler", (BaseHTTPRequestHandler,), {"do_GET": respond, "log_message": lambda *_: None})
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://admin:{SECRET}@127.0.0.1:{server.server_port}/{SECRET}/video?token={SECRET}"
        finally:
            server.shutdown()


def send_mjpeg(handler, frames, fps):
    handler.send_response(200)
    handler.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
    handler.end_headers()
    with suppress(ConnectionError):
        for frame in frames:
            Image.fromarray(frame).save(jpeg := io.BytesIO(), "JPEG", quality=95)
            header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
            handler.wfile.write(header.encode() + jpeg.getvalue() + b"\r\n")
            time.sleep(1 / fps)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:p@ss@10.0.0.2:554/stream", "rtsp://10.0.0.2:554"),
        ("rtsp://host/user=admin_password=secret_channel=1", "rtsp://host"),
        ("https://[::1]:8?token=secret", "https://[::1]:8"),
        ("rtsp://admin:123/ss@host/stream", "rtsp://camera"),
        ("rtsp://admin:secret", "rtsp://camera"),
    ],
)
def test_redaction_keeps_only_the_host(url, expected):
    assert redact_address(url) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("{url}", "401"), ("{url} a.mp4", "the only input"), ("ftp{url}", "scheme must be one of")],
)
def test_refused_source_is_reported_without_credentials(capfd, arguments, message):
    with serve_http(lambda handler: handler.send_error(401)) as url:
        assert main(["segment", *arguments.format(url=url).split(), "--out", "out", *SETTINGS]) == 1
        for malformed in ([url], ["segment", "a.mp4", "--out", "out", f"source={url}"]):
            with pytest.raises(SystemExit):
                main(malformed)
    assert message in assert_secret_is_absent(capfd)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        "evaluate|{url}",
        "fit|{url}",
        "{url}",
        "segment|input={url}",
        "segment| {url}",
        "segment|a.mp4|--roi|{url}",
        "segment|a.mp4|--exclude|{url}",
        "segment|a.mp4|--weights|{url}",
        f"segment|admin:{SECRET}@127.0.0.1/stream",
        f"segment|rtsp:/admin:{SECRET}@127.0.0.1/stream",
    ],
)
def test_misplaced_url_is_reported_without_credentials(monkeypatch, capfd, arguments):
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    url = f"rtsp://admin:two {SECRET}@127.0.0.1/stream?token={SECRET}"
    with suppress(SystemExit):
        assert main([*arguments.format(url=url).split("|"), "--out", "out", "model=gmm"]) == 1
    assert "torchbgs: " in assert_secret_is_absent(capfd)


@pytest.mark.parametrize("password", ["a/b", "a#b", "a?b", "12/34", "a@b/c", "#a", "a=b/c"])
def test_unescaped_password_is_refused_before_connecting(monkeypatch, capfd, password):
    monkeypatch.delattr(av, "open")
    assert (
        main(["segment", f"rtsp://admin:{password}{SECRET}@127.0.0.1/stream", "--out", "out", *SETTINGS]) == 1
    )
    assert "write / ? # @ % in a password as %2F" in assert_secret_is_absent(capfd)


@pytest.mark.parametrize(
    "address", ["a:p@s s@host", "a:b%2F@host:554/c", "host:80/c?user=a@b", "a:b@10.0.0.2/c@d", "[::1]:80/a@b"]
)
def test_unambiguous_url_is_accepted(address):
    validate_credentials(f"rtsp://{address}")


def test_interrupted_source_prints_its_events(monkeypatch, capsys):
    forward, counter = torchbgs.Stream.forward, iter(range(35, -1, -1))

    def forward_until_interrupted(stream, frame):
        if not next(counter):
            raise KeyboardInterrupt
        return forward(stream, frame)

    monkeypatch.setattr(torchbgs.Stream, "forward", forward_until_interrupted)
    with write_recording(Path("a.ts"), FRAMES).open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert main(["segment", "-", "--out", "out", *SETTINGS]) == 130
    assert f"1 event: {next(Path('out').glob('*/report.html'))}" in capsys.readouterr().out


def test_http_file_is_read_once_and_completely(capfd):
    data = write_recording(Path("a.mkv"), FRAMES, audio_codec="aac").read_bytes()
    response = f"HTTP/1.0 200 OK\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
    with serve_http(lambda handler: handler.wfile.write(response)) as url:
        summaries = run_pipeline(url, "out", clips=True) + run_pipeline(url, "out")
    assert [(item.frame_count, item.event_count) for item in summaries] == [(40, 1)] * 2
    assert summaries[0].output_directory != summaries[1].output_directory
    clip = decode_video(summaries[0].output_directory / "clips/0001.mp4")
    np.testing.assert_array_equal(clip, decode_video(Path("a.mkv"))[10:])
    assert_secret_is_absent(capfd)


@pytest.mark.parametrize("name", ["a.ts", "a.h264"])
def test_piped_file_loses_no_frame(monkeypatch, name):
    read_end, write_end = os.pipe()
    os.write(write_end, write_recording(Path(name), FRAMES).read_bytes())
    os.close(write_end)
    with open(read_end) as pipe:
        monkeypatch.setattr("sys.stdin", pipe)
        assert main(["segment", "-", "--out", "out", *SETTINGS, "drop_frames=false"]) == 0
    (directory,), (event,) = Path("out").glob("stdin-*"), read_events()
    assert (event["start"], event["end"]) == (2, 2.9)
    assert len(decode_video(directory / "overlay.mp4")) == 40
    assert len(decode_video(directory / event["clip"])) == 30


def test_times_continue_after_a_clock_reset(monkeypatch):
    Path("b.ts").write_bytes(write_recording(Path("a.ts"), FRAMES).read_bytes() * 2)
    with open("b.ts") as file:
        monkeypatch.setattr("sys.stdin", file)
        (summary,) = run_pipeline("-", "out", clips=True)
    lines = read_lines(summary.output_directory / "detections.jsonl")
    assert [line["time"] for line in lines] == [index / 10 for index in range(80)]
    assert len(decode_video(summary.output_directory / "clips/0002.mp4")) == 30


def test_device_is_opened_with_v4l2(monkeypatch):
    video, open_container, calls = write_recording(Path("a.mkv"), FRAMES), av.open, []

    def open_device(address, format, **_):
        calls.append((address, av.format.ContainerFormat(format).is_input))
        return open_container(video)

    monkeypatch.setattr(av, "open", open_device)
    (summary,) = run_pipeline(Path("/dev/video7"), "out", end=1)
    assert calls[0] == ("/dev/video7", True)
    assert summary.frame_count == 10 and summary.output_directory.name.startswith("video7-")


def test_slow_model_drops_frames_and_stays_current(monkeypatch):
    forward = torchbgs.Stream.forward
    monkeypatch.setattr(torchbgs.Stream, "forward", lambda *arguments: time.sleep(0.1) or forward(*arguments))
    with serve_http(lambda handler: send_mjpeg(handler, cycle(FRAMES), 50)) as url:
        (summary,) = run_pipeline(url, "out", end=1.5)
    assert summary.frame_count <= 16 + live.QUEUE_DEPTH
    assert read_lines(summary.output_directory / "detections.jsonl")[-1]["time"] > 1
    assert json.loads((summary.output_directory / "run.json").read_text())["dropped_frames"] > 10


def test_retry_delay_doubles_up_to_its_limit(monkeypatch, recwarn):
    monkeypatch.setattr(live, "MIN_RETRY_DELAY", 0.01)
    monkeypatch.setattr(live, "MAX_RETRY_DELAY", 0.04)
    warnings.simplefilter("always")
    requests = []

    def respond(handler):
        requests.append(handler)
        return handler.send_error(503) if len(requests) > 1 else send_mjpeg(handler, FRAMES, 1000)

    with serve_http(respond) as url, closing(live.LiveReader(url, drop_frames=False)) as reader:
        assert len(list(islice(reader.source.iterate_frames(), 40))) == 40
        wait_until(lambda: len(requests) > 4)
    delays = [
        str(item.message).partition("reconnecting in ")[2][:4]
        for item in recwarn
        if item.category is UserWarning
    ]
    assert delays[:4] == ["0.01", "0.02", "0.04", "0.04"]


def test_stalled_connection_is_replaced(monkeypatch):
    monkeypatch.setattr(live, "TIMEOUT", 0.5)
    monkeypatch.setattr(live, "MIN_RETRY_DELAY", 0.01)
    released = threading.Event()

    def respond(handler):
        send_mjpeg(handler, FRAMES, 1000)
        released.wait(30)

    with serve_http(respond) as url, pytest.warns(UserWarning, match="no data for 0.5 s"):
        with closing(live.LiveReader(url, drop_frames=False)) as reader:
            times = [frame.time for frame in islice(reader.source.iterate_frames(), 50)]
        released.set()
    assert times == sorted(times) and np.diff(times).max() >= 0.5


def accepts_connections(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def publish_frames(url, stop):
    """Publish a crossing every 1.6 s, in real time, until `stop` is set or the server is gone."""
    with suppress(av.FFmpegError), av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as container:
        options = {"tune": "zerolatency", "qp": "10", "g": "10"}
        stream = container.add_stream("libx264", 25, options, width=WIDTH, height=HEIGHT)
        for index, pixels in enumerate(cycle(FRAMES)):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, 25)
            container.mux(stream.encode(frame))
            if stop.wait(0.04):
                break


@contextmanager
def run_rtsp_camera(port):
    """Run MediaMTX with one password-protected stream, and kill it on exit."""
    config = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "paths": {"camera": {}}}
    config |= dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False)
    permissions = [{"action": "publish"}, {"action": "read"}]
    config["authInternalUsers"] = [{"user": "admin", "pass": SECRET, "permissions": permissions}]
    Path("mediamtx.yml").write_text(json.dumps(config))
    url, stop = f"rtsp://admin:{SECRET}@127.0.0.1:{port}/camera", threading.Event()
    with subprocess.Popen(["mediamtx", "mediamtx.yml"], stdout=subprocess.PIPE, text=True) as server:
        try:
            wait_until(lambda: accepts_connections(port))
            threading.Thread(target=publish_frames, args=(url, stop), daemon=True).start()
            next(line for line in server.stdout if "is publishing" in line)
            yield url
        finally:
            server.kill()
            stop.set()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mediamtx"), reason="mediamtx is not on PATH")
def test_rtsp_events_are_written_as_they_end_across_a_server_restart(monkeypatch, capfd):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    forward, finished, counts = torchbgs.Stream.forward, threading.Event(), []

    def forward_until_finished(stream, frame):
        if finished.is_set():
            raise KeyboardInterrupt
        return forward(stream, frame)

    def restart_server():
        try:
            wait_until(read_events)
            camera.close()
            time.sleep(1.6)  # an event that is open at the outage ends during it
            counts.append(len(read_events()))
            camera.enter_context(run_rtsp_camera(port))
            wait_until(lambda: len(read_events()) > counts[0])
            counts.append(len(list(Path("out").glob("*/report.html"))))
        finally:
            finished.set()

    monkeypatch.setattr(torchbgs.Stream, "forward", forward_until_finished)
    with ExitStack() as camera:
        url = camera.enter_context(run_rtsp_camera(port))
        threading.Thread(target=restart_server, daemon=True).start()
        assert main(["segment", url, "--out", "out", *SETTINGS, "event_gap=0.3", "post_roll=0.2"]) == 130
    (directory,), events = Path("out").iterdir(), read_events()
    assert counts[1] == 1 and events[counts[0]]["start"] - events[counts[0] - 1]["end"] > 1.6
    assert all(decode_video(directory / event["clip"]).max() > 200 for event in events)
    assert "reconnecting in 0.5 s" in assert_secret_is_absent(capfd)
