import csv
import io
import os
import re
import signal
import subprocess
import threading
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from support import COLOURS, UNENCODED, bars, decoded, difference, ffmpeg, probe, ramps, unencoded

import vidlane


def times(path):
    return sorted(float(it["pts_time"]) for it in probe(path, "packets") if it["codec_type"] == "video")


def audio_of(path, channels):
    return np.frombuffer(ffmpeg(f"-i {path} -vn -f f32le -"), np.float32).reshape(-1, channels).T


class OnlyDlpack:
    """An array of a library from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return (1, 0)


def test_ffmpeg_reads_back_what_was_written():
    stats = vidlane.write("out.mp4", ramps(70), fps=24, quality=10)
    (stream,) = probe("out.mp4")
    assert (stream["codec_name"], stream["pix_fmt"], stream["avg_frame_rate"]) == ("h264", "yuv420p", "24/1")
    assert difference(decoded("out.mp4"), ramps(70)).mean(axis=(1, 2, 3)).max() < 2.5
    assert (stats.offered, stats.encoded, stats.in_flight) == (70, 70, 0)
    assert os.listdir() == ["out.mp4"]


def test_colours_are_right_in_ffmpeg_in_chromium_and_read_back():
    vidlane.write("out.mp4", bars(), quality=10)
    for frames in decoded("out.mp4"), np.asarray(vidlane.open("out.mp4")[:]):
        assert difference(frames[1, 48, 16::32], COLOURS).max() <= 3

    # Chromium's own conversion of BT.709 is off by up to 12 in blue, so FFmpeg's file of the same bars is the measure.
    Path("bars.rgb").write_bytes(bars().tobytes())
    tags = "-colorspace bt709 -color_primaries bt709 -color_trc bt709 -color_range tv -pix_fmt yuv420p"
    ffmpeg(f"-f rawvideo -pix_fmt rgb24 -s 192x96 -i bars.rgb -vf scale=out_color_matrix=bt709 {tags} -qp 5 peer.mp4")
    Path("page.html").write_text("""<video src=out.mp4 muted autoplay loop></video>
        <video src=peer.mp4 muted autoplay loop></video><script>
        const colours = video => new Promise(shown => video.requestVideoFrameCallback(shown)).then(() => {
            const canvas = new OffscreenCanvas(192, 96).getContext("2d");
            canvas.drawImage(video, 0, 0);
            return [0, 1, 2, 3, 4, 5].map(bar => canvas.getImageData(16 + 32 * bar, 48, 1, 1).data.slice(0, 3));
        });
        Promise.all([...document.querySelectorAll("video")].map(colours)).then(all => console.log("colours " + all));
    </script>""")
    flags = """--headless --no-sandbox --disable-gpu --allow-file-access-from-files --enable-logging=stderr
        --user-data-dir=profile --no-first-run --no-proxy-server --disable-background-networking
        --disable-component-update --disable-sync""".split()
    page = Path("page.html").resolve()
    command = ["timeout", "120", "chromium", *flags, "--host-resolver-rules=MAP * ~NOTFOUND", page.as_uri()]
    home = {**os.environ, "HOME": str(page.parent)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=home, start_new_session=True) as browser:
        said = next((found[1] for line in browser.stderr if (found := re.search(r'"colours ([\d, ]+)"', line))), None)
        os.killpg(browser.pid, signal.SIGKILL)
    assert said, "Chromium showed no frame"
    ours, peers = np.array(said.split(","), int).reshape(2, 6, 3)
    assert difference(ours, peers).max() <= 3 and difference(ours, COLOURS).max() <= 14


VIEWS = {
    "NCHW": lambda frames: np.ascontiguousarray(frames.transpose(0, 3, 1, 2)),
    "NHWC view of NCHW": lambda frames: np.ascontiguousarray(frames.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1),
    "Fortran": np.asfortranarray,
    "reversed": lambda frames: np.flip(np.flip(frames).copy()),
    "every other": lambda frames: frames.repeat(2, 0).repeat(2, 2)[::2, :, ::2],
    "read-only": lambda frames: np.broadcast_to(frames, frames.shape),
    "only DLPack": OnlyDlpack,
    "list": list,
    "generator of batches": lambda frames: (frames[start : start + 4] for start in (0, 4)),
}


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
@pytest.mark.parametrize("view", VIEWS)
def test_every_layout_and_dtype_gives_the_same_video(view, dtype):
    frames = ramps() if dtype == "uint8" else (ramps() / 255).astype(dtype)
    assert unencoded(VIEWS[view](frames)) == unencoded(ramps())


def test_ten_bits_keep_what_floats_have_beyond_eight():
    grey = np.broadcast_to(np.linspace(0.5, 0.51, 64, dtype=np.float32)[:, None], (1, 16, 64, 3))
    luma = np.frombuffer(unencoded(grey, depth=10, no_dither=True).split(b"FRAME\n")[1], np.uint16)[:64]
    assert difference(luma, 64 + 876 * grey[0, 0, :, 0]).max() < 0.6


def test_floats_out_of_range_are_clipped_with_one_warning():
    wild = np.full((70, 16, 16, 3), [np.nan, np.inf, -7], np.float32)
    with pytest.warns(vidlane.VideoWarning, match="NaN or far outside") as caught:
        assert unencoded(wild) == unencoded(np.full(wild.shape, [0, 255, 0], np.uint8))
    assert [Path(it.filename).name for it in caught] == ["support.py"]
    assert unencoded(np.full((16, 16, 3), 1.1, np.float32)) == unencoded(np.full((16, 16, 3), 255, np.uint8))


@pytest.mark.parametrize("height, width", [(33, 47), (32, 47), (1, 1)])
def test_an_odd_picture_is_padded_and_keeps_every_pixel(height, width):
    frames = ramps(2, height, width)
    with pytest.warns(vidlane.VideoWarning, match="last row or column is repeated"):
        vidlane.write("out.mp4", frames, quality=5)
    padded = np.pad(frames, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], "edge")
    assert difference(decoded("out.mp4"), padded).mean() < 2.5


def test_a_shape_that_could_be_either_layout_needs_one():
    frames = ramps(2, 3, 16)
    with pytest.raises(vidlane.FrameError, match="layout="):
        unencoded(frames)
    assert unencoded(frames, layout="NHWC").startswith(b"YUV4MPEG2 W16 H3 ")
    assert unencoded(frames, layout="NCHW").startswith(b"YUV4MPEG2 W3 H16 ")


@pytest.mark.parametrize(
    "frames, message",
    [
        (np.zeros((4, 16, 16, 5), np.uint8), "not NHWC or NCHW"),
        (np.zeros((16, 16), np.uint8), r"shape is \(16, 16\)"),
        (np.zeros((), np.uint8), r"shape is \(\)"),
        (np.zeros((0, 16, 16, 3), np.uint8), "no frames"),
        (np.zeros((2, 0, 16, 3), np.uint8), "each side must be"),
        (np.broadcast_to(np.uint8(0), (1, 2**33, 16, 3)), "invalid height"),
        (np.zeros((2, 16, 16, 3)), "dtype is float64"),
        (np.zeros((2, 16, 16, 3), np.int64), "dtype is int64"),
        (np.zeros((2, 16, 16, 3), object), "dtype object"),
        (np.zeros((2, 16, 16, 3), ">f4"), "can't be taken"),
        ([ramps()[0], ramps(1, 16, 16)[0]], r"is \(16, 16\), and the video's is \(64, 48\)"),
        ([], "no frames"),
        ([[1, 2, 3]], "no array"),
        ("frames", "of type str"),
        (None, "of type NoneType"),
    ],
)
def test_bad_frames_are_named_and_leave_the_old_file(frames, message):
    Path("out.mp4").write_text("old")
    with pytest.raises(vidlane.ConfigError, match=message):
        vidlane.write("out.mp4", frames)
    assert (os.listdir(), Path("out.mp4").read_text()) == (["out.mp4"], "old")


@pytest.mark.parametrize(
    "output, options, error, message",
    [
        ("out.mp4", {"fps": 0}, ValueError, "invalid fps"),
        ("out.mp4", {"fps": float("nan")}, ValueError, "invalid fps"),
        ("out.mp4", {"quality": 99}, ValueError, "1 .best. to 51"),
        ("out.mp4", {"qualty": 20}, ValueError, "did you mean `quality`"),
        ("out.mp4", {"device": "tpu"}, ValueError, "invalid device"),
        ("out.mp4", {"time": [0, 1]}, ValueError, "there are 2, for 6 frames"),
        ("out.mp4", {"time": [float("nan")] * 6}, ValueError, "invalid time"),
        ("out.mp4", {"audio": np.zeros(9)}, ValueError, "sample_rate="),
        ("out.mp4", {"audio": np.full(9, np.nan), "sample_rate": 8000}, ValueError, "NaN"),
        ("out.mp4", {"audio": np.zeros((99, 99)), "sample_rate": 8000}, ValueError, "audio's shape"),
        ("out.mp4", {"format": "mkv"}, ValueError, "extension picks it"),
        ("out.txt", {}, ValueError, "must end in"),
        ("missing/out.mp4", {}, OSError, "folder doesn't exist"),
        (io.BufferedReader(io.BytesIO()), {}, ValueError, "read-only"),
        (io.StringIO(), {}, ValueError, "binary file"),
    ],
)
def test_bad_arguments_are_named(output, options, error, message):
    with pytest.raises(error, match=message) as caught:
        vidlane.write(output, ramps(), **options)
    assert isinstance(caught.value, vidlane.Error) and not os.listdir()


def test_a_file_is_replaced_unless_that_is_ruled_out():
    vidlane.write("out.mp4", ramps(2))
    vidlane.write(Path("out.mp4"), ramps(3))
    with pytest.raises(FileExistsError):
        vidlane.write("out.mp4", ramps(4), overwrite=False)
    assert len(decoded("out.mp4")) == 3


def test_a_file_object_gets_the_bytes_of_a_file_even_in_small_writes():
    class Trickle(io.RawIOBase):
        taken = b""

        def write(self, block):
            self.taken += block[:100]
            return len(block[:100])

    whole, trickle, matroska = io.BytesIO(), Trickle(), io.BytesIO()
    for output in "out.mp4", whole, trickle:
        vidlane.write(output, ramps())
    vidlane.write(matroska, ramps(), format="mkv")
    assert Path("out.mp4").read_bytes() == whole.getvalue() == trickle.taken
    assert whole.getvalue().index(b"moov") < whole.getvalue().index(b"mdat")
    assert vidlane.open(matroska.getvalue()).info.container == "matroska"


@pytest.mark.parametrize("fps, rate", [(29.97, "30000/1001"), (Fraction(25, 2), "25/2"), (np.float32(8), "8/1")])
def test_a_rate_is_exact(fps, rate):
    vidlane.write("out.mp4", ramps(), fps)
    assert probe("out.mp4")[0]["avg_frame_rate"] == rate


def test_frames_keep_uneven_times():
    with vidlane.Writer("out.mp4", fps=10) as writer:
        writer.write(ramps(3), time=np.array([100, 100.04, 100.5]))
        writer.write(ramps()[0])
        writer.write(ramps(2), time=102)
        writer.write(list(ramps(2)), time=[103, 103.25])
    assert times("out.mp4") == pytest.approx([0, 0.04, 0.5, 0.6, 2, 2.1, 3, 3.25], abs=1e-4)
    with pytest.warns(vidlane.VideoWarning, match="1 frames had times that didn't rise"):
        assert vidlane.write("out.mp4", ramps(3), time=[0, 1, 1]).encoded == 3


@pytest.mark.parametrize("seconds", [0.5, 20, 23])
@pytest.mark.parametrize("form", [np.asarray, np.transpose, lambda wave: (wave[None] * 32768).astype(np.int16)])
def test_audio_is_kept_sample_for_sample_whatever_its_length(form, seconds):
    wave = np.random.default_rng(1).integers(-9000, 9000, (2, int(seconds * 8000))) / 32768
    vidlane.write("out.mkv", ramps(80, 16, 16), fps=4, audio=form(wave), sample_rate=8000)
    assert np.array_equal(audio_of("out.mkv", 2)[:, : wave.shape[1]], wave)


def test_compressed_audio_stays_in_step_with_the_frames():
    wave = np.zeros(96_000, np.float32)
    wave[48_000:52_800] = np.sin(np.arange(4800) / 8) / 2
    vidlane.write("out.mp4", ramps(48), fps=24, audio=wave, sample_rate=48_000)
    assert probe("out.mp4")[1]["codec_name"] == "aac"
    assert difference(audio_of("out.mp4", 1)[0, :96_000], wave).max() < 0.1


def test_audio_may_come_in_pieces_beside_the_frames():
    wave = np.random.default_rng(2).integers(-9000, 9000, 8000).astype(np.int16)
    with vidlane.Writer("out.mkv", fps=10, sample_rate=8000) as writer:
        for number, piece in enumerate(np.split(wave, 10)):
            assert writer.try_write_audio(piece) if number % 2 else writer.write_audio(piece) is None
            writer.write(ramps()[0], time=50 + number / 10)
    assert np.array_equal(audio_of("out.mkv", 1)[0] * 32768, wave)


def test_a_buffer_may_be_overwritten_right_after_the_call():
    file = io.BytesIO()
    buffer = np.empty_like(ramps()[0])
    with vidlane.Writer(file, **UNENCODED) as writer:
        for frame in ramps():
            buffer[:] = frame
            writer.write(buffer)
            buffer[:] = 0
    assert file.getvalue() == unencoded(ramps())


def test_a_writer_keeps_its_frames_after_an_exception_and_drops_them_on_abort():
    with pytest.raises(vidlane.FrameError), vidlane.Writer("kept.mp4") as writer:
        writer.write(ramps())
        writer.write(ramps(1, 16, 16))
    assert len(decoded("kept.mp4")) == writer.close().encoded == 6
    with pytest.raises(vidlane.ClosedError):
        writer.write(ramps())

    writer = vidlane.Writer("aborted.mp4")
    writer.write(ramps())
    writer.abort()
    with pytest.warns(vidlane.VideoWarning, match="no frame was written"):
        vidlane.Writer("empty.mp4").close()
    assert os.listdir() == ["kept.mp4"]


def test_a_failed_output_raises_its_own_error():
    os.symlink("/dev/full", "full.y4m")
    with pytest.raises(vidlane.OutputError, match="disk is full"):
        vidlane.write("full.y4m", ramps(500), **UNENCODED)


@pytest.mark.parametrize("name", ["nv12", "uyvy422", "yuv420p10le", "bgra"])
def test_a_cameras_bytes_are_taken_in_its_own_format(name):
    vidlane.write("in.y4m", ramps(), output_matrix="bt601")
    raw = ffmpeg(f"-i in.y4m -f rawvideo -pix_fmt {name} -")
    vidlane.write("out.mp4", raw, pixel_format=name, input_size=(64, 48), quality=5)
    assert difference(decoded("out.mp4"), ramps()).mean() < 3
    with pytest.raises(vidlane.FrameError, match=f"there are {len(raw) - 1} bytes"):
        vidlane.write("out.mp4", raw[1:], pixel_format=name, input_size=(64, 48))


def test_an_arrays_shape_or_a_stride_describes_a_cameras_frames():
    expected = unencoded(ramps())
    assert unencoded(ramps()[..., ::-1], pixel_format="bgr24") == expected
    assert unencoded(list(ramps()[..., ::-1]), pixel_format="BGR8") == expected
    padded = np.pad(ramps(), [(0, 0), (0, 0), (0, 5), (0, 0)])
    assert unencoded(padded, pixel_format="rgb24", input_size=(64, 48), input_stride=69 * 3) == expected
    assert unencoded(ramps(), input_range="limited") != expected
    with pytest.raises(vidlane.FrameError, match="input_size="):
        unencoded(ramps()[0], pixel_format="gray")


def test_segments_and_their_frame_logs_hold_every_id():
    with vidlane.Writer(vidlane.Segments("cam", "door", length=1), fps=10, frame_log=True) as writer:
        writer.write(ramps(25), id=range(500, 525))
    files = sorted(Path("cam").glob("door_*.mp4"))
    assert [len(decoded(file)) for file in files] == [10, 10, 5] and writer.stats.file.name == files[-1].name
    logs = [Path(f"{file}.frames.csv").read_text().splitlines()[1:] for file in files]
    rows = [row for lines in logs for row in csv.DictReader(lines)]
    assert [int(row["id"]) for row in rows] == list(range(500, 525))


def test_try_write_drops_and_counts_while_the_output_is_stalled():
    os.mkfifo("stalled.yuv")
    with open(os.open("stalled.yuv", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        writer = vidlane.Writer("stalled.yuv", pixel_format="yuv420p", input_size=(1024, 1024), queue_depth=2)
        frame = bytes(1024 * 1536)
        accepted = sum(writer.try_write(frame) for _ in range(200))
        os.set_blocking(pipe.fileno(), True)
        taken = []
        reader = threading.Thread(target=lambda: taken.append(len(pipe.read())))
        reader.start()
        stats = writer.close()
        reader.join()
    assert 0 < accepted < 50
    assert (stats.encoded, stats.dropped, taken) == (accepted, 200 - accepted, [accepted * len(frame)])


def test_a_generator_may_give_the_same_buffer_again_beside_its_times():
    def frames():
        buffer = np.empty((48, 64, 3), np.uint8)
        for number in range(4):
            buffer[:] = 60 * number
            yield buffer

    vidlane.write("out.mp4", frames(), time=[0, 1, 2, 4])
    read = vidlane.open("out.mp4")[:]
    assert np.allclose(np.asarray(read)[:, 0, 0, 0], [0, 60, 120, 180], atol=2)
    assert list(read.times) == [0, 1, 2, 4]
    for time in [0, 1, 2], [0, 1, 2, 3, 4]:
        with pytest.raises(vidlane.ConfigError, match="invalid time"):
            vidlane.write("no.mp4", frames(), time=time)


def test_an_array_must_agree_with_the_size_and_format_that_are_stated():
    stated = {"pixel_format": "bgr24", "input_size": (64, 48)}
    for shape, dtype in ((4, 48, 64, 3), "i4"), ((3, 48, 64, 4), "u1"), ((64, 48, 3), "u1"), ((2, 3, 48, 64), "u1"):
        with pytest.raises(vidlane.FrameError, match="does not hold"):
            vidlane.write("no.mp4", np.zeros(shape, dtype), **stated)
    for name, shape in ("bgr24", (2, 48, 192)), ("nv12", (2, 72, 64)), ("gbrp", (2, 3, 48, 64)), ("nv12", (2, 4608)):
        assert vidlane.write("out.mp4", np.zeros(shape, "u1"), pixel_format=name, input_size=(64, 48)).encoded == 2
    assert vidlane.write("out.mp4", np.zeros((8, 48, 64), "u1"), pixel_format="gray").encoded == 8
