"""Time a model or a function with nothing but its runtime and numpy, on Python 3.7 or later.

This file stands alone. Copy it into a container or onto a board, and bring back what it writes:

    python probe.py model.onnx --runtime onnxruntime --save there.json
    python probe.py my_script.py:my_function --save there.json
    perfkit compare here.json there.json

perfkit itself starts it with --serve, and then exchanges one JSON message for each round.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import json
import os
import platform
import re
import runpy
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")


class Subject:
    """`call` is one blocking inference. OpenVINO's `queue` serves several requests."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.obtained: dict[str, Any] = {}
        self.devices: dict[str, str] = {}
        self.queue: Any = None
        self.compile_s: float | None = None
        self.warm = False
        name = "function" if job.get("function") else job["runtime"]
        self.call: Callable[[], Any] = getattr(self, "open_" + name)()

    @contextlib.contextmanager
    def compiling(self) -> Any:
        start = time.perf_counter()
        yield
        self.compile_s = time.perf_counter() - start

    def open_function(self) -> Any:
        if self.job.get("source"):
            names: dict[str, Any] = {}
            exec(self.job["source"], names)
            return names[self.job["function"]]
        where, _, name = self.job["function"].rpartition(":")
        if not where.endswith(".py"):
            sys.path.append(os.getcwd())
            return getattr(importlib.import_module(where), name)
        sys.path.append(os.path.dirname(os.path.abspath(where)))
        return runpy.run_path(where)[name]

    def open_openvino(self) -> Any:
        import openvino as ov

        job, core = self.job, ov.Core()
        model = core.read_model(job["model"])
        wanted = dict(enumerate(map(ov.PartialShape, job.get("shapes") or ())))
        if any(model.input(index).partial_shape != shape for index, shape in wanted.items()):
            model.reshape(wanted)
        settings = {"PERFORMANCE_HINT": job["hint"].upper()}
        if job["device"].startswith("AUTO"):  # Or the CPU serves while the accelerator compiles.
            settings["ENABLE_STARTUP_FALLBACK"] = "NO"
        if job["device"] != "CPU":  # A batch that a round does not fill would wait for a second.
            settings["ALLOW_AUTO_BATCHING"] = "NO"
        settings.update(job.get("properties", {}))
        with self.compiling():
            compiled = core.compile_model(model, job["device"], settings)

        def read(name: str) -> Any:
            with contextlib.suppress(Exception):  # Which properties exist depends on the version.
                return compiled.get_property(name)
            return None

        requests = job.get("requests") or read("OPTIMAL_NUMBER_OF_INFER_REQUESTS") or 1
        queue = ov.AsyncInferQueue(compiled, requests)
        for index in range(requests):
            for tensor in queue[index].input_tensors:
                tensor.data[...] = noise(tensor.data.shape, tensor.data.dtype)
        used = read("EXECUTION_DEVICES") or [job["device"]]
        precision = read("INFERENCE_PRECISION_HINT")
        used = [name.strip("()") for name in ([used] if isinstance(used, str) else used)]
        self.devices = {name: core.get_property(name, "FULL_DEVICE_NAME").strip() for name in used}
        self.obtained = {
            "execution_devices": used,
            "hint": job["hint"],
            "precision": None if precision is None else precision.get_type_name(),
            "streams": int(str(read("NUM_STREAMS") or 0)) or None,
            "threads": read("INFERENCE_NUM_THREADS") or None,
            "requests": requests,
        }
        if requests > 1:
            self.queue = queue
        self.kept, request = queue, queue[0]
        return lambda: request.infer(share_outputs=True)

    def open_onnxruntime(self) -> Any:
        import onnxruntime as ort

        options, device = ort.SessionOptions(), self.job["device"]
        options.intra_op_num_threads = self.job.get("threads") or 0
        options.add_session_config_entry("session.force_spinning_stop", "1")
        available = ort.get_available_providers()
        providers = [name for name in available if name.upper().startswith(device + "EXE")]
        if not providers:
            raise RuntimeError(f"this onnxruntime has no {device}")
        with self.compiling():
            session = ort.InferenceSession(self.job["model"], options, providers)
        ports, kinds = session.get_inputs(), {"float": "float32", "double": "float64"}
        shapes = self.job.get("shapes") or [
            [n if isinstance(n, int) else 1 for n in p.shape] for p in ports
        ]
        feed = {
            port.name: noise(shapes[index], kinds.get(port.type[7:-1], port.type[7:-1]))
            for index, port in enumerate(ports)
        }
        used = session.get_providers()[0].replace("ExecutionProvider", "").upper()
        self.obtained = {"execution_devices": [used], "fell_back": used != device}
        return lambda: session.run(None, feed)

    def open_opencv(self) -> Any:
        import cv2

        if self.job["device"] != "CPU" or len(self.job.get("shapes") or ()) != 1:
            raise RuntimeError(
                "OpenCV is timed here on the CPU, for one input whose shape is given"
            )
        cv2.setNumThreads(self.job.get("threads") or -1)
        with self.compiling():
            net = cv2.dnn.readNet(self.job["model"])
        values, names = noise(self.job["shapes"][0], "float32"), net.getUnconnectedOutLayersNames()
        self.obtained = {"execution_devices": ["CPU"]}

        def call() -> object:
            net.setInput(values)
            return net.forward(names)

        return call

    def measure_round(self, seconds: float, warm_s: float) -> dict[str, Any]:
        """Samples as perfkit saves them. Those of the first `warm_s` are marked as warm-up."""
        origin, spans = time.perf_counter(), []
        if not self.warm:
            self.warm = True
            spans.append(self.timed_call())
        spans += self.spans(warm_s)
        warmup = len(spans)
        spans += self.spans(seconds)
        starts, ends, lanes = zip(*spans)
        return {
            "start_ns": [round((moment - origin) * 1e9) for moment in starts],
            "end_ns": [round((moment - origin) * 1e9) for moment in ends],
            "lane": lanes,
            "warmup": warmup,
        }

    def timed_call(self) -> tuple[float, float, int]:
        start = time.perf_counter()
        self.call()
        return start, time.perf_counter(), 0

    def spans(self, seconds: float) -> list[tuple[float, float, int]]:
        clock, queue = time.perf_counter, self.queue
        until = clock() + seconds
        spans: list[tuple[float, float, int]] = []
        if queue is None:
            while not spans or (clock() < until and len(spans) < 100_000):
                spans.append(self.timed_call())
            return spans
        queue.set_callback(lambda _, begun: spans.append((begun[0], clock(), begun[1])))
        while True:
            for _ in range(len(queue)):  # Whole groups, so that no stream ends the round alone.
                lane = queue.get_idle_request_id()
                queue.start_async(userdata=(clock(), lane))
            if clock() >= until:
                queue.wait_all()
                return sorted(spans)

    def output_rms(self) -> list[float]:
        """The inputs are the same in every environment, so these show that an answer changed."""
        if self.job.get("function"):
            return []
        import numpy as np

        results = self.call()
        arrays = results.values() if hasattr(results, "values") else results
        return [float(np.nan_to_num(np.sqrt(np.mean(np.square(a, dtype=float))))) for a in arrays]

    def describe(self) -> dict[str, Any]:
        """The fields of a saved run, but for its samples."""
        job = self.job
        shapes = job.get("shapes") or [[1]]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        placed = {
            "device": job["device"],
            "batch": job.get("batch") or (shapes[0][0] if len(shapes[0]) == 4 else 1),
        }
        config = {} if job.get("function") else {"runtime": job["runtime"], "hint": job["hint"]}
        return {
            "name": job.get("name") or os.path.basename(job.get("function") or job["model"]),
            "config": config,
            "obtained": {**placed, **self.obtained} if self.obtained else {},
            "compile_s": self.compile_s,
            "environment": {
                "system": f"{platform.system()} {platform.machine()}",
                "python": platform.python_version(),
                "versions": {name: found.version for name, found in packages().items()},
                "devices": self.devices,
                "cores": cores,
            },
        }


def noise(shape: Any, dtype: Any) -> Any:
    import numpy as np

    if np.dtype(dtype).kind == "f":
        return np.random.RandomState(0).random_sample(tuple(shape)).astype(dtype)
    return np.ones(tuple(shape), dtype)


def cpu_times() -> tuple[float, float, float]:
    """Seconds so far: of the clock, of this process, and of all on the mean core (Linux only)."""
    busy: list[float] = []
    if sys.platform == "linux":
        mine = {f"cpu{index}" for index in os.sched_getaffinity(0)}
        with contextlib.suppress(OSError), open("/proc/stat") as file:
            rows = [row for row in map(str.split, file) if row[0] in mine]
            busy = [sum(map(int, row[1:4] + row[8:9])) / os.sysconf("SC_CLK_TCK") for row in rows]
    cores = len(busy) or 1
    return time.perf_counter(), time.process_time() / cores, sum(busy) / cores


def contention_since(before: tuple[float, float, float]) -> dict[str, Any]:
    """The share of the cores that other programs took."""
    seconds, own, busy = (now - then for now, then in zip(cpu_times(), before))
    return {"seconds": seconds, "others": min(1, max(0, busy - own) / seconds) if busy else None}


def packages() -> dict[str, Any]:
    """Every installed distribution. Of two with one name, the one that would be imported."""
    try:
        from importlib.metadata import distributions
    except ImportError:  # Python 3.7.
        distributions = importlib.import_module("pkg_resources").working_set.__iter__
    found: dict[str, Any] = {}
    for each in distributions():
        name = getattr(each, "project_name", None) or each.metadata["Name"] or ""
        found.setdefault(re.sub(r"[-_.]+", "-", name).lower(), each)
    return dict(sorted(found.items()))


def imported() -> list[str]:
    """The distributions that have a module loaded now."""
    loaded = {name.partition(".")[0] for name in sys.modules}
    return [
        name
        for name, each in packages().items()
        if not getattr(each, "files", None)
        or any(file.parts[0].partition(".")[0] in loaded for file in each.files)
    ]


def serve(handle: int) -> None:
    """Answer perfkit's messages, on the pipe whose handle this process inherited."""
    from multiprocessing import connection

    if sys.platform == "win32":
        pipe = connection.PipeConnection(handle)
    else:
        pipe = connection.Connection(handle)
    subject = None
    for order in map(json.loads, iter(pipe.recv_bytes, None)):
        try:
            if subject is None:
                sys.path[:0] = order.get("overlay", [])
                subject = Subject(order)
                answer = subject.describe()
            elif order.get("imported"):
                answer = {"imported": imported(), "output_rms": subject.output_rms()}
            else:
                answer = subject.measure_round(order["seconds"], order["warm_s"])
        except Exception as error:
            traceback.print_exc()
            answer = {"error": f"{type(error).__name__}: {error}"}
        pipe.send_bytes(json.dumps(answer).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("subject", help="a model's file, or script.py:function")
    parser.add_argument("--save", required=True, help="the run to write; it must not exist")
    parser.add_argument(
        "--runtime", default="openvino", choices=["openvino", "onnxruntime", "opencv"]
    )
    parser.add_argument("--device", default="CPU", type=str.upper)
    parser.add_argument("--hint", default="latency", choices=["latency", "throughput"])
    parser.add_argument("--shape", action="append", default=[], help="1,3,224,224 for each input")
    parser.add_argument("--seconds", default=5.0, type=float)
    given = vars(parser.parse_args())
    if os.path.exists(given["save"]):
        parser.error(f"{given['save']} exists. Choose another name.")
    if given["hint"] != "latency" and given["runtime"] != "openvino":
        parser.error("Only openvino is timed here under the throughput hint.")
    given["model" if os.path.exists(given["subject"]) else "function"] = given["subject"]
    if "function" in given and ":" not in given["subject"]:
        parser.error(f"There is no file {given['subject']}.")
    given["shapes"] = [[int(size) for size in shape.split(",")] for shape in given["shape"]]
    subject = Subject(given)
    before = cpu_times()
    rounds = [subject.measure_round(given["seconds"], given["seconds"] / 5)]
    run = {"contention": contention_since(before), "rounds": rounds, **subject.describe()}
    run["output_rms"] = subject.output_rms()
    with open(given["save"], "x") as file:
        json.dump({"format": "perfkit-run", "version": 1, "run": run}, file)


if __name__ == "__main__":
    # Its neighbours in perfkit's folder must not stand in for the environment's own modules.
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(os.path.abspath(__file__))]
    if sys.argv[1:2] == ["--serve"]:
        serve(int(sys.argv[2]))
    else:
        main()
