"""Whose time it is: with threads, child processes and several models."""

import shutil
import sys

import pytest

import perfkit as pk


def test_each_model_has_its_share_and_no_gain_passes_its_ceiling(write, alone):
    for suffix in ("xml", "bin"):
        shutil.copy(f"spotter.{suffix}", f"second.{suffix}")
    script = write("""
        second = ov.Core().compile_model("second.xml", "CPU")
        for _ in range(12):
            infer(20)
            for _ in range(3): infer(20, second)
            time.sleep(0.02)
    """)
    found = pk.diagnose(script)
    first, second = found.models
    assert (first["name"], second["name"], found.frames) == ("spotter.xml", "second.xml", 12)
    assert (first["share"], second["share"]) == pytest.approx((0.2, 0.6), abs=0.08)
    assert first["ceiling"] == pytest.approx(1 / (1 - first["share"]))
    promised = float(found.summary()["headroom"].rpartition("up to ")[2].partition("×")[0])
    assert 1 < promised <= second["ceiling"] + 0.005


READER = """
    import queue, threading
    frames = queue.Queue(2)
    def read():
        for _ in range(25):
            time.sleep({})  # here
            frames.put(1)
        frames.put(None)
    threading.Thread(target=read).start()
    while frames.get():
        infer({})
"""


def test_a_thread_that_reads_ahead_is_no_fault_until_it_is_waited_for(write, marked):
    ahead = pk.diagnose(write(READER.format(0.015, 40)))
    assert not ahead.findings and ahead.model_is_the_limit
    (finding,) = pk.diagnose(write(READER.format(0.04, 2))).findings
    assert finding.line == marked() and finding.cost > 0.6


def test_a_model_is_not_the_limit_while_it_waits_for_a_thread_that_never_rests(write, marked):
    found = pk.diagnose(write(READER.format(0.08, 50)))
    (finding,) = found.findings
    assert finding.line == marked() and 1.2 < finding.gain < 2.2
    assert not found.model_is_the_limit and found.models[0]["ceiling"] < 1.1


def test_a_wait_for_a_lock_goes_to_the_thread_that_holds_it(write, marked):
    script = write("""
        import hashlib, threading
        lock, asked = threading.Lock(), threading.Semaphore(0)
        def hold():
            while asked.acquire():
                with lock:
                    time.sleep(0.06)  # here
        def work():
            while True: hashlib.sha256(bytes(2**22))
        for each in hold, work: threading.Thread(target=each, daemon=True).start()
        while True:
            asked.release()
            infer(10)
            with lock: pass
    """)
    assert [each.line for each in pk.diagnose(script, seconds=1.5)] == [marked()]


def test_a_coarse_cpu_clock_is_told_of_and_not_trusted(write, marked, tmp_path, monkeypatch):
    """As in some sandboxes. Python runs a sitecustomize before any script."""
    coarse = (
        "import time; fine = time.clock_gettime\ntime.clock_gettime = lambda c: fine(c) // 0.01"
    )
    write(coarse if sys.platform == "linux" else "", "", "site/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    found = pk.diagnose(write(READER.format(0.04, 2)))
    assert [each.line for each in found] == [marked()]
    assert sys.platform != "linux" or "CPU clock" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("kind", "wait", "guilty"),
    [
        ("threading.Thread", "blink(); blink()", "time.sleep(0.03)"),
        ("threading.Thread", "threading.Event().wait(0.06)", "wait(0.06)"),
        ("threading.Thread", "while made.empty(): time.sleep(0.005)", "zlib.compress"),
        ("mp.get_context('spawn').Process", "select.select([ours], [], [], 0.06)", "select"),
    ],
)
def test_other_work_is_blamed_only_if_it_is_waited_for(kind, wait, guilty, write):
    script = write(f"""
        import multiprocessing as mp, os, queue, select, socket, threading, zlib
        made, (ours, _) = queue.Queue(), socket.socketpair()
        def work(noise=os.urandom(3_000_000)):
            while True: made.put(len(zlib.compress(noise)))
        def blink():
            time.sleep(0.03)
        if __name__ == "__main__":
            {kind}(target=work, daemon=True).start()
            while True:
                infer()
                {wait}
                made.empty() or made.get()
    """)
    (finding,) = pk.diagnose(script, seconds=2).findings
    assert guilty in finding.evidence.partition("The line is")[2]


def test_inputs_are_not_called_frames_unless_as_many_were_read(write, clip):
    script = """
        import cv2, queue, threading
        video, frames = cv2.VideoCapture("clip.mp4"), queue.Queue(1)
        def read():
            while video.read()[0]: frames.put(1)
            frames.put(0)
        threading.Thread(target=read).start()
        while frames.get():
            for tile in range({}): infer(20)
    """
    whole, tiled = (pk.diagnose(write(script.format(tiles))) for tiles in (1, 3))
    assert "FPS" in whole.verdict and "each frame" in repr(whole)
    assert "inputs a second" in tiled.verdict and "each frame" not in repr(tiled)


@pytest.mark.parametrize(
    ("start", "hand_over", "work"),
    [
        (
            "pool = concurrent.futures.ThreadPoolExecutor(1)",
            "pool.submit(save)",
            "time.sleep(0.05)",
        ),
        (
            "todo = queue.Queue(); "
            "threading.Thread(target=lambda: [*map(save, iter(todo.get, 0))], daemon=True).start()",
            "todo.put(1)",
            "hashlib.sha256(bytes(2**22))",
        ),
    ],
)
def test_work_that_piles_up_in_a_queue_is_not_done(start, hand_over, work, write, marked):
    script = write(f"""
        import concurrent.futures, hashlib, os, queue, threading
        def save(_=None):
            until = time.time() + 0.05
            while time.time() < until: {work}  # here
        {start}
        try:
            while True: infer(5); {hand_over}
        finally: os._exit(0)
    """)
    found = pk.diagnose(script, seconds=1.5)
    assert found.fps < 25 and [each.line for each in found] == [marked()]
    assert "piles up" in " ".join(found.notes)


@pytest.mark.parametrize(("work", "keeps"), [("n += 1", True), ("big[:].astype('f8')", False)])
def test_a_thread_that_keeps_the_gil_is_in_the_verdict(work, keeps, write, marked):
    script = write(f"""
        import threading
        def spin(n=0, big=np.zeros(2**23, np.uint8)):
            while True: {work}  # here
        threading.Thread(target=spin, daemon=True).start()
        while True: infer(10)
    """)
    verdict = pk.diagnose(script, seconds=1).verdict
    assert ("GIL" in verdict, f"app.py:{marked()}" in verdict) == (keeps, keeps)


def test_the_loop_is_neither_the_warm_up_nor_a_closing_benchmark(write, marked):
    script = write("""
        for _ in range(30): infer(1)
        for _ in range(20):
            infer(1)
            time.sleep(0.04)  # here
        for _ in range(30): infer(1)
    """)
    found = pk.diagnose(script)
    assert found.fps < 25 and [each.line for each in found] == [marked()]


def test_two_videos_side_by_side_and_a_thread_that_fails_are_told_of(write, clip):
    script = write("""
        import cv2, threading
        def work():
            left, right = cv2.VideoCapture("clip.mp4"), cv2.VideoCapture("clip.mp4")
            while left.read()[0] and right.read()[0]: infer(20)
            raise KeyError("lost")
        threading.Thread(target=work).start()
    """)
    found = pk.diagnose(script)
    notes = " ".join(found.notes)
    assert found.fps < 50 and "2 videos side by side" in notes and "KeyError" in notes


def test_work_beside_a_request_limits_what_a_faster_model_gains(write):
    script = write("""
        import openvino.opset13 as ops
        port = node = ops.parameter([1, 900, 900], np.float32)
        for _ in range(12): node = ops.matmul(node, port, False, False)
        settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
        slow = ov.Core().compile_model(ov.Model([node], [port]), "CPU", settings)
        request = slow.create_infer_request()
        request.infer([np.zeros((1, 900, 900), np.float32)])
        for _ in range(8):
            request.start_async()
            time.sleep(0.6 * last if _ else 0)
            request.wait()
            last = request.latency / 1e3
    """)
    (model,) = pk.diagnose(script).models
    assert model["share"] > 0.8 and 1.2 < model["ceiling"] < 2.5


def test_a_writer_that_holds_up_the_model_is_blamed(write, marked):
    script = write("""
        import queue, threading
        results = queue.Queue(1)
        def save():
            while results.get():
                time.sleep(0.04)  # here
        threading.Thread(target=save).start()
        for _ in range(25):
            infer()
            results.put(1)
        results.put(None)
    """)
    assert [each.line for each in pk.diagnose(script)] == [marked()]


@pytest.mark.parametrize(
    "start",
    [
        "child = mp.get_context('spawn').Process(target=work); child.start(); child.join()",
        "with mp.Pool(1) as pool: pool.map(work, [1])",
        "with ProcessPoolExecutor(1, mp.get_context('spawn')) as pool: pool.submit(work).result()",
        "subprocess.run([sys.executable, '-c', 'import app; app.work()'])",
    ],
)
def test_a_child_is_followed(start, write, marked):
    script = write(
        f"""
        import multiprocessing as mp, subprocess, sys, time
        from concurrent.futures import ProcessPoolExecutor
        def work(_=None):
            import numpy as np, openvino as ov
            compiled = ov.Core().compile_model("spotter.xml", "CPU")
            for _ in range(25):
                compiled(np.zeros((1, 3, 64, 64), np.float32))
                time.sleep(0.03)  # here
        if __name__ == "__main__":
            {start}
        """,
        "",
    )
    found = pk.diagnose(script)
    assert found.frames == 25 and [each.line for each in found] == [marked()]


def test_time_that_belongs_to_nobody_is_the_verdict(write):
    script = write("""
        import threading
        lock = threading.Lock()
        for _ in range(20):
            infer()
            lock.acquire(timeout=0.04)
    """)
    found = pk.diagnose(script)
    assert "belongs to no line or model" in found.verdict and not found.findings


def test_an_unknown_library_that_waits_gets_no_remedy(write):
    script = write("""
        import select, socket
        ours, _ = socket.socketpair()
        for _i in range(20):
            infer()
            select.select([ours], [], [], 0.04)
    """)
    (finding,) = pk.diagnose(script).findings
    assert (finding.stage, finding.advice) == ("a call into select", "")
    assert "waits in select.select" in finding.evidence


def test_a_native_call_is_named_and_not_the_python_that_it_calls_back(write):
    script = write("""
        import fractions, pickle
        parts = [fractions.Fraction(n, 7) for n in range(30_000)]
        while True:
            infer()
            pickle.dumps(parts)
    """)
    found = pk.diagnose(script, seconds=1.5)
    assert [finding.stage for finding in found.findings] == ["a call into pickle"]
    assert "fractions" not in repr(found.shares) + found.findings[0].evidence


def test_frames_are_those_read_when_some_are_skipped(write, clip):
    script = write("""
        import cv2
        video, count = cv2.VideoCapture("clip.mp4"), 0
        while video.read()[0]:
            if (count := count + 1) % 2: infer(100)
    """)
    found = pk.diagnose(script)
    assert found.frames == 10 and found.fps > 1.5 * 10 * found.models[0]["share"] / 1.3
