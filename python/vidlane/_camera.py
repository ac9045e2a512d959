"""Cameras that vidlane connects to itself: recorded, and tapped for a detector."""

import atexit
import contextlib
import math
import os
import pathlib
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from . import _native
from ._arguments import Path, absolute, duration, named, whole
from ._devices import engine_for, names_a_gpu
from ._errors import ClosedError, ConfigError, ForkError, warn
from ._frames import Frames
from ._read import frame_options

# One call to the library waits no longer than so many seconds, so that Ctrl-C is prompt.
_LONGEST_WAIT = 0.1

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class CameraStats:
    """How a camera is faring. At every moment, `offered == encoded + dropped + failed + idle + in_flight`.

    `state` is `"connecting"`, `"recording"`, `"stalled"`, `"failing"`, `"ended"` or `"failed"`, and `trouble` says why
    it is not recording. `idle` frames belonged to no event. `lost` ones never reached the recording.
    """

    state: str
    trouble: str | None
    offered: int
    encoded: int
    dropped: int
    failed: int
    idle: int
    in_flight: int
    lost: int
    damaged: int
    connections: int
    segments: int
    file: pathlib.Path | None
    decoder: str | None
    encoder: str | None
    warnings: list[str]


@dataclass(frozen=True)
class FinishedSegment:
    """A segment that is whole and synced. `start` is in seconds since 1970, and `duration` in seconds."""

    path: pathlib.Path
    start: float
    duration: float
    frames: int


def _wait_for(take: Callable[[timedelta], _Result | None], timeout: float | None) -> _Result | None:
    deadline = math.inf if timeout is None else time.monotonic() + duration("timeout", timeout).total_seconds()
    while True:
        left = max(0.0, deadline - time.monotonic())
        taken = take(timedelta(seconds=min(left, _LONGEST_WAIT)))
        if taken is not None or left <= _LONGEST_WAIT:
            return taken


class Tap:
    """A camera's frames as RGB. `Camera.tap` makes one, and a loop over it ends when the camera does.

    A frame's `times[0]` is in seconds since 1970, and its `indices[0]` is its id. Both are as in the frame log.
    """

    def __init__(self, tap: _native.Tap, camera: "Camera") -> None:
        self._tap = tap
        # A camera that nothing refers to is finished.
        self._camera = camera

    def next(self, timeout: float | None = None) -> Frames | None:
        """The next frame, or `None` after `timeout` seconds. It raises `ClosedError` after the camera's last."""
        batch = _wait_for(self._tap.next, timeout)
        return None if batch is None else Frames(batch, 0)

    @property
    def dropped(self) -> int:
        """How many frames it has missed, as they were not taken in time or could not be decoded."""
        return self._tap.dropped

    def __iter__(self) -> "Tap":
        return self

    def __next__(self) -> Frames:
        with contextlib.suppress(ClosedError):
            if (frame := self.next()) is not None:
                return frame
        raise StopIteration


class Camera:
    """Any source of `vidlane record`, which is recorded and gives its frames over one connection.

    It connects in the background, and again for ever, so a wrong address or login shows in `stats`. Its last segment is
    finished by `close`, by `with`, or at exit. Any thread may use it.

    Args:
        source: Such as `"rtsp://user:password@192.168.1.20/stream1"`, `"/dev/video0"` or `"test:"`.
        output: The folder to record into. Without one, it only feeds its taps.
        name: It starts the segments' names.
        device: What decodes, converts and encodes: `"cpu"`, `"cuda"` or such as `"cuda:1"`. The default is a GPU if one
            works.
        **options: A camera's options of `vidlane record`, such as `pre_roll=10`, `segment="5min"` or `max_age="30d"`.
    """

    def __init__(
        self, source: Path, output: Path | None = None, *, name: str = "cam1", device: object = None, **options: Any
    ) -> None:
        self._engine = engine_for(device)
        folder = None if output is None else absolute(output)
        lists = {key: value for key, value in options.items() if key in ("live", "tls_fingerprint")}
        settings = named({key: value for key, value in options.items() if key not in lists})
        for key, values in lists.items():
            settings += [(key, str(it)) for it in (values if isinstance(values, list | tuple) else [values]) if it]
        self._camera = _native.Camera(self._engine, name, os.fspath(source), folder, settings)
        self._name = name
        self._is_closed = False
        _open_cameras.add(self)

    def tap(self, *, fps: float | None = None, queue_depth: int = 2, device: object = "cpu", **options: Any) -> Tap:
        """Gives the frames from now on or, if the camera is copied, from its next keyframe.

        A tap that is read too slowly drops its own frames, and the recording loses none.

        Args:
            fps: The most frames a second. By default it gives them all.
            queue_depth: How many frames may wait to be taken, before the oldest is dropped.
            device: `"cuda"` leaves the frames on the camera's GPU.
            **options: Those of `open`, such as `size=(640, 360)`, `layout="NCHW"` or `dtype="float16"`.
        """
        is_on_gpu = names_a_gpu(device)
        if is_on_gpu and str(device) != "cuda" and engine_for(device) is not self._engine:
            raise ConfigError(f"invalid device: {device!r}: a tap's frames are on its camera's GPU")
        rate = None if fps is None else float(fps)
        tap = self._camera.tap(frame_options(is_on_gpu, **options), rate, whole("queue_depth", queue_depth))
        return Tap(tap, self)

    def trigger(self) -> None:
        """Has the time from `pre_roll` before now to `post_roll` after it recorded. It doesn't wait."""
        self._camera.trigger()

    def next_segment(self, timeout: float | None = None) -> FinishedSegment | None:
        """The next segment to be finished, or `None` after `timeout` seconds. It raises `ClosedError` after the last."""
        facts = _wait_for(self._camera.next_segment, timeout)
        return None if facts is None else FinishedSegment(**facts)

    @property
    def stats(self) -> CameraStats:
        """Its state and its counts. They stay readable after the end."""
        return CameraStats(**self._camera.stats())

    def close(self) -> CameraStats:
        """Disconnects, finishes the last segment, and returns the final counts. It warns of what was lost."""
        if not self._is_closed:
            self._is_closed = True
            self._camera.finish()
            stats = self.stats
            missing = stats.dropped + stats.failed + stats.lost
            for text in stats.warnings + [f"{missing} frames were dropped or lost (see `stats`)"] * (missing > 0):
                warn(f"{self._name}: {text}")
        return self.stats

    def __enter__(self) -> "Camera":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_open_cameras: weakref.WeakSet[Camera] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    # Each is closed, even if another fails.
    with contextlib.ExitStack() as stack:
        for camera in list(_open_cameras):
            stack.enter_context(contextlib.suppress(ForkError))
            stack.callback(camera.close)
