"""A video as an RTSP camera on loopback, with a password, served by mediamtx."""

import contextlib
import itertools
import json
import socket
import subprocess
import threading
import time
from fractions import Fraction
from pathlib import Path

import av

PASSWORD = "s3cret-w0rd"


class Camera:
    def __init__(self, video, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.address = f"rtsp://viewer:{PASSWORD}@127.0.0.1:{port}/cam"
        rights = [{"action": "publish"}, {"action": "read"}]
        settings = {
            **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
            "rtspAddress": f"127.0.0.1:{port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [{"user": "viewer", "pass": PASSWORD, "permissions": rights}],
            "paths": {"cam": {}},
        }
        self._settings = Path(folder, "mediamtx.yml")
        self._settings.write_text(json.dumps(settings))
        # Encoded beforehand, as a camera would, so that showing it costs next to nothing.
        self._video = Path(folder, "camera.mp4")
        with av.open(str(video)) as source, av.open(str(self._video), "w") as out:
            shown = source.streams.video[0]
            self._rate = shown.average_rate
            options = {"preset": "veryfast", "tune": "zerolatency", "g": "10"}
            stream = out.add_stream("libx264", self._rate, options)
            stream.codec_context.width, stream.codec_context.height = (
                shown.codec_context.width,
                shown.codec_context.height,
            )
            for frame in source.decode(shown):
                frame.pict_type = 0
                out.mux(stream.encode(frame))
            out.mux(stream.encode(None))

    def start(self):
        self.server = subprocess.Popen(["mediamtx", self._settings], stdout=subprocess.DEVNULL)
        self._stopping, on_air = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._publish, args=(on_air,), daemon=True)
        self._thread.start()
        assert on_air.wait(30), "mediamtx did not take the stream"

    def _publish(self, on_air):
        while not self._stopping.wait(0.05):
            with (
                contextlib.suppress(av.FFmpegError, OSError),
                av.open(self.address, "w", "rtsp", {"rtsp_transport": "tcp"}) as out,
            ):
                with av.open(str(self._video)) as source:
                    stream = out.add_stream_from_template(source.streams.video[0])
                    frames = [(bytes(p), p.is_keyframe) for p in source.demux() if p.size]
                out.start_encoding()
                began = time.monotonic()
                for index, (data, key) in enumerate(itertools.cycle(frames)):
                    if self._stopping.wait(max(0, began + index / self._rate - time.monotonic())):
                        return
                    packet = av.Packet(data)
                    packet.stream, packet.is_keyframe = stream, key
                    packet.time_base, packet.pts, packet.dts = (
                        1 / Fraction(self._rate),
                        index,
                        index,
                    )
                    out.mux(packet)
                    on_air.set()

    def stop(self):
        self._stopping.set()
        self.server.kill()
        self.server.wait()
        self._thread.join()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
