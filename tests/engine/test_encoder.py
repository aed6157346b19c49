from fractions import Fraction

import av
import numpy as np
import pytest

import perfkit as pk
from tests.makers import moving, read_video, square, write_video


@pytest.fixture
def annotate(spotter, tmp_path):
    def run(source, **options):
        return pk.run_video(
            source, spotter, out=tmp_path / "out.mp4", model_only=False, **options
        ).video.outs[0]

    return run


def test_the_output_is_what_browsers_play(annotate, clip):
    out = annotate(clip)
    with av.open(out) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt, stream.frames) == (
            "h264",
            "yuv420p",
            20,
        )
        assert container.duration == 2_000_000
    with open(out, "rb") as file:
        data = file.read()
    assert data.index(b"moov") < data.index(b"mdat")


@pytest.mark.parametrize(
    "timing",
    [{"rate": Fraction(30000, 1001)}, {"pts": [5000, 5033, 5400, 5410, 7000, 7100]}],
)
def test_timing_is_kept_to_the_frame(annotate, tmp_path, timing):
    source = write_video(tmp_path / "in.mp4", moving(6), **timing)
    times = np.array(read_video(source)[1])
    assert read_video(annotate(source))[1] == pytest.approx(times - times[0], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "aac"), ("a.mkv", "libopus"), ("a.avi", "pcm_s16le")]
)
def test_sound_is_carried_for_as_long_as_the_picture(annotate, tmp_path, name, codec):
    source = write_video(tmp_path / name, moving(20), "mpeg4", audio=codec)
    with av.open(annotate(source, seconds=1.5)) as container:
        assert container.streams.audio[0].codec_context.name == "aac"
        sound = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])
    assert sound.shape[1] / 48_000 == pytest.approx(1.5, abs=0.08) and sound.std() > 0.3


def test_odd_and_changing_sizes_fit_the_first(annotate):
    frames = [square(size=(127, 95)), square((64, 32, 128, 96), (254, 190))]
    first, second = read_video(annotate(frames))[0]
    assert first.shape == second.shape == (96, 128, 3)
    assert np.abs(first[:70].astype(int) - second[:70]).mean() < 6


def test_non_square_pixels_and_out_height(annotate, tmp_path):
    def wide(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    with av.open(
        annotate(write_video(tmp_path / "a.mp4", moving(2), setup=wide), out_height=48)
    ) as out:
        stream = out.streams.video[0]
        assert (
            stream.codec_context.width,
            stream.codec_context.height,
            stream.sample_aspect_ratio,
        ) == (64, 48, Fraction(4, 3))


def test_boxes_labels_and_the_caption_are_drawn_and_leave_no_trail(annotate, tmp_path):
    boxes = [(40 + 40 * i, 120, 120 + 40 * i, 200) for i in range(8)]
    source = write_video(tmp_path / "a.mp4", [square(box, (640, 320)) for box in boxes])
    for frame, (x0, y0, x1, _) in zip(read_video(annotate(source))[0], boxes, strict=True):
        coloured = np.ptp(frame, axis=2) > 60
        assert np.flatnonzero(coloured[160])[[0, -1]] == pytest.approx([x0, x1], abs=3)
        assert coloured[y0 - 14 : y0 - 2, x0 : x0 + 20].mean() > 0.5
        assert frame[-16:, :100].max() > 150


def test_a_preview_is_small_and_links_the_whole(tmp_path):
    shown = pk.preview(pk.SAMPLE_VIDEO, seconds=3, height=144)
    (tmp_path / "p.mp4").write_bytes(shown.video)
    frames, _ = read_video(tmp_path / "p.mp4")
    assert (len(frames), frames[0].shape) == (30, (144, 192, 3))
    assert 'href="sample.mp4"' in shown.to_html(pk.SAMPLE_VIDEO.parent)


def test_raw_h264_and_a_video_of_odd_size(annotate, tmp_path):
    assert read_video(annotate(write_video(tmp_path / "a.h264", moving(4))))[1] == [
        0,
        0.1,
        0.2,
        0.3,
    ]
    odd = write_video(tmp_path / "a.mkv", [square(size=(127, 95))] * 2, "ffv1")
    assert read_video(annotate(odd, overwrite=True))[0][0].shape == (96, 128, 3)


@pytest.mark.parametrize("name", ["a b é 人 %d.MP4", "12:30.mkv", "$x$ 100%.mov"])
def test_any_name_will_do_for_the_output(clip, spotter, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    pk.run_video(clip, spotter, out=name, model_only=False)
    assert len(read_video(tmp_path / name)[0]) == 20
