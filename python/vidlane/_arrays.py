"""Takes other libraries' arrays as frames and as audio, and works out what their axes mean."""

import contextlib
import math
import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import FrameError, warn
from ._frames import CPU, DEFAULT_STREAM

_CUDA_HOST = 3
MOST_CHANNELS = 4


def is_array(value: object) -> bool:
    return any(hasattr(value, name) for name in ("__dlpack__", "__array__", "__array_interface__"))


def gpu_of(frames: Any) -> int | None:
    kind, number = frames.__dlpack_device__() if hasattr(frames, "__dlpack_device__") else (CPU, 0)
    return None if kind in (CPU, _CUDA_HOST) else int(number)


def borrow(frames: Any) -> _native.Array:
    """The array's own memory. On a GPU, its library makes the default stream wait for the stream that computes it."""
    if not hasattr(frames, "__dlpack__"):
        frames = np.asarray(frames)
    is_bfloat16 = isinstance(frames, np.ndarray) and frames.dtype.name == "bfloat16"
    if is_bfloat16:
        frames = frames.view(np.uint16)
    on_its_gpu: Any = contextlib.nullcontext()
    torch = sys.modules.get("torch")
    if torch and isinstance(frames, torch.Tensor):
        frames = frames.detach()
        if frames.is_cuda:
            on_its_gpu = torch.cuda.device(frames.device)
    try:
        with on_its_gpu:
            return _native.Array(_capsule(frames), is_bfloat16)
    except (BufferError, RuntimeError) as error:
        raise FrameError(f"the frames of dtype {getattr(frames, 'dtype', '?')} can't be taken: {error}") from error


def _capsule(frames: Any) -> object:
    stream = {} if gpu_of(frames) is None else {"stream": DEFAULT_STREAM}
    try:
        return frames.__dlpack__(max_version=(1, 0), **stream)
    except TypeError:
        # Before DLPack 1.0 there was no way to say that memory is read-only, so NumPy refused to export that.
        is_read_only = isinstance(frames, np.ndarray) and not frames.flags.writeable
        return (frames.copy() if is_read_only else frames).__dlpack__(**stream)


def rgb_axes(shape: list[int], layout: str | None) -> tuple[int, tuple[int, int], bool]:
    """The number of frames, their width and height, and whether each colour has a plane."""
    described = f"the frames' shape is {tuple(shape)}"
    if len(shape) not in (3, 4):
        raise FrameError(f"{described} (give one RGB frame or a batch, or name a camera's format with pixel_format=)")
    count, first, middle, last = shape if len(shape) == 4 else (1, *shape)
    fitting = [name for name, colours in (("NHWC", last), ("NCHW", first)) if colours == 3 and layout in (None, name)]
    if not fitting:
        fix = "name any other format, such as gray or rgba, with pixel_format="
        raise FrameError(f"{described}, which is not {layout or 'NHWC or NCHW'} with 3 colours ({fix})")
    if len(fitting) > 1:
        raise FrameError(f'{described}, which could be either layout (say layout="NHWC" or layout="NCHW")')
    is_planar = fitting == ["NCHW"]
    return count, (last, middle) if is_planar else (middle, first), is_planar


def raw_frames(frames: Any) -> NDArray[Any]:
    """A camera's frames as a contiguous array on the host."""
    if gpu_of(frames) is not None:
        raise FrameError("frames with a pixel_format must be on the host (only RGB tensors may be on a GPU)")
    array = np.ascontiguousarray(frames if is_array(frames) else np.frombuffer(frames, np.uint8))
    if array.dtype.kind not in "ui" or array.itemsize > 4:
        raise FrameError(f"the frames' dtype is {array.dtype}, and a pixel_format takes its own bytes or words")
    return array


def has_frames_of(raw: NDArray[Any], size: tuple[int, int], pixel_format: str, frame_bytes: int) -> bool:
    """Whether an array's shape agrees with the frames that it is said to hold. Flat bytes agree with any."""
    width, height = size
    shapes = [raw.shape[first:] for first in range(raw.ndim)]
    whole = [shape for shape in shapes if math.prod(shape) * raw.itemsize == frame_bytes]
    if raw.ndim == 1 or not whole:
        return raw.ndim == 1
    match whole[-1]:
        case (rows, columns):
            return bool(rows == height or columns == width)
        case (first, second, third):
            is_planar = re.match("(yuv|gbr).*p", pixel_format.lower()) is not None
            has_packed_rows = first == height and second in (width, width // 2)
            return bool(has_packed_rows or (is_planar and (second, third) == (height, width)))
    return len(whole[-1]) == 1


def interleaved(audio: Any, channels: int | None) -> NDArray[np.int32]:
    """A copy as PCM, in the shape (samples, channels). Unless the channels are stated, the shorter axis has them."""
    if hasattr(audio, "detach"):
        audio = audio.detach().cpu()
        audio = audio.float() if audio.is_floating_point() else audio
    elif hasattr(audio, "__cuda_array_interface__") and hasattr(audio, "get"):
        audio = audio.get()
    samples = np.asarray(audio)
    if samples.dtype == np.int16:
        samples = samples / np.float32(32768)
    elif samples.dtype.kind != "f" and samples.dtype.name != "bfloat16":
        raise FrameError(f"the audio's dtype is {samples.dtype} (convert it to int16, or to floats from -1 to 1)")

    shape = samples.shape
    if samples.ndim == 3 and len(samples) == 1:
        samples = samples[0]
    elif samples.ndim == 1:
        samples = samples[np.newaxis]
    count = channels or min(samples.shape, default=0) or max(samples.shape, default=0)
    if samples.ndim != 2 or count not in samples.shape or not 1 <= count <= 16:
        wanted = f"{channels} channels" if channels else "1 to 16 channels"
        raise FrameError(f"the audio's shape is {shape} (give (channels, samples) or the reverse, with {wanted})")
    if not np.isfinite(samples).all():
        raise FrameError("the audio has NaN or an infinity in it")
    if samples.size and max(samples.max(), -samples.min()) > 1.25:
        warn("some of the audio is far outside -1 to 1, and was clipped (scale floats to that range)")
    floats = np.array(samples.T if len(samples) == count else samples, np.float32, order="C")
    floats.clip(-1, 1 - 2**-24, out=floats)
    floats *= 2**31
    return floats.astype(np.int32)
