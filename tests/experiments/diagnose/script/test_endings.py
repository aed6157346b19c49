"""However a script ends, what was seen is kept, and nothing that it started lives on."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import perfkit as pk
from perfkit.experiments.diagnose.script import launch
from perfkit.experiments.diagnose.script.recording import Recording
from tests.makers import cli

PARENT = """
    import subprocess, sys, time
    child = subprocess.Popen([sys.executable, "-c", {!r}])
    open("ids.new", "w").write(f"{{child.pid}} {{__import__('os').getpid()}}")
    __import__("os").rename("ids.new", "ids")
    {}
"""
SLEEPS = "import time; time.sleep(60)"
IGNORES = (
    f"import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); open('deaf', 'w'); {SLEEPS}"
)


def survivors(patience_s=0):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    ids, deadline = [*map(int, Path("ids").read_text().split())], time.time() + patience_s
    while any(map(alive, ids)) and time.time() < deadline:
        time.sleep(0.1)
    return [*filter(alive, ids)]


@pytest.mark.parametrize(
    ("ending", "status", "code"),
    [
        ("1 / 0", "error", 2),
        ("import os; os._exit(9)", "crashed", 2),
        ("raise KeyboardInterrupt", "interrupted", 130),
    ],
)
def test_a_bad_end_keeps_what_was_seen(ending, status, code, write):
    script = write(f"import time\ntime.sleep(1)\n{ending}", "")
    done = cli("diagnose", script, "--json", "--", "--flag", "value")
    facts = json.loads(done.stdout)
    assert (done.returncode, facts["status"], facts["shares"][0]["line"]) == (code, status, 2)
    assert "recorder" not in done.stderr


def test_the_time_limit_ends_the_children(write):
    found = pk.diagnose(write(PARENT.format(SLEEPS, "time.sleep(60)"), ""), seconds=1)
    assert not survivors() and not any("cut short" in note for note in found.notes)


def test_a_clean_up_that_is_cut_short_is_reported(write, monkeypatch):
    monkeypatch.setattr(launch, "GRACE_S", 0.5)
    wait = "while not __import__('os').path.exists('deaf'): time.sleep(0.01)"
    found = pk.diagnose(write(PARENT.format(IGNORES, wait), ""))
    assert not survivors() and "left" in found.notes[0] and "cut short" in found.notes[1]


def test_a_notebook_does_not_wait_for_a_child_that_holds_its_output(write, monkeypatch, capsys):
    monkeypatch.setattr(launch, "GRACE_S", 0.5)
    monkeypatch.setattr("perfkit.experiments.diagnose.script.launch.in_notebook", lambda: True)
    assert pk.diagnose(write(PARENT.format(SLEEPS, "print('said')"), "")).status == "ok"
    assert not survivors() and "said" in capsys.readouterr().out


@pytest.mark.skipif(os.name == "nt", reason="It sends signals.")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_the_end_of_perfkit_ends_the_script_and_its_children(name, write):
    script = write(PARENT.format(SLEEPS, "time.sleep(60)"), "")
    command = [sys.executable, "-m", "perfkit", "diagnose", script]

    def obey_ctrl_c():  # A background job hands down that it is ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, preexec_fn=obey_ctrl_c) as perfkit:
        while not os.path.exists("ids") and perfkit.poll() is None:
            time.sleep(0.05)
        perfkit.send_signal(getattr(signal, name))
    assert not survivors(patience_s=20)


def test_a_slow_first_call_does_not_use_up_the_time_limit(write):
    assert pk.diagnose(write("infer(1500)\nwhile True: infer(10)"), seconds=0.5).frames > 1


def test_a_recording_can_be_read_while_a_line_is_being_written(tmp_path):
    writes = """import sys
with open(sys.argv[1], "wb", buffering=0) as file:
    for byte in b'[["round", 1]]\\n' * 5000: file.write(bytes([byte]))"""
    recording = Recording()
    with subprocess.Popen([sys.executable, "-c", writes, tmp_path / "a.jsonl"]) as writer:
        while writer.poll() is None:
            recording.read(tmp_path)
    recording.read(tmp_path)
    assert len(recording.rounds) == 5000
