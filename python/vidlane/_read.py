"""Reading: one video's frames, facts and audio, and clips from many."""

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import IO, Any, Literal, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._arguments import Path, absolute, duration as _duration, named, whole
from ._devices import engine_for, names_a_gpu
from ._errors import ClosedError, ConfigError, Error, OutOfRangeError, warn
from ._frames import Frames

Source = Path | bytes | bytearray | memoryview | IO[bytes]

# A slice with no more frames than this is tried before the video's frames are counted.
_SHORT_SLICE = 4096


@dataclass(frozen=True)
class Track:
    """One of a file's tracks. `kind` is `"video"`, `"audio"`, `"subtitle"`, `"attachment"` or `"data"`."""

    stream: int
    kind: str
    codec: str
    language: str | None
    title: str | None
    is_default: bool
    sample_rate: int | None
    channels: int | None


@dataclass(frozen=True)
class Info:
    """The facts of a file and its video.

    `width` and `height` are the picture's as it is shown, whatever size it is read at. `frames` is an estimate unless
    `frames_are_exact`. `start` and `duration` are in seconds, and `rotation` in degrees clockwise.
    """

    width: int
    height: int
    frames: int
    frames_are_exact: bool
    fps: float
    rate: Fraction
    start: float
    duration: float
    container: str
    codec: str
    pixel_format: str
    bit_depth: int
    stored_size: tuple[int, int]
    pixel_aspect: tuple[int, int]
    rotation: int
    mirrored: bool
    field_order: str
    matrix: str
    range: str
    primaries: str
    transfer: str
    tracks: tuple[Track, ...]


@dataclass(frozen=True, eq=False)
class Audio:
    """A stretch of audio. `samples` are float32 from -1 to 1, in the shape `(channels, samples)`.

    The first sounds at `start`, on the clock of the frames' times. `numpy.asarray` gives the samples too.
    """

    samples: NDArray[np.float32]
    sample_rate: int
    start: float

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.samples.astype(dtype or self.samples.dtype, copy=bool(copy))


def _source(source: Source) -> str | bytes:
    if isinstance(source, str | os.PathLike):
        return absolute(source)
    contents = source.read() if hasattr(source, "read") else source
    try:
        return contents if isinstance(contents, bytes) else memoryview(contents).tobytes()
    except TypeError:
        raise ConfigError(f"invalid source: {type(source).__name__} (give a path, bytes or a binary file)") from None


def frame_options(
    is_on_gpu: bool,
    /,
    layout: str = "NHWC",
    dtype: object = "uint8",
    mean: Sequence[float] = (0, 0, 0),
    std: Sequence[float] = (1, 1, 1),
    threads: int | None = None,
    **picture: Any,
) -> _native.ReadOptions:
    sample = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if len(mean) != 3 or len(std) != 3:
        raise ConfigError("invalid mean and std: each needs three numbers, for red, green and blue")
    threads = None if threads is None else whole("threads", threads)
    return _native.ReadOptions(is_on_gpu, layout, sample, list(mean), list(std), threads, named(picture))


def _read_options(device: object = "cpu", **options: Any) -> tuple[_native.Engine, _native.ReadOptions]:
    is_on_gpu = names_a_gpu(device)
    native = frame_options(is_on_gpu, **options)
    return engine_for(device if is_on_gpu else "cpu"), native


class Video:
    """A video's frames, by index, by time or in order. `open` makes one.

    Any thread may use it. It may be pickled, or inherited by a forked process, and then opens its source again.
    """

    def __init__(self, source: Source, **options: Any) -> None:
        self._source: str | bytes | None = _source(source)
        self._options = options
        self._opened: _native.Reader | None = None
        self._warned: set[tuple[str, str]] = set()
        self._reader()

    def _reader(self) -> _native.Reader:
        if self._source is None:
            raise ClosedError("the video is closed")
        if self._opened is None or not self._opened.is_usable:
            engine, options = _read_options(**self._options)
            self._opened = _native.Reader(engine, self._source, options)
        return self._opened

    def _warn(self, found: list[tuple[str, str]]) -> None:
        for kind, text in found:
            if (kind, text) not in self._warned:
                self._warned.add((kind, text))
                warn(_about(self._source, text), kind)

    def _frames(self, batch: _native.Batch) -> Frames:
        self._warn(batch.warnings)
        return Frames(batch)

    @cached_property
    def info(self) -> Info:
        """The file's facts. Unless it is an MP4, its packets are read to the end to count the frames."""
        facts = self._reader().info()
        self._warn(facts.pop("warnings"))
        facts["tracks"] = tuple(Track(**track) for track in facts["tracks"])
        facts["rate"] = Fraction(*facts["rate"])
        return Info(**facts)

    def __len__(self) -> int:
        """The exact number of frames."""
        return self._reader().frame_count()

    def __getitem__(self, key: SupportsIndex | slice | Iterable[SupportsIndex]) -> Frames:
        """One frame for an index, and a batch for a slice or for indices in any order. Negative ones count back."""
        if isinstance(key, slice):
            return self._slice(key)
        given: Any = _plain(key)
        is_one = not isinstance(given, Iterable)
        indices = [given] if is_one else list(given)
        # NumPy would take these for several axes, or for a mask.
        if isinstance(key, tuple) or any(isinstance(index, bool) for index in indices):
            raise TypeError("a video takes an index, a slice or a list of indices, and no tuple or mask")
        indices = [operator.index(index) for index in indices]
        if any(not 0 <= index <= 2**62 for index in indices):
            count = len(self)
            for index in indices:
                if not -count <= index < count:
                    raise OutOfRangeError(f"there is no frame {index}, as the video has {count}")
            indices = [index % count for index in indices]
        frames: Frames = self._frames(self._reader().frames(indices))
        return frames[0] if is_one else frames

    def _slice(self, key: slice) -> Frames:
        # Counting may take a pass over the whole file, which a slice that lies within it can do without.
        indices = range(*key.indices(2**62))
        if key.stop is not None and min(key.start or 0, key.stop, indices.step) >= 0 and len(indices) <= _SHORT_SLICE:
            try:
                return self[indices]
            except OutOfRangeError:
                pass
        return self[range(*key.indices(len(self)))]

    def at(self, seconds: float | Iterable[float]) -> Frames:
        """The frame that is shown at a time, or a batch of those at several."""
        given: Any = _plain(seconds)
        is_one = not isinstance(given, Iterable)
        frames: Frames = self._frames(self._reader().frames_at([given] if is_one else list(given)))
        return frames[0] if is_one else frames

    def batches(self, size: int, start: int = 0) -> Iterator[Frames]:
        """All the frames from index `start` on, `size` at a time. The last batch may be shorter."""
        return self._batches(whole("batch size", size), whole("start", start, 0, 2**62))

    def _batches(self, size: int, index: int) -> Iterator[Frames]:
        while batch := self._reader().frames_from(index, size):
            index += batch.shape[0]
            yield self._frames(batch)

    def __iter__(self) -> Iterator[Frames]:
        return (batch[0] for batch in self.batches(1))

    def audio(
        self,
        start: float = 0,
        duration: float | None = None,
        *,
        sample_rate: int | None = None,
        channels: int | None = None,
        stream: int | None = None,
    ) -> Audio:
        """The audio from `start` on, in seconds. By default it is the whole main track, as it is stored.

        `sample_rate` resamples it, `channels` mixes it, and `stream` picks another of `info.tracks`. A file with no
        audio raises `InputError`.
        """
        sound = self._reader().sound(
            _duration("start", start),
            None if duration is None else _duration("duration", duration),
            None if sample_rate is None else whole("sample rate", sample_rate),
            None if channels is None else whole("channels", channels),
            None if stream is None else whole("stream", stream, 0),
        )
        self._warn(sound["warnings"])
        samples = np.frombuffer(sound["samples"], np.float32).reshape(-1, sound["channels"])
        return Audio(np.ascontiguousarray(samples.T), sound["rate"], sound["start"])

    def close(self) -> None:
        """Frees the file and the decoders now, and not when the last reference goes. Frames stay valid."""
        self._source = self._opened = None

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": None}

    def __repr__(self) -> str:
        return f"Video({self._source!r})" if isinstance(self._source, str) else "Video()"


def _plain(value: Any) -> Any:
    """An array's numbers as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def _about(source: str | bytes | None, text: str) -> str:
    return f"{source}: {text}" if isinstance(source, str) else text


def open(
    source: Source,
    *,
    device: object = "cpu",
    size: tuple[int, int] | str | None = None,
    layout: str = "NHWC",
    dtype: object = "uint8",
    mean: Sequence[float] = (0, 0, 0),
    std: Sequence[float] = (1, 1, 1),
    threads: int | None = None,
    **picture: Any,
) -> Video:
    """Opens a video, to read its frames as RGB: upright, deinterlaced and tone-mapped.

    Args:
        source: A path, the bytes of a file, or a binary file object, which is read to its end.
        device: Where the frames go: `"cpu"`, which never touches a GPU, or `"cuda"` or such as `"cuda:1"`.
        size: `(width, height)`, which stretches the picture, or a short side such as `"256p"`, which keeps its shape.
        layout: `"NHWC"` or `"NCHW"`.
        dtype: `"uint8"`, or `"float16"` or `"float32"`, which run from 0 to 1.
        mean: What is subtracted from red, green and blue floats.
        std: What they are then divided by.
        threads: The most cores that it keeps busy. The default is all of them.
        **picture: The command's picture options, such as `crop=(x, y, width, height)` or `filter="bilinear"`.
    """
    options = {"device": device, "layout": layout, "dtype": dtype, "mean": mean, "std": std, "threads": threads}
    return Video(source, size=size, **options, **picture)


_Clips = Iterable[tuple[Source, Iterable[SupportsIndex]]]


@overload
def read_clips(clips: _Clips, *, errors: Literal["raise"] = ..., **options: Any) -> list[Frames]: ...
@overload
def read_clips(clips: _Clips, *, errors: Literal["return"], **options: Any) -> list[Frames | Error]: ...
def read_clips(clips: _Clips, *, errors: str = "raise", **options: Any) -> list[Any]:
    """Reads frames from many videos side by side, and returns a batch for each clip.

    Args:
        clips: Each is a source, as for `open`, with the indices of its frames. A source may come more than once.
        errors: `"raise"` raises the first clip's error. `"return"` puts each error in its clip's place.
        **options: Those of `open`.
    """
    if errors not in ("raise", "return"):
        raise ConfigError(f'invalid errors: {errors!r} (write "raise" or "return")')
    engine, settings = _read_options(**options)
    jobs = [(_source(source), [whole("index", it, 0, 2**62) for it in _plain(indices)]) for source, indices in clips]
    results = _native.read_clips(engine, jobs, settings)
    for (source, _), result in zip(jobs, results):
        if isinstance(result, _native.Batch):
            for kind, text in result.warnings:
                warn(_about(source, text), kind)
        elif errors == "raise":
            raise result
    return [Frames(result) if isinstance(result, _native.Batch) else result for result in results]
