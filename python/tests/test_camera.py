"""A camera that is recorded and tapped, on a test pattern."""

import itertools
import time
from pathlib import Path

import numpy as np
import pytest
from support import python

import vidlane


def test_a_tap_gives_frames_with_their_times_and_a_trigger_records_around_them():
    with vidlane.Camera("test:64x48", "events", name="door", pre_roll=300, device="cpu") as camera:
        tap = camera.tap(size=(32, 24), layout="NCHW", dtype="float32", fps=10, queue_depth=100)
        frames = list(itertools.islice(tap, 3))
        assert camera.next_segment(0) is None
        camera.trigger()
    assert np.asarray(frames[0]).shape == (3, 24, 32)
    assert np.diff([frame.indices[0] for frame in frames]).tolist() == [3, 3]
    assert abs(frames[0].times[0] - time.time()) < 600
    segment = camera.next_segment()
    assert (segment.path, segment.frames) == (camera.stats.file, camera.stats.offered)
    assert len(vidlane.open(segment.path)) == segment.frames
    assert len(list(tap)) < 100
    for closed in camera.next_segment, camera.trigger, tap.next:
        with pytest.raises(vidlane.ClosedError):
            closed()


def test_wrong_settings_are_refused_and_quote_no_password():
    with pytest.raises(vidlane.ConfigError, match="no folder"):
        vidlane.Camera("test:", pre_roll=5, device="cpu")
    with pytest.raises(vidlane.ConfigError) as refusal:
        vidlane.Camera("rtps://admin:secret@127.0.0.1/a", device="cpu")
    assert "secret" not in str(refusal.value)
    with vidlane.Camera("test:64x48", device="cpu") as camera:
        with pytest.raises(vidlane.ConfigError, match="records all the time"):
            camera.trigger()
        with pytest.raises(vidlane.UnavailableError):
            camera.tap(device="cuda")


def test_a_camera_that_is_left_open_at_exit_has_its_frames_recorded():
    script = """
        import vidlane
        camera = vidlane.Camera("test:64x48", "left", device="cpu")
        print(camera.tap().next().indices[0])
    """
    seen = int(python(script))
    (segment,) = Path("left").iterdir()
    assert len(vidlane.open(segment)) > seen


def test_a_tap_keeps_its_camera_alive():
    tap = vidlane.Camera("test:64x48").tap()
    assert [tap.next(60).shape for _ in range(5)] == [(48, 64, 3)] * 5
