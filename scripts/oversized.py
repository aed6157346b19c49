"""Commands whose input is past one of perfkit's limits, and a way to run them in 2 GiB."""

import os
import struct
import subprocess
import sys
import zlib

import av
import numpy as np
import openvino as ov
import openvino.opset13 as ops

CAP_BYTES = 2 * 2**30


def png(width, height):
    """A black picture of one bit a pixel: small on disk, and gigabytes once decoded."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    pixels = zlib.compress(bytes(height * (1 + (width + 7) // 8)), 1)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )


def cases(folder):
    """For each limit, the command's words and a part of the message that it should give."""
    image = ops.parameter([1, 3, 224, 224], np.float32)
    ov.save_model(ov.Model([ops.reduce_mean(image, [2, 3])], [image]), folder / "m.xml")
    (folder / "huge.png").write_bytes(png(30_000, 30_000))
    with av.open(str(folder / "huge.mov"), "w") as out:
        stream = out.add_stream("png", 1)
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = (
            17_000,
            15_000,
            "monob",
        )
        packet = av.Packet(png(17_000, 15_000))
        packet.stream, packet.pts, packet.dts = stream, 0, 0
        out.mux(packet)
    for name in ("huge.log", "huge.json"):
        with (folder / name).open("wb") as file:
            file.truncate(3 * 2**30)
    grid = [f"--{name}={n}" for name in ("batch", "streams", "requests") for n in range(1, 23)]
    return {
        "an image": ("video huge.png --model m.xml", "16,384"),
        "a video": ("video huge.mov --model m.xml", "16,384"),
        "a shape": ("bench m.xml --shape 1,3,20000,20000", "16,384"),
        "a batch": ("bench m.xml --batch 100000", "limit is 4"),
        "requests": ("bench m.xml --batch 2000 --requests 64", "limit is 4"),
        "a log": ("import huge.log", "limit is 256"),
        "a device as a log": ("import /dev/zero", "limit is 256"),
        "a saved run": ("compare huge.json huge.json", "limit is 256"),
        "a sweep": (f"sweep m.xml {' '.join(grid)}", "limit is 10,000"),
    }


def capped(words, folder):
    start = (
        f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({CAP_BYTES}, {CAP_BYTES})); "
        "from perfkit.cli import main; main()"
    )
    # On a large machine, the stacks of these libraries' idle threads would fill the cap.
    env = os.environ | {"OPENBLAS_NUM_THREADS": "2", "MALLOC_ARENA_MAX": "4"}
    command = [sys.executable, "-c", start, *words.split()]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=120)
