"""Live sources: one slot for the newest frame, and every other one counted."""

import json
import threading
import time
from concurrent.futures import Future
from fractions import Fraction
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import perfkit as pk
from perfkit.engine import reader
from perfkit.engine.decoder import name_of
from perfkit.engine.errors import without_passwords
from perfkit.engine.frame import Frame
from perfkit.engine.lane import Lane
from perfkit.engine.reader import Arrivals
from perfkit.engine.threads import ThreadGroup
from tests import makers


class Slow(makers.Raw):
    def decode(self, outputs, view):
        time.sleep(0.04)
        return view.frame.index


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_an_overloaded_replay_accounts_for_every_frame(tmp_path):
    video = makers.write_video(tmp_path / "fast.mp4", makers.moving(100), rate=100)
    files = {"out": tmp_path / "a.mp4", "detections": tmp_path / "a.jsonl"}
    run = pk.run_video(video, makers.channel_means(), task=Slow(), live=True, **files)
    lines = lines_of(files["detections"])
    numbers = [line["frame"] for line in lines]
    assert numbers == sorted(set(numbers)) == [line["result"] for line in lines]
    assert numbers[-1] == 99 and run.frames == len(lines) and run.dropped == 100 - len(lines) > 50
    assert makers.read_video(files["out"])[1] == pytest.approx([n / 100 for n in numbers], abs=0.02)
    # Nothing is early, and age counts from the frame's place in the video.
    assert run.video.age.start_ns.tolist() == pytest.approx([n * 1e7 for n in numbers], abs=1e3)
    assert len(run.video.stages["preprocess"].lane) == run.frames
    assert f"{run.dropped} of 100 frames received" in repr(run)
    assert pk.load_run(run.save(tmp_path / "run.json")) == run
    free = makers.run_of([1] * 100)
    assert pk.compare(free, run).verdict == "inconclusive"
    assert pk.Runs([free, run]).verdict.startswith("0 of 1 live")
    assert pk.Runs([free, run]).best_tradeoffs == [True, False]
    assert pk.diagnose(run)["starved"].status == "not checked"


def test_a_slow_reader_of_a_stream_gets_new_frames_and_not_a_queue(spotter):
    made, seen = [0], []

    def camera():
        while True:
            made[0] += 1
            yield makers.square()
            time.sleep(0.001)

    marks = []
    for result in pk.stream(camera(), spotter, live=True, requests=2):
        seen.append(result.index)
        marks.append(made[0])
        if len(seen) == 10:
            break
        while made[0] < marks[-1] + 50:
            time.sleep(0.001)
    # Each result was made after the one four before it was read.
    assert all(index >= mark for index, mark in zip(seen[4:], marks, strict=False))


def test_limits_count_what_is_received(clip, spotter):
    for limit in ({"max_frames": 3}, {"seconds": 0.3}):
        run = pk.run_video(clip, spotter, live=True, **limit)
        assert run.frames + run.dropped == 3


def replayed(stall_s, taken_until):
    """The frames offered by a 100 FPS replay whose 11th is slow to decode, on a made-up clock."""
    now, offered = [0.0], []

    def sleep(seconds):
        now[0] += max(0.0, seconds)

    def offer(job):
        offered.append(job.frame.index)
        return job.frame.index > taken_until

    def frames():
        for index in range(100):
            sleep(stall_s if index == 10 else 0.002)
            step = Fraction(1, 100)
            yield Frame((makers.square(),), index=index, start=index * step, duration=step)

    shared = reader.Shared(SimpleNamespace(sleep=sleep), lambda: now[0], True, None, None, 1, True)
    feed = reader.SourceReader(0, [], shared, SimpleNamespace(offer=offer))
    feed._replay(frames())
    assert feed.received == 100
    return sorted(set(range(100)) - set(offered)), feed.fell_behind


def test_stale_frames_give_way_to_the_decoder_only_under_overload():
    assert replayed(0.002, taken_until=0) == ([], False)
    assert replayed(0.055, taken_until=100) == ([], False)
    assert replayed(0.055, taken_until=0) == ([10, 11, 12, 13, 14, 15], False)


def test_a_decoder_that_never_catches_up_still_gives_frames_and_the_last():
    withheld, fell_behind = replayed(3, taken_until=0)
    assert fell_behind and withheld == list(range(11, 99))


def test_a_run_says_when_decoding_fell_behind(spotter):
    class Stalling(list):
        def __iter__(self):
            for index, picture in enumerate(super().__iter__()):
                time.sleep(1.3 if index == 2 else 0)
                yield picture

    with pytest.warns(pk.PerfkitWarning, match="Decoding fell"):
        run = pk.run_video(Stalling([makers.square()] * 4), spotter, live=True)
    assert "Decoding fell more than a second behind" in repr(run)


def lags(arrive_every, stamp_every, decode_s, timed=True, count=200):
    """How long before it was decoded each frame is said to be due, on a made-up clock."""
    now = [0.0]
    arrivals, found = Arrivals(lambda: now[0], timed), []
    for index in range(count):
        with arrivals.reading():
            now[0] = max(now[0], index * arrive_every)
        now[0] += decode_s
        found.append(now[0] - arrivals.due(index * stamp_every))
    return found


@pytest.mark.parametrize("stamp_every", [0.1, 0.0999, 0.04, 0.2])
def test_false_timestamps_add_no_age(stamp_every):
    assert lags(0.1, stamp_every, 0.005) == pytest.approx([0.005] * 200)


@pytest.mark.parametrize(("every", "timed"), [(0.1, False), (0.3, True)])
def test_slow_decoding_that_keeps_up_builds_up_no_age(every, timed):
    assert lags(every, 0.04, 0.09, timed) == pytest.approx([0.09] * 200)


def test_a_backlog_in_the_socket_counts_as_age():
    assert lags(0.1, 0.1, 0.15)[-1] == pytest.approx(0.15 + 199 * 0.05)


class FakeCapture:
    """No webcam can be had here. This one is unplugged after five frames, and then found twice."""

    opened = 0

    def __init__(self, device):
        FakeCapture.opened += 1
        self.present, self.left = device == 0 and not 2 <= self.opened <= 8, 5

    def isOpened(self):
        return self.present

    def get(self, _):
        return 0

    def read(self):
        time.sleep(0.005)
        self.left -= FakeCapture.started.done()
        return self.left >= 0 or self.opened > 1, makers.square()

    def release(self):
        self.present = False


def test_a_webcam_is_live_and_is_tried_again_ever_less_often(spotter, monkeypatch):
    pauses, FakeCapture.started, start = [], Future(), reader.SourceReader._receive
    monkeypatch.setattr(FakeCapture, "opened", 0)
    monkeypatch.setattr(cv2, "VideoCapture", FakeCapture)
    monkeypatch.setattr(ThreadGroup, "sleep", lambda _, seconds: pauses.append(seconds))

    def receive(feed, *arguments):
        FakeCapture.started = feed._shared.go
        start(feed, *arguments)

    monkeypatch.setattr(reader.SourceReader, "_receive", receive)
    with pytest.warns(pk.PerfkitWarning, match="webcam 0 was lost") as warned:
        run = pk.run_video(0, spotter, max_frames=20)
    assert pauses == [0.25, 0.5, 1, 2, 4, 8, 8, 8] and len(warned) == 1
    assert [(s.received, len(s.gaps)) for s in run.sources] == [(20, 1)]
    monkeypatch.setattr(FakeCapture, "opened", 0)
    # However short the gap was, the first frame after it is inferred.
    assert pk.run_video(0, spotter, max_frames=20, stride=100).inferred == 2
    with pytest.raises(pk.PerfkitError, match=r"Cannot open webcam 3\. Check that it is plugged"):
        pk.run_video("3", spotter)


def test_an_endless_http_stream_is_live_and_a_stall_is_a_gap(server, spotter, monkeypatch):
    monkeypatch.setattr("perfkit.engine.decoder.STALL_S", 0.5)
    picture = cv2.imencode(".jpg", makers.square())[1].tobytes()
    part = b"--x\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(picture)
    stall, over = threading.Event(), threading.Event()

    def motion_jpeg(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", "multipart/x-mixed-replace; boundary=x")
        handler.end_headers()
        stalls = not stall.is_set()
        try:
            while not over.is_set():
                if not (stalls and stall.is_set()):
                    handler.wfile.write(part + picture + b"\r\n")
                time.sleep(0.01)
        except OSError:
            pass

    server.pages["/cam"], before = motion_jpeg, []

    def watch(update):
        if update.done and not stall.is_set():
            stall.set()
            before.append(len(server.requests))
        elif before and len(server.requests) > before[0]:
            before.append(update.done)
            if before[-1] > before[1] + 5:
                raise KeyboardInterrupt

    with pytest.warns(pk.PerfkitWarning, match="was lost"):
        run = pk.run_video(f"{server.url}/cam?token=hunter2", spotter, progress=watch)
    over.set()
    (gap,) = run.video.sources[0].gaps
    assert gap.end_s - gap.start_s > 0.5 and "did not answer" in gap.reason
    assert run.video.live and "no frames for" in repr(run) and "hunter2" not in repr(run)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:hunter2@cam:554/main", "rtsp://cam:554/main"),
        ("rtsp://admin:hun@te/r#2?@cam/main", "rtsp://cam/main"),
        ("http://cam/video?user=a&pwd=hunter2", "http://cam/video"),
        ("http://cam/video?pwd=hun@ter2", "http://…"),
        ("rtsp://cam/user=a&password=hun@ter2&channel=1", "rtsp://…"),
        ("rtsp://cam/user=a&password=hun'ter2&channel=1", "rtsp://cam/user=a&password=…&channel=1"),
        ("rtsp://cam/user=admin_password=hunter2_channel=1", "rtsp://cam/user=admin_password=…"),
    ],
)
def test_an_address_is_named_without_its_secrets(address, shown):
    assert name_of(address) == shown


@pytest.mark.parametrize(
    "typed",
    [
        *("rtsp:/admin:hunter2@cam/main", "rtsp//admin:hunter2@cam/main", "admin:hunter2@cam"),
        *(
            "cam/video.cgi?user=a&pwd=hunter2",
            " rtsp://:hunter2@cam/x",
            " srt://a?passphrase=hunter2",
        ),
    ],
)
def test_a_mistyped_address_keeps_its_password_too(typed, spotter):
    with pytest.raises(pk.PerfkitError) as caught:
        pk.run_video(typed, spotter)
    assert "hunter2" not in str(caught.value)


def test_a_password_in_the_wrong_place_is_not_echoed():
    for words in (["bench"], ["devices"]):
        done = makers.cli(*words, "rtsp://admin:hunter2@cam/main")
        assert done.returncode == 2 and "rtsp://cam/main" in done.stderr


@pytest.mark.parametrize(
    "text", ["hf:a/b/c.onnx@main/x", "http://host:80/@me/x", "a{color:red}@media (x)", "x[a:b]@w"]
)
def test_other_text_is_left_alone(text):
    assert without_passwords(text) == text


def test_a_batch_starts_unfilled_once_it_has_waited(spotter):
    got = threading.Event()

    def sparse():
        for frame in makers.moving(3):
            got.clear()
            yield frame
            assert got.wait(30)

    for options in ({"live": True}, {"batch_wait_ms": 5}):
        edges = []
        for result in pk.stream(sparse(), spotter, batch=4, **options):
            edges.append(np.round(result.value.xyxy[0, 0]))
            got.set()
        assert edges == [0, 4, 8]


def test_an_iterator_ends_by_the_clock(spotter):
    def slow():
        while True:
            yield makers.square()
            time.sleep(0.2)

    run = pk.run_video(slow(), spotter, live=True, seconds=0.5, model_only=False)
    assert run.frames + run.dropped < 10  # Counted at 25 a second, it would be 13.


def test_an_error_in_preparing_a_cameras_frame_is_never_lost(spotter, monkeypatch):
    class Failing(makers.Raw):
        def prepare(self, view):
            raise LookupError("mine")

    leave = Lane._leave
    monkeypatch.setattr(Lane, "_leave", lambda lane: (leave(lane), time.sleep(0.2)))
    with pytest.raises(LookupError, match="mine"):
        list(pk.stream(makers.moving(5), spotter, task=Failing(), live=True))


def test_skipped_frames_do_not_queue_for_a_slow_reader(spotter):
    made = [0]

    def camera():
        while True:
            made[0] += 1
            yield makers.square()
            time.sleep(0.005)

    marks, seen = [], []
    for result in pk.stream(camera(), spotter, live=True, stride=4, requests=8):
        seen.append(result.index)
        marks.append(made[0])
        if len(seen) == 24:
            break
        while made[0] < marks[-1] + 10:
            time.sleep(0.001)
    assert len([index for index in seen if index < 100]) < 20  # A queue would give all of them.
