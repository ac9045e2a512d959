"""Tensors to video and back, on the GPU or the CPU.

`write` and `Writer` save frames, `open` and `read_clips` read them, and `transcode` makes one file of another.
`Camera` records a network camera, and gives its frames.
"""

import importlib
from typing import TYPE_CHECKING

from ._errors import (
    ClosedError,
    ConfigError,
    DamageWarning,
    EncoderError,
    Error,
    ForkError,
    FrameError,
    GpuError,
    InputError,
    InputNotFoundError,
    OutOfRangeError,
    OutputError,
    OutputExistsError,
    UnavailableError,
    VideoWarning,
)
from ._native import __version__

if TYPE_CHECKING:
    from ._camera import Camera, CameraStats, FinishedSegment, Tap
    from ._destinations import Segments
    from ._frames import Frames
    from ._read import Audio, Info, Track, Video, open, read_clips
    from ._transcode import Report, transcode
    from ._write import Stats, Writer, write
else:

    def __getattr__(name: str) -> object:
        # These need NumPy, which is slow to import and starts threads. The command has no use for it.
        if name in __all__:
            for module in ("._camera", "._destinations", "._frames", "._read", "._transcode", "._write"):
                found = vars(importlib.import_module(module, __name__))
                globals().update({public: found[public] for public in __all__ if public in found})
            return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Audio",
    "Camera",
    "CameraStats",
    "ClosedError",
    "ConfigError",
    "DamageWarning",
    "EncoderError",
    "Error",
    "FinishedSegment",
    "ForkError",
    "FrameError",
    "Frames",
    "GpuError",
    "Info",
    "InputError",
    "InputNotFoundError",
    "OutOfRangeError",
    "OutputError",
    "OutputExistsError",
    "Report",
    "Segments",
    "Stats",
    "Tap",
    "Track",
    "UnavailableError",
    "Video",
    "VideoWarning",
    "Writer",
    "__version__",
    "open",
    "read_clips",
    "transcode",
    "write",
]
