"""Writing: a model's output in one call, or a stream of frames as they come."""

import atexit
import itertools
import math
import os
import pathlib
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import IO, Any

import numpy as np

from . import _arrays, _native
from ._arguments import Path, frame_rate, in_ticks, named, whole
from ._audio import AudioTrack
from ._destinations import Destination, Segments
from ._devices import engine_for
from ._errors import ClosedError, ConfigError, Error, ForkError, FrameError, warn

# One call to the library takes no more than this, so that Ctrl-C is prompt and audio keeps pace with the frames.
_MOST_FRAMES = 64
_MOST_BYTES = 32 << 20
# A finer clock than this would be rounded to it in the file.
_FILE_CLOCK = 90_000
_SENSOR_OPTIONS = ("black_level", "white_balance", "colour_matrix", "color_matrix", "curve")


@dataclass(frozen=True)
class Stats:
    """A writer's counts of frames. At every moment, `offered == encoded + dropped + failed + in_flight`.

    `retimed` frames had a time that didn't rise. `audio_dropped` counts samples. `file` is the latest crash-safe file
    or segment, and `outage` says why that can't be written at present.
    """

    offered: int = 0
    encoded: int = 0
    dropped: int = 0
    failed: int = 0
    in_flight: int = 0
    retimed: int = 0
    audio_dropped: int = 0
    video_bytes: int = 0
    encoder: str | None = None
    file: pathlib.Path | None = None
    outage: Error | None = None


def _as_list(given: Any) -> list[Any]:
    given = given.tolist() if hasattr(given, "tolist") else given
    return list(given) if isinstance(given, Iterable) else [given]


def _numbers(name: str, given: Any, count: int) -> list[Any]:
    """One for each frame."""
    numbers = _as_list(given)
    if len(numbers) != count:
        raise ConfigError(f"invalid {name}: there are {len(numbers)}, for {count} frames")
    return numbers


class Writer:
    """Encodes frames as they come. The file is whole once it is closed, by `close`, by `with`, or at exit.

    The encoder opens with the first frame, or at once if `input_size` is given. Any thread may use a writer.

    Args:
        output: A path, whose extension picks the container, or `Segments`, or a binary file object.
        fps: Frames a second, such as 24, 29.97 or `Fraction(30000, 1001)`. With `time=`, it is the usual rate.
        layout: `"NHWC"` or `"NCHW"`. By default the frames' shape tells.
        format: A file object's container, by its extension. The default is `"mp4"`.
        audio: All the audio, which starts with the first frame: floats from -1 to 1 or int16, as `(samples,)`,
            `(channels, samples)` or `(samples, channels)`.
        sample_rate: That of `audio`, or of what `write_audio` will be given.
        channels: How many `write_audio` will be given. The default is 1.
        device: What converts and encodes: `"cpu"`, `"cuda"` or such as `"cuda:1"`. The default is the frames' GPU, or
            else a GPU if one works.
        overwrite: Whether a file that exists is replaced. It stays whole until the new one is.
        pixel_format: For frames that are not RGB tensors: FFmpeg's, V4L2's or GenICam's name, such as `"bgr24"`.
        input_size: The frames' `(width, height)`. A `pixel_format` needs it unless the arrays' shape tells.
        input_stride: The bytes from one row of a `pixel_format` to the next. The default is no padding.
        crash_safe: Makes the file play after a kill or a power cut, with at most the last 2 seconds missing.
        frame_log: Lists each frame's id, time and fate in a CSV file beside the video. It implies `crash_safe`.
        queue_depth: How many frames may wait before `write` does, or `try_write` drops them.
        real_time: Whether the frames come at their own pace, so that the encoder should hold few of them. The default
            is true with `pixel_format`, `Segments`, `crash_safe` or `frame_log`.
        **options: The command's encoding, picture and colour options, such as `quality=20`, `codec="hevc"`,
            `size=(1280, 720)` or `input_range="full"`.
    """

    _pipeline: _native.Pipeline | None = None
    _is_closed = True
    # Whether what has been written can't be made again, and so outlasts a first Ctrl-C.
    _is_recording = True

    def __init__(
        self,
        output: Path | Segments | IO[bytes],
        fps: float | Fraction | str = 30,
        *,
        layout: str | None = None,
        format: str | None = None,
        audio: Any = None,
        sample_rate: int | None = None,
        channels: int | None = None,
        device: object = None,
        overwrite: bool = True,
        pixel_format: str | None = None,
        input_size: tuple[int, int] | None = None,
        input_stride: int | None = None,
        crash_safe: bool = False,
        frame_log: bool = False,
        queue_depth: int = 8,
        real_time: bool | None = None,
        **options: Any,
    ) -> None:
        self._layout = layout and str(layout).upper()
        if self._layout not in (None, "NHWC", "NCHW"):
            raise ConfigError(f'invalid layout: {layout!r} (write "NHWC" or "NCHW")')
        if input_stride is not None and pixel_format is None:
            raise ConfigError("invalid input_stride: it needs pixel_format=, as a tensor has strides of its own")
        is_crash_safe = crash_safe or frame_log or isinstance(output, Segments)
        if real_time is None:
            real_time = is_crash_safe or pixel_format is not None
        rate = frame_rate(fps)
        # Cameras count in microseconds. Otherwise a frame lasts a whole number of ticks.
        self._ticks_per_second = 1_000_000 if real_time else rate.numerator * max(1, _FILE_CLOCK // rate.numerator)
        self._step = self._ticks_per_second / rate
        self._next_ticks = Fraction(0)
        self._device = device
        self._pixel_format = pixel_format
        self._is_deep = str(options.get("depth")) == "10"
        self._size: tuple[int, int] | None = None
        self._is_size_stated = input_size is not None
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._has_warned_of_range = False
        self._final_stats = Stats()

        self._audio = AudioTrack.of(audio, sample_rate, channels, self._ticks_per_second)
        of_input = {name for name in options if name.startswith("input_") or name in _SENSOR_OPTIONS}
        self._input = {
            "stride": None if input_stride is None else whole("input_stride", input_stride, -(2**31)),
            "rate": (rate.numerator, rate.denominator),
            "ticks_per_second": self._ticks_per_second,
            "sound": self._audio and (self._audio.rate, self._audio.channels),
            "queue_depth": whole("queue_depth", queue_depth),
            "options": named({name: options.pop(name) for name in sorted(of_input)}),
        }
        self._output = {
            "overwrite": bool(overwrite),
            "crash_safe": bool(crash_safe),
            "frame_log": bool(frame_log),
            "real_time": bool(real_time),
            "options": named(options),
        }
        self._destination = Destination(output, format, is_crash_safe)
        self._is_closed = False
        _close_at_exit(self)
        if input_size is not None:
            try:
                width, height = input_size
                self._start((width, height), None)
            except BaseException:
                self.abort()
                raise

    def _start(self, size: tuple[int, int], gpu: int | None) -> _native.Pipeline:
        with self._lock:
            if self._is_closed:
                raise ClosedError("the writer is closed")
            if self._pipeline is None:
                size = (whole("width", size[0], 0), whole("height", size[1], 0))
                follows_frames = gpu is not None and str(self._device) in ("None", "cuda")
                engine = engine_for(f"cuda:{gpu}" if follows_frames else self._device)
                pixel_format = self._pixel_format or ("rgb48le" if self._is_deep else "rgb24")
                input = {**self._input, "pixel_format": pixel_format, "size": size, "on_gpu": gpu is not None}
                output = {**self._output, **self._destination.settings}
                self._pipeline = _native.Pipeline(engine, input, output, self._is_recording)
                self._size = size
                for text in self._pipeline.warnings:
                    warn(text)
            if size != self._size:
                raise FrameError(f"the frames' (width, height) is {size}, and the video's is {self._size}")
            return self._pipeline

    def write(self, frames: Any, time: float | Sequence[float] | None = None, id: Any = None) -> None:
        """Writes one frame, a batch, or a list of frames, and waits for room if the encoder is behind.

        The frames have been read when this returns, so they may be changed or freed.

        Args:
            frames: RGB from any library that has DLPack, on the host or a GPU: NHWC or NCHW with any strides, as uint8,
                or as float16, bfloat16 or float32 from 0 to 1. With a `pixel_format`, its bytes or an array of them.
            time: When each frame is shown, in seconds on any clock. The video starts with the first. By default a frame
                follows the last by `1 / fps`, and so do a batch's others if this is one number.
            id: Each frame's number in the frame log. By default they count from 0.
        """
        self._write(frames, time, id, True)

    def try_write(self, frames: Any, time: float | Sequence[float] | None = None, id: Any = None) -> bool:
        """As `write`, but it never waits for room. Returns `False` if it dropped a frame, which `stats` counts.

        Give the writer its `input_size`, or else the first call opens the encoder.
        """
        return self._write(frames, time, id, False)

    def _write(self, frames: Any, time: Any, ids: Any, blocking: bool) -> bool:
        self._check_open()
        if isinstance(frames, list | tuple):
            if not all(_arrays.is_array(frame) or self._pixel_format for frame in frames):
                raise FrameError("the list has something in it that is no array or tensor")
            later_times = [time if isinstance(time, Iterator) else None] * len(frames)
            times = _numbers("time", time, len(frames)) if np.ndim(time) else [time, *later_times]
            each_id = [None] * len(frames) if ids is None else _numbers("id", ids, len(frames))
            return all([self._write(*labelled, blocking) for labelled in zip(frames, times, each_id)])

        is_planar = False
        if self._pixel_format:
            pipeline, array, count = self._take_raw(frames)
        elif _arrays.is_array(frames):
            array = _arrays.borrow(frames)
            count, size, is_planar = _arrays.rgb_axes(array.shape, self._layout)
            pipeline = self._start(size, array.gpu)
        else:
            raise FrameError(f"the frames are of type {type(frames).__name__} (give an array or a tensor)")
        ids = [] if ids is None else [whole("id", it, 0, 2**64 - 1) for it in _numbers("id", ids, count)]
        ticks = self._ticks(time, count)

        accepted = 0
        step = max(1, min(_MOST_FRAMES, _MOST_BYTES // pipeline.frame_bytes))
        for first in range(0, count, step):
            some = slice(first, first + step)
            if self._audio:
                self._audio.keep_pace(pipeline, ticks[first], ticks[some][-1], blocking)
            if self._pixel_format:
                accepted += pipeline.push_raw(array, first, ticks[some], ids[some], blocking)
                continue
            taken, is_out_of_range = pipeline.push_rgb(array, is_planar, first, ticks[some], ids[some], blocking)
            accepted += taken
            if is_out_of_range and not self._has_warned_of_range:
                self._has_warned_of_range = True
                warn("some samples are NaN or far outside 0 to 1, and were clipped (scale floats to 0 to 1)")
        return accepted == count

    def _take_raw(self, frames: Any) -> tuple[_native.Pipeline, _native.Array, int]:
        raw = _arrays.raw_frames(frames)
        size = self._size
        is_batch = raw.ndim == 4 or (raw.ndim == 3 and raw.shape[2] > _arrays.MOST_CHANNELS)
        if not self._is_size_stated and raw.ndim >= 2:
            size = (raw.shape[is_batch + 1], raw.shape[is_batch])
        if size is None:
            raise FrameError("the frames' size is unknown (say input_size=(width, height))")
        pipeline = self._start(size, None)
        count, rest = divmod(raw.nbytes, pipeline.frame_bytes)
        is_as_shaped = self._is_size_stated or count == (len(raw) if is_batch else 1)
        if rest or not count or not is_as_shaped:
            frame = f"{size[0]}x{size[1]} {self._pixel_format} has {pipeline.frame_bytes}"
            raise FrameError(f"there are {raw.nbytes} bytes, and {frame} (check input_size= and input_stride=)")
        is_padded = self._input["stride"] is not None
        if not is_padded and not _arrays.has_frames_of(raw, size, str(self._pixel_format), pipeline.frame_bytes):
            frame = f"{self._pixel_format} frames whose (width, height) is {size}"
            raise FrameError(f"an array of {raw.dtype} in the shape {raw.shape} does not hold {frame}")
        return pipeline, _arrays.borrow(raw.reshape(-1).view(np.uint8)), count

    def _ticks(self, time: Any, count: int) -> list[int]:
        """The frames' times. The next frames follow them."""
        if count == 0:
            return []
        if isinstance(time, Iterator):
            time = list(itertools.islice(time, count))
            if len(time) < count:
                raise ConfigError("invalid time: there are fewer than there are frames")
        with self._lock:
            if np.ndim(time):
                exact = [in_ticks(it, self._ticks_per_second) for it in _numbers("time", time, count)]
                self._next_ticks = exact[-1] + self._step
                return [round(ticks) for ticks in exact]
            first = self._next_ticks if time is None else in_ticks(time, self._ticks_per_second)
            self._next_ticks = first + count * self._step
            start, step = round(first), float(self._step)
            return [start + round(index * step) for index in range(count)]

    def write_audio(self, samples: Any, time: float | None = None) -> None:
        """Writes audio as it comes, within half a second of its frames. The writer needs `sample_rate` for this.

        `samples` are as for `audio`. `time` is that of the first, on the frames' clock. By default they follow the last
        call's, and the first call's start with the first frame.
        """
        self._write_audio(samples, time, True)

    def try_write_audio(self, samples: Any, time: float | None = None) -> bool:
        """As `write_audio`, for up to 2 seconds, but it never waits. Returns `False` if it dropped them."""
        return self._write_audio(samples, time, False)

    def _write_audio(self, samples: Any, time: float | None, blocking: bool) -> bool:
        self._check_open()
        if self._audio is None:
            raise ConfigError("the writer has no audio track (give it sample_rate= and channels=)")
        self._audio.add(samples, time)
        return self._pipeline is None or self._audio.push(self._pipeline, math.inf, blocking)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ClosedError("the writer is closed")
        if self._process != os.getpid():
            raise ForkError("the writer was made before the process forked (make it in the child)")

    @property
    def stats(self) -> Stats:
        """The counts so far. They stay readable after the end."""
        pipeline = self._pipeline
        return Stats(**pipeline.stats()) if pipeline and self._process == os.getpid() else self._final_stats

    def close(self) -> Stats:
        """Encodes what is left, ends the file, and returns the final counts. Closing again does nothing."""
        if self._end(keeps=True):
            stats = self.stats
            troubles = [
                (stats.offered == 0, "no frame was written, so no file was made"),
                (stats.failed, f"{stats.failed} of {stats.offered} frames could not be written"),
                (stats.retimed, f"{stats.retimed} frames had times that didn't rise, and were given later ones"),
                (stats.audio_dropped, f"{stats.audio_dropped} samples of audio were left out"),
            ]
            for applies, text in troubles:
                if applies:
                    warn(text)
        return self.stats

    def abort(self) -> None:
        """Stops at once, and deletes the unfinished file. What is crash-safe is kept."""
        self._end(keeps=False)

    def _end(self, keeps: bool) -> bool:
        """Returns whether it was open until now."""
        if self._is_closed or self._process != os.getpid():
            return False
        with self._lock:
            if self._is_closed:
                return False
            self._is_closed = True
            _open_writers.discard(self)
            pipeline = self._pipeline
            try:
                if pipeline and keeps:
                    if self._audio:
                        self._audio.push(pipeline, math.inf, True)
                    try:
                        pipeline.finish()
                    finally:
                        # A first Ctrl-C is raised only once the file is whole.
                        self._destination.deliver()
                elif pipeline:
                    pipeline.abort()
            finally:
                self._final_stats = self.stats
                self._pipeline = self._audio = None
                self._destination.clean_up()
        return True

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        """Keeps what has been written, even after an exception."""
        if kind is None or self.stats.offered:
            self.close()
        else:
            self.abort()

    def __del__(self) -> None:
        self._end(keeps=True)


_open_writers: weakref.WeakSet[Writer] = weakref.WeakSet()
_process_with_finalizer = 0


def _close_at_exit(writer: Writer) -> None:
    global _process_with_finalizer
    _open_writers.add(writer)
    # A child that multiprocessing started may end without `atexit`.
    utilities = sys.modules.get("multiprocessing.util")
    if utilities and _process_with_finalizer != os.getpid():
        _process_with_finalizer = os.getpid()
        utilities.Finalize(None, _close_all, exitpriority=0)


@atexit.register
def _close_all() -> None:
    for writer in list(_open_writers):
        try:
            writer.close()
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)


class _WholeWriter(Writer):
    _is_recording = False


def write(
    output: Path | Segments | IO[bytes],
    frames: Any,
    fps: float | Fraction | str = 30,
    *,
    audio: Any = None,
    sample_rate: int | None = None,
    layout: str | None = None,
    format: str | None = None,
    time: Sequence[float] | None = None,
    **options: Any,
) -> Stats:
    """Writes a whole video. After a bad frame or Ctrl-C no file is left, and one that it would replace is kept.

    Args:
        output: A path, whose extension picks the container, or a binary file object.
        frames: RGB from any library that has DLPack, on the host or a GPU: NHWC or NCHW with any strides, as uint8, or
            as float16, bfloat16 or float32 from 0 to 1. It may also be any iterable of frames or batches.
        fps: Frames a second, such as 24, 29.97 or `Fraction(30000, 1001)`.
        audio: Floats from -1 to 1 or int16, as `(samples,)`, `(channels, samples)` or `(samples, channels)`.
        sample_rate: That of `audio`.
        layout: `"NHWC"` or `"NCHW"`. By default the frames' shape tells.
        format: A file object's container, by its extension. The default is `"mp4"`.
        time: When each frame is shown, in seconds, for an uneven rate.
        **options: Those of `Writer`, such as `quality=20` (1 is the best, and 51 the smallest) or `device="cpu"`.
    """
    # With no audio, a track would stay empty.
    sample_rate = None if audio is None else sample_rate
    writer = _WholeWriter(output, fps, audio=audio, sample_rate=sample_rate, layout=layout, format=format, **options)
    try:
        if _arrays.is_array(frames) or isinstance(frames, str | bytes | bytearray | memoryview):
            writer.write(frames, time)
        elif not isinstance(frames, Iterable):
            raise FrameError(f"the frames are of type {type(frames).__name__} (give an array, or an iterable of them)")
        elif time is None:
            for some in frames:
                writer.write(some)
        else:
            # Each is written as it comes, as a generator may give the same buffer again.
            times = iter(_as_list(time))
            for some in frames:
                writer._write(some, times, None, True)
            if next(times, None) is not None:
                raise ConfigError("invalid time: there are more than there are frames")
        if not writer.stats.offered:
            raise FrameError("there are no frames to write")
        return writer.close()
    finally:
        writer.abort()
