import contextlib
import json
import shutil
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import perfkit as pk
from perfkit.engine.sources import Source
from tests import makers
from tests.makers import moving, read_video, square, write_video

COLOR = (40, 180, 220)
FLAT = [np.full((48, 64, 3), COLOR, np.uint8)] * 2

pytestmark = pytest.mark.filterwarnings("error::perfkit.engine.errors.PerfkitWarning")


def read(source):
    with Source(source, threads=2) as opened:
        return list(opened.frames())


def bright_box(frame):
    x, y, w, h = cv2.boundingRect(np.uint8(frame.to_bgr().mean(axis=2) > 128))
    return [x, y, x + w, y + h]


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("a.MP4", "libx264", "yuv420p"),
        ("a b é 人 12:30 %d.mkv", "libx264", "yuv420p"),
        ("a.mov", "libx265", "yuv420p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.mkv", "libsvtav1", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.avi", "libx264", "yuv420p"),
        ("a.ts", "libx264", "yuv420p"),
        ("a.h264", "libx264", "yuv420p"),
        ("a.gif", "gif", "rgb8"),
    ],
)
def test_containers_and_codecs_give_the_same_frames_and_times(tmp_path, name, codec, pix_fmt):
    convert = {"dst_color_range": 2} if pix_fmt in ("yuvj420p", "rgb8") else {}
    # As root, SVT-AV1 gives its caller's thread real-time priority, which would starve later tests.
    with ThreadPoolExecutor() as pool:
        made = pool.submit(write_video, tmp_path / name, moving(8), codec, pix_fmt, convert=convert)
    frames = read(made.result())
    assert [bright_box(frame) for frame in frames] == [
        [4 * i, 16, 4 * i + 32, 48] for i in range(8)
    ]
    assert [frame.time for frame in frames] == pytest.approx(np.arange(8) / 10)


def tagged(space, full, **more):
    def setup(stream):
        for name, value in {"colorspace": space, "color_range": 1 + full, **more}.items():
            setattr(stream.codec_context, name, value)

    matrix = {1: "ITU709", 6: "ITU601", 9: "BT2020"}[space]
    return {"setup": setup, "convert": {"dst_colorspace": matrix, "dst_color_range": 1 + full}}


@pytest.mark.parametrize("space", [1, 6, 9])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv422p", "yuv444p", "yuv420p10le", "yuva420p"])
def test_the_model_and_the_output_get_true_colours(tmp_path, spotter, space, full, pix_fmt):
    path = write_video(tmp_path / "in.mkv", FLAT, "ffv1", pix_fmt, **tagged(space, full))
    assert read(path)[0].resized(8, 8, "bgr")[4, 4].tolist() == pytest.approx(COLOR, abs=3)
    pk.run_video(path, spotter, out=tmp_path / "out.mp4", threshold=1, task=Nothing())
    assert read_video(tmp_path / "out.mp4")[0][0][8, 32].astype(int) == pytest.approx(COLOR, abs=6)


class Nothing(pk.Task):
    def decode(self, outputs, view):
        return None


def test_grey_video(tmp_path):
    grey = [np.full((48, 64, 3), 200, np.uint8)]
    path = write_video(tmp_path / "a.mkv", grey, "ffv1", "gray", convert={"dst_color_range": 2})
    assert read(path)[0].to_rgb()[0, 0].tolist() == [200] * 3


def test_hdr_is_tone_mapped_with_a_note(tmp_path):
    # Read as SDR, PQ looks washed out: these 4 and 650 nits would stay at 60 and 180.
    frames = [np.full((64, 64, 3), level, np.uint8) for level in (60, 180)]
    hdr = tagged(9, False, color_trc=16, color_primaries=9)
    path = write_video(tmp_path / "a.mp4", frames, "libx264", "yuv420p10le", **hdr)
    with pytest.warns(pk.PerfkitWarning, match="tone-mapped"):
        shadow, highlight = (frame.to_rgb().mean() for frame in read(path))
    assert shadow < 50 and highlight > 188


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_phone_clips_come_out_upright(tmp_path, spotter, degrees):
    stored = np.ascontiguousarray(np.rot90(square(), -degrees // 90))
    path = write_video(
        tmp_path / "a.mp4", [stored] * 2, setup=lambda s: s.set_display_rotation(degrees)
    )
    frame = read(path)[1]
    assert (frame.width, frame.height, bright_box(frame)) == (128, 96, [32, 16, 64, 48])
    assert next(pk.stream(path, spotter)).value.xyxy[0] == pytest.approx([32, 16, 64, 48], abs=2)
    pk.run_video(path, spotter, out=tmp_path / "out.mp4", task=Nothing())
    assert read(tmp_path / "out.mp4")[0].to_bgr()[18:46, 34:62].min() > 200


def test_photos_follow_exif(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(square())).save(tmp_path / "é.JPG", exif=exif)
    assert bright_box(read(tmp_path / "é.JPG")[0]) == [32, 16, 64, 48]


def test_a_folder_is_read_in_natural_order(tmp_path):
    for number in (10, 2, 1):
        cv2.imwrite(str(tmp_path / f"{number}.png"), np.zeros((8, number, 3), np.uint8))
    (tmp_path / "notes.txt").write_text("not an image")
    assert [frame.width for frame in read(tmp_path)] == [1, 2, 10]
    (tmp_path / "5.png").write_text("damaged")
    with pytest.warns(pk.PerfkitWarning, match=r"5\.png"):
        assert len(read(tmp_path)) == 3


def test_arrays_that_the_caller_reuses_are_copied():
    def frames(buffer=np.zeros((4, 4), np.uint8)):  # noqa: B008
        for value in range(3):
            buffer[:] = value
            yield buffer

    assert [frame.to_bgr()[0, 0, 0] for frame in read(frames())] == [0, 1, 2]


def test_a_url_is_read_whole_and_its_secrets_are_not_kept(server, spotter, tmp_path):
    server.pages["/a.ts"] = write_video(tmp_path / "a.ts", moving(12)).read_bytes()
    address = server.url.replace("//", "//me:secret@")
    run = pk.run_video(f"{address}/a.ts?token=secret", spotter)
    assert run.frames == 12 and "secret" not in run.save(tmp_path / "run.json").read_text()
    with pytest.raises(pk.PerfkitError, match="404") as caught:
        read(f"{address}/missing.mp4")
    assert "secret" not in str(caught.value) and caught.value.__cause__ is None


@pytest.mark.parametrize(
    "spoil", [lambda b: b[: len(b) // 2], lambda b: b[:300_000] + bytes(30_000) + b[330_000:]]
)
def test_damage_gives_every_readable_frame_and_a_warning(tmp_path, spoil):
    (tmp_path / "a.mp4").write_bytes(spoil(pk.SAMPLE_VIDEO.read_bytes()))
    with pytest.warns(pk.PerfkitWarning, match="of 100 declared") as caught:
        frames = read(tmp_path / "a.mp4")
    assert 30 < len(frames) < 100 and f"read {len(frames)} frames" in str(caught[0].message)


def test_what_is_not_a_video_is_named(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.mp4").write_text("<html>" * 100)
    (tmp_path / "none").mkdir()
    shutil.copy(__file__, tmp_path / "notes.txt")
    with av.open(str(tmp_path / "sound.wav"), "w") as out:
        stream = out.add_stream("pcm_s16le", 8000, layout="mono")
        chunk = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        chunk.sample_rate, chunk.time_base = 8000, Fraction(1, 8000)
        out.mux(stream.encode(chunk))
    cases = {
        tmp_path / "empty.mp4": "is empty",
        tmp_path / "page.mp4": "Cannot open page.mp4",
        tmp_path / "notes.txt": "no video|Cannot open",
        tmp_path / "sound.wav": "only audio",
        tmp_path / "missing.mp4": "No such file|not found",
        tmp_path / "none": "no images",
        (): "No frame",
        0.5: "expected a path",
    }
    for source, message in cases.items():
        with pytest.raises(pk.PerfkitError, match=message):
            read(source)
    with pytest.raises(pk.PerfkitError, match="expected uint8"):
        read(np.zeros((4, 4, 3)))
    with pytest.raises(pk.PerfkitError, match="16,384"):
        read(np.zeros((2, 20_000, 3), np.uint8))


def test_a_size_change_in_mid_stream_keeps_boxes_on_their_frames(tmp_path, spotter):
    small = write_video(tmp_path / "a.ts", [square()] * 3).read_bytes()
    large = write_video(tmp_path / "b.ts", [square((64, 32, 128, 96), (256, 192))] * 3).read_bytes()
    (tmp_path / "a.ts").write_bytes(small + large)
    with warnings.catch_warnings(action="ignore"):  # The seam is a real break in the stream.
        boxes = [result.value.xyxy[0].tolist() for result in pk.stream(tmp_path / "a.ts", spotter)]
        pk.run_video(tmp_path / "a.ts", spotter, out=tmp_path / "out.mp4")
    np.testing.assert_allclose(boxes, [[32, 16, 64, 48]] * 3 + [[64, 32, 128, 96]] * 3, atol=2)
    pictures, times = read_video(tmp_path / "out.mp4")
    assert [picture.shape for picture in pictures] == [(96, 128, 3)] * 6
    assert times == pytest.approx(np.arange(6) / 10)


@pytest.mark.parametrize("declared", [0, 3, 9999])
def test_a_false_frame_count_is_read_past(tmp_path, declared):
    data = bytearray(write_video(tmp_path / "a.avi", moving(8), "mpeg4").read_bytes())
    for header, offset in ((b"avih", 24), (b"strh", 40)):
        struct.pack_into("<I", data, data.index(header) + offset, declared)
    (tmp_path / "a.avi").write_bytes(data)
    with warnings.catch_warnings(action="ignore" if declared > 8 else "error"):
        assert len(read(tmp_path / "a.avi")) == 8


def test_cover_art_ahead_of_the_video_is_passed_over(tmp_path):
    cover = cv2.imencode(".jpg", np.zeros((480, 640, 3), np.uint8))[1].tobytes()
    path = write_video(tmp_path / "a.mp4", moving(5), muxer={"movflags": "+faststart"})

    def box(name, body):
        return struct.pack(">I", 8 + len(body)) + name + body

    art = box(b"ilst", box(b"covr", box(b"data", struct.pack(">II", 13, 0) + cover)))
    tags = box(
        b"udta", box(b"meta", bytes(4) + box(b"hdlr", bytes(8) + b"mdirappl" + bytes(9)) + art)
    )
    # The index moves to the end, with the art first in it. Its old place becomes padding.
    data = path.read_bytes()
    at = data.index(b"moov")
    index = data[at + 4 : at - 4 + int.from_bytes(data[at - 4 : at])]
    path.write_bytes(data[:at] + b"free" + data[at + 4 :] + box(b"moov", tags + index))
    with av.open(str(path)) as container:
        assert container.streams.video[0].disposition & av.stream.Disposition.attached_pic
    assert [frame.width for frame in read(path)] == [128] * 5


@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize("name", ["index-last.mp4", "a.mkv", "a.ts"])
def test_a_url_with_an_end_is_a_file_from_any_server(server, spotter, tmp_path, name, sized):
    """The server cannot seek, and may not tell a length."""
    noise = np.random.default_rng(0).integers(0, 255, (20, 240, 320, 3), np.uint8)
    data = write_video(
        tmp_path / name, noise, audio="aac", options={"preset": "ultrafast"}
    ).read_bytes()

    def unsized(handler):
        handler.send_response(200)
        handler.end_headers()
        with contextlib.suppress(OSError):
            handler.wfile.write(data)

    server.pages[f"/{name}"] = data if sized else unsized
    run = pk.run_video(f"{server.url}/{name}", spotter, out=tmp_path / "out.mp4")
    assert (run.frames, run.video.live) == (20, False)
    with av.open(str(tmp_path / "out.mp4")) as out:
        assert sum(frame.samples for frame in out.decode(audio=0)) > 90_000


def test_tags_that_are_not_utf_8_do_no_harm(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", moving(3), setup=lambda s: s.metadata.update(title="cafe")
    )
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert len(read(path)) == 3


def test_a_tiled_heic_photo_is_whole_and_each_line_names_its_file(tmp_path, spotter):
    import pillow_heif

    (folder := tmp_path / "photos").mkdir()
    photo = makers.square((300, 200, 500, 400), (640, 480))
    pillow_heif.from_bytes("BGR", (640, 480), photo.tobytes()).save(
        folder / "a.HEIC", tile_size=256
    )
    (folder / "b.dng").write_text("raw")
    with pytest.warns(pk.PerfkitWarning, match=r"Passed over.*b\.dng"):
        pk.run_video(folder, spotter, detections=tmp_path / "d.jsonl")
    line = json.loads((tmp_path / "d.jsonl").read_text())
    assert line["file"] == "a.HEIC"
    assert line["boxes"][0]["xyxy"] == pytest.approx([300, 200, 500, 400], abs=10)


def test_a_cut_file_gives_the_same_frames_on_any_number_of_threads(tmp_path):
    noise = np.random.default_rng(0).integers(0, 15, (100, 96, 128, 3), np.uint8)
    frames = [frame + each for frame, each in zip(makers.moving(100), noise, strict=True)]
    whole = makers.write_video(tmp_path / "a.mp4", frames, muxer={"movflags": "faststart"})
    whole.write_bytes(whole.read_bytes()[: whole.stat().st_size * 6 // 10])
    assert len({len(list(Source(whole, threads).frames())) for threads in (1, 4, 8)}) == 1
