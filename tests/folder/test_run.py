"""A folder of videos: each is done once, and an output is whole or absent."""

import json
import os
import subprocess
import sys
import time

import psutil
import pytest

import perfkit as pk
from perfkit.cluster import agent
from perfkit.cluster import client as clusters
from perfkit.engine.detectors import SSD
from perfkit.folder import checkpoint
from tests import makers

LENGTHS = {"1.mp4": 11, "2.MP4": 12, "2.mkv": 13, "10 é.mp4": 14}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/notes.txt").touch()
    for name, count in LENGTHS.items():
        makers.write_video(tmp_path / "in" / name, makers.moving(count))
    return tmp_path / "in"


def check_whole(out):
    stems = {"1": 11, "2": 12, "2.mkv": 13, "10 é": 14}
    files = [stem + suffix for stem in stems for suffix in (".mp4", ".jsonl")]
    assert sorted(path.name for path in out.iterdir()) == sorted([*files, ".perfkit"])
    assert not list(out.glob(".perfkit/drafts*"))
    for stem, count in stems.items():
        lines = (out / f"{stem}.jsonl").read_text().splitlines()
        assert [json.loads(line)["frame"] for line in lines] == list(range(count))
        assert len(makers.read_video(out / f"{stem}.mp4")[0]) == count


def statuses(result):
    return [file.status + " before" * file.earlier for file in result.files]


def test_only_what_is_missing_or_changed_is_done_again(folder, spotter, tmp_path):
    out = tmp_path / "out"

    def interrupt(update):
        if update.done == 2:
            raise KeyboardInterrupt

    def run(**more):
        return pk.run_folder(folder, spotter, out=out, detections=out, **more)

    assert statuses(run(progress=interrupt)) == ["done", "done", "waiting", "waiting"]
    stamp = (out / "1.mp4").stat().st_mtime_ns
    resumed = run(hint="latency")
    assert statuses(resumed) == ["done before"] * 2 + ["done"] * 2 and resumed.frames == 27
    assert (out / "1.mp4").stat().st_mtime_ns == stamp
    (out / "2.jsonl").unlink()
    assert statuses(run()) == ["done before", "done", "done before", "done before"]
    with pytest.raises(pk.PerfkitError, match="exists"):
        run(threshold=0.9)
    makers.write_video(folder / "1.mp4", makers.moving(11)[::-1])
    assert statuses(run(overwrite=True)) == ["done", *["done before"] * 3]
    check_whole(out)


def test_a_kill_between_two_outputs_is_mended_by_the_next_run(folder, spotter, tmp_path):
    out = tmp_path / "out"
    code = f"""
import os, shutil, perfkit as pk
move, moved = shutil.move, []
shutil.move = lambda *a: os._exit(9) if moved.append(a) or len(moved) == 4 else move(*a)
pk.run_folder({str(folder)!r}, {str(spotter)!r}, out={str(out)!r}, detections={str(out)!r})
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 9
    done = makers.cli(
        "video", folder, "--model", spotter, "--out", out, "--detections", out, "--json"
    )
    files = json.loads(done.stdout)["files"]
    assert [file["earlier"] for file in files] == [True, False, False, False]
    check_whole(out)


def test_a_bad_video_is_named_and_the_rest_are_done(folder, spotter, tmp_path):
    (folder / "0.mp4").write_text("not a video")
    done = makers.cli("video", folder, "--model", spotter, "--detections", tmp_path / "d", "--json")
    figures = json.loads(done.stdout)
    assert (done.returncode, figures["failed"], figures["frames"]) == (2, ["0.mp4"], 50)
    assert len(list(tmp_path.glob("d/*.jsonl"))) == 4


def test_mistakes_are_refused_before_any_work(folder, spotter, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/1.mp4").write_text("keep")
    cases = [
        ({}, "Nothing would be kept"),
        ({"out": folder}, "itself"),
        ({"out": tmp_path / "a.mp4"}, "a folder too"),
        ({"out": tmp_path / "mine"}, "exists"),
        ({"out": tmp_path / "busy"}, "Another run"),
    ]
    with checkpoint.holding([tmp_path / "busy"]):
        for given, message in cases:
            with pytest.raises(pk.PerfkitError, match=message):
                pk.run_folder(folder, spotter, **given)
    assert [path.read_text() for path in tmp_path.glob("mine/*.mp4")] == ["keep"]


@pytest.mark.parametrize("shared_disk", [True, False])
def test_a_killed_workers_video_is_done_again_once(
    cluster_of, folder, spotter, tmp_path, monkeypatch, shared_disk
):
    cluster, client = cluster_of("127.0.0.1", "127.0.0.2")
    marks, out = tmp_path / "marks", tmp_path / "out"
    marks.mkdir()
    if not shared_disk:
        on_each = clusters.Cluster.on_each

        def blind(self, function, *args, workers):
            sees = function is agent.sees
            return (
                dict.fromkeys(workers) if sees else on_each(self, function, *args, workers=workers)
            )

        monkeypatch.setattr(clusters.Cluster, "on_each", blind)

    class Deadly(SSD):
        """Kills its Dask worker half-way through the longest video, once."""

        def decode(self, outputs, view):
            if view.frame.index == 0:
                (marks / f"start {time.time()} {os.getppid()}").touch()
            if view.frame.index == 13 and not (marks / "killed").exists():
                while len(list(out.glob("[12]*.jsonl"))) < 3:  # It holds no other result.
                    time.sleep(0.05)
                (marks / "killed").touch()
                psutil.Process().parent().kill()
                time.sleep(60)
            return super().decode(outputs, view)

    def run():
        return pk.run_folder(folder, spotter, task=Deadly(), out=out, detections=out, client=client)

    result = run()
    assert statuses(result) == ["done"] * 4 and result.frames == 50
    assert {file.machine for file in result.files} <= {"127.0.0.1", "127.0.0.2"}
    starts = [path.name.split()[-1] for path in marks.glob("start*")]
    assert len(starts) == 5 and set(starts) == {str(worker.pid) for worker in cluster.workers}
    check_whole(out)
    assert statuses(run()) == ["done before"] * 4 and len(list(marks.glob("start*"))) == 5


def test_a_lost_scheduler_is_said_and_finished_videos_stay(cluster_of, folder, spotter, tmp_path):
    cluster, _ = cluster_of("127.0.0.1")

    def meddle(update):
        if update.done:
            cluster.scheduler.kill()

    with pytest.raises(pk.PerfkitError, match="scheduler"):
        pk.run_folder(
            folder, spotter, out=tmp_path / "out", client=cluster.address, progress=meddle
        )
    assert statuses(pk.run_folder(folder, spotter, out=tmp_path / "out"))[0] == "done before"


def test_each_output_answers_for_itself(folder, spotter, tmp_path):
    out, labels = tmp_path / "out", tmp_path / "labels"
    pk.run_folder(folder, spotter, out=out, detections=labels, max_frames=3)
    pk.run_folder(folder, spotter, out=out, overwrite=True)
    with pytest.raises(pk.PerfkitError, match=r"1\.jsonl exists, and was not made"):
        pk.run_folder(folder, spotter, out=out, detections=labels)
    assert pk.run_folder(folder, spotter, out=out, detections=labels, overwrite=True).frames == 50
    (labels / "1.jsonl").write_text("corrected by me")
    (out / "1.mp4").unlink()
    with pytest.raises(pk.PerfkitError, match="exists"):
        pk.run_folder(folder, spotter, out=out, detections=labels)
    assert (labels / "1.jsonl").read_text() == "corrected by me"


def test_a_video_that_grows_or_goes_meanwhile_and_a_changed_task(folder, spotter, tmp_path):
    class Recording(SSD):
        nms_iou = 0.5

        def decode(self, outputs, view):
            if (folder / "2.mkv").exists():
                (folder / "2.mkv").unlink()
                makers.write_video(tmp_path / "longer.mp4", makers.moving(30)).replace(
                    folder / "1.mp4"
                )

    def run():
        return pk.run_folder(folder, spotter, task=Recording, out=tmp_path / "o", overwrite=True)

    with pytest.warns(pk.PerfkitWarning, match=r"2\.mkv failed"):
        assert run().files[0].frames == 11
    assert [(file.earlier, file.frames) for file in run().files[:2]] == [(False, 30), (True, 12)]
    Recording.nms_iou = 0.6
    assert statuses(run()) == ["done"] * 3


def test_workers_that_are_at_fault_cost_no_video(cluster_of, folder, spotter, tmp_path):
    cluster, client = cluster_of("127.0.0.1", "127.0.0.2")
    cluster.add_worker("127.0.0.3", env={"PERFKIT_HOME": str(folder / "notes.txt")})
    client.wait_for_workers(3, timeout=120)

    class Picky(SSD):
        def decode(self, outputs, view):
            assert not os.environ["PERFKIT_HOME"].endswith("127.0.0.2"), "no such device"
            return super().decode(outputs, view)

    out = tmp_path / "out"
    with pytest.warns(pk.PerfkitWarning, match="gets no more videos") as warned:
        result = pk.run_folder(
            folder, spotter, task=Picky(), out=out, detections=out, client=client
        )
    assert {file.machine for file in result.files} == {"127.0.0.1"}
    said = "".join(str(warning.message) for warning in warned)
    assert all(part in said for part in ("127.0.0.2", "no such device", "127.0.0.3"))
    check_whole(out)


@pytest.mark.filterwarnings("ignore::perfkit.engine.errors.PerfkitWarning")
def test_damage_is_still_said_on_the_next_run(spotter, tmp_path):
    (tmp_path / "a.mp4").write_bytes(pk.SAMPLE_VIDEO.read_bytes()[:200_000])
    for _ in range(2):
        assert "cut off" in repr(pk.run_folder(tmp_path, spotter, detections=tmp_path / "out"))


def test_int8_is_made_once_for_the_whole_folder_and_for_videos_that_come_later(
    folder, tmp_path, home
):
    model = pk.load_model(makers.convolving())

    def notes():
        files = pk.run_folder(folder, model, precision="int8", detections=tmp_path / "out").files
        return {note for file in files for note in file.notes if "INT8" in note}

    first = notes()
    makers.write_video(folder / "later.mp4", makers.moving(5))
    assert notes() == first and len(first) == 1 and "of 4 videos" in first.pop()
    assert len(list(home.glob("models/int8/*/*.xml"))) == 1


def test_a_name_that_is_taken_meanwhile_is_not_replaced(folder, spotter, tmp_path):
    taken = tmp_path / "out/1.jsonl"
    with pytest.warns(pk.PerfkitWarning, match="1-2.jsonl"):
        result = pk.run_folder(
            folder, spotter, detections=taken.parent,
            progress=lambda update: update.done or taken.write_text("someone else's"),
        )  # fmt: skip
    assert taken.read_text() == "someone else's" and result.files[0].detections.endswith(
        "1-2.jsonl"
    )


def test_one_compile_serves_videos_that_run_side_by_side_while_the_device_has_room(
    folder, spotter, tmp_path
):
    class Slow(SSD):
        """It sleeps until it sees another video at work, and says what it ran on."""

        def decode(self, outputs, view):
            from perfkit.folder import process_video

            ((launched, _),) = process_video._launches.values()
            at_once = sum(process_video._users.values())
            time.sleep(0.3 if at_once == 1 and not hasattr(process_video, "met") else 0)
            if at_once > 1:
                process_video.met = True
            return {"at_once": at_once, "compile_s": launched.compiled.compile_s}

    assert pk.run_folder(folder, spotter, task=Slow(), detections=tmp_path / "d").frames == 50
    lines = [
        json.loads(line) for f in tmp_path.glob("d/*.jsonl") for line in f.read_text().splitlines()
    ]
    assert max(line["at_once"] for line in lines) > 1
    assert len({line["compile_s"] for line in lines}) == 1


def test_a_video_that_crashes_the_worker_takes_no_other_with_it(folder, spotter, tmp_path):
    class Crashing(SSD):
        def decode(self, outputs, view):
            time.sleep(0.05)
            if view.frame.index == 13:
                os._exit(3)
            return super().decode(outputs, view)

    (folder / "10 é.mp4").rename(folder / "0.mp4")
    with pytest.warns(pk.PerfkitWarning, match="0.mp4 failed"):
        done = pk.run_folder(folder, spotter, task=Crashing(), detections=tmp_path / "d")
    assert statuses(done) == ["failed", "done", "done", "done"]


def test_files_that_are_passed_over_are_named(folder, spotter, tmp_path):
    (folder / "clip.gif").write_bytes(b"GIF89a")
    with pytest.warns(pk.PerfkitWarning, match=r"Passed over.*: clip\.gif\."):
        done = pk.run_folder(folder, spotter, detections=tmp_path / "d", max_frames=1)
    assert done.summary()["passed_over"] == ("clip.gif",) and "clip.gif" in repr(done)


def test_each_video_gets_a_task_of_its_own(folder, spotter, tmp_path):
    class Counting(pk.Task):
        seen = 0

        def decode(self, outputs, view):
            self.seen += 1
            return self.seen

    pk.run_folder(folder, spotter, task=Counting(), detections=tmp_path / "d", max_frames=2)
    lasts = [file.read_text().splitlines()[-1] for file in tmp_path.glob("d/*.jsonl")]
    assert [json.loads(line)["result"] for line in lasts] == [2] * 4
