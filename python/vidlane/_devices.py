"""The process's engines: one for the CPU, and one for each GPU that has been asked for."""

import os
import re
import sys
import threading

from . import _native
from ._errors import ConfigError, ForkError, GpuError, UnavailableError

_FORKED = (
    "CUDA can't be used in a forked child of a process that has used it (read to the host, or start the workers with "
    'multiprocessing_context="spawn")'
)

_engines: dict[tuple[str, int], _native.Engine] = {}
_lock = threading.Lock()
_has_used_gpu = False
_parent_has_used_gpu = False


def _forget_engines() -> None:
    global _lock, _parent_has_used_gpu
    _lock = threading.Lock()
    _parent_has_used_gpu = _has_used_gpu
    _engines.clear()


os.register_at_fork(after_in_child=_forget_engines)


def _current_gpu() -> int:
    """PyTorch's current GPU, if it has one, so that each rank of a job keeps to its own."""
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else 0


def names_a_gpu(device: object) -> bool:
    """For where frames go, which is the host unless a device says otherwise."""
    return device is not None and str(device) != "cpu"


def engine_for(device: object) -> _native.Engine:
    """`None` stands for the current GPU if one works, and else for the CPU."""
    global _has_used_gpu
    name = re.fullmatch(r"None|cpu|cuda(?::(\d{1,4}))?", str(device))
    if not name:
        raise ConfigError(f'invalid device: {device!r} (write "cpu", "cuda" or "cuda:1")')
    backend = {"None": "auto", "cpu": "cpu"}.get(name[0], "gpu")
    if backend == "gpu" and _parent_has_used_gpu:
        raise ForkError(_FORKED)
    if backend == "cpu" or _parent_has_used_gpu:
        key = ("cpu", 0)
    else:
        key = (backend, int(name[1]) if name[1] else _current_gpu())

    with _lock:
        if key not in _engines:
            _engines[key] = _start(*key)
            if _engines[key].uses_gpu:
                _has_used_gpu = True
                _engines["auto", key[1]] = _engines["gpu", key[1]] = _engines[key]
        return _engines[key]


def _start(backend: str, gpu: int) -> _native.Engine:
    try:
        return _native.Engine(backend, gpu)
    except (UnavailableError, GpuError) as error:
        # These are the driver's words in a forked child, if another library used CUDA in the parent.
        if "initialization error" in str(error):
            raise ForkError(f"{error}; {_FORKED}") from None
        raise
