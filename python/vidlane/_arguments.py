"""Turns Python's values into those that the library takes."""

import math
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from fractions import Fraction
from typing import Any

from ._errors import ConfigError

Path = str | os.PathLike[str]


def absolute(path: Path) -> str:
    """A path that still holds after a change of folder. An address stays as it is, for the library to judge."""
    name = os.fsdecode(path)
    if isinstance(path, bytes) and "\0" in name:
        raise ConfigError("invalid path: these bytes are no file's name (only `open` reads a video from memory)")
    if not name or "\0" in name:
        raise ConfigError(f"invalid path: {name!r}")
    return name if os.path.isabs(name) or "://" in name else os.path.join(os.getcwd(), name)


def whole(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise ConfigError(f"invalid {name}: {value!r}: it must be a whole number from {least} to {most}")
    return int(value)


def duration(name: str, seconds: float) -> timedelta:
    if not (math.isfinite(seconds) and 0 <= seconds < 1e12):
        raise ConfigError(f"invalid {name}: {seconds!r}: it must be a number of seconds, 0 or more")
    return timedelta(seconds=float(seconds))


def frame_rate(fps: Any) -> Fraction:
    try:
        rate = Fraction(fps if isinstance(fps, str | Fraction) else float(fps))
    except (TypeError, ValueError, ArithmeticError):
        rate = Fraction(0)
    if not 0.001 <= rate <= 1_000_000:
        raise ConfigError(f'invalid fps: {fps!r} (write frames a second like 24, 29.97 or "30000/1001")')
    # Whoever writes 29.97 or 23.976 means a thousandth less than the whole number.
    ntsc = Fraction(round(rate * 1.001) * 1000, 1001)
    return ntsc if rate > 23 and rate.denominator > 1 and abs(rate - ntsc) < 0.005 else rate.limit_denominator(1001)


def in_ticks(seconds: Any, ticks_per_second: int) -> Fraction:
    if not abs(float(seconds)) * ticks_per_second < 2**60:
        raise ConfigError(f"invalid time: {seconds!r}: it must be a finite number of seconds")
    return Fraction(float(seconds)) * ticks_per_second


def named(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Keyword arguments as the command's options. `None` leaves an option out."""
    pairs = []
    for name, value in options.items():
        if isinstance(value, Mapping):
            pairs += [(name, f"{key}={item}") for key, item in value.items()]
        elif isinstance(value, Iterable) and not isinstance(value, str):
            pairs.append((name, _joined(name, [str(item) for item in value])))
        elif value is not None:
            pairs.append((name, str(value)))
    return pairs


def _joined(name: str, items: list[str]) -> str:
    if name == "crop" and len(items) == 4:
        x, y, width, height = items
        return f"{width}x{height}+{x}+{y}"
    return ("x" if name.endswith("size") else ",").join(items)
