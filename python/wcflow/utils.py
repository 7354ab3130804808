"""Geometry for transmit delays, and a timer, as in `ffdas.utils`.

The functions compute in the library of their first argument, wherever that array is.
"""

from __future__ import annotations

import sys
import time

from ._arrays import Array, Call, is_foreign, library_of, to_host

__all__ = ["Timer", "angle", "cdist", "rect_dist"]


def _alike(**arrays: Array) -> list[Array]:
    """All in the library of the first, and on its device."""
    own = [array if is_foreign(array) else to_host(name, array) for name, array in arrays.items()]
    return [array if type(array) is type(own[0]) else Call.like(array, own[0]) for array in own]


def _vectors(a: Array, b: Array) -> list[Array]:
    a, b = _alike(a=a, b=b)
    if a.ndim == 0 or a.shape[-1:] != b.shape[-1:]:
        shapes = f"a has shape {tuple(a.shape)} and b {tuple(b.shape)}"
        raise ValueError(f"{shapes}; expected a last axis of the same coordinates")
    # Squares of integers may wrap.
    return [a * 1.0, b * 1.0]


def cdist(a: Array, b: Array) -> Array:
    """The distance of each point of `(...A, D)` from each of `(...B, D)`, as `(...A, ...B)`."""
    a, b = _vectors(a, b)
    a = a.reshape(*a.shape[:-1], *[1] * (b.ndim - 1), a.shape[-1])
    # A coordinate at a time, which needs no array larger than the result.
    return sum((a[..., axis] - b[..., axis]) ** 2 for axis in range(b.shape[-1])) ** 0.5


def rect_dist(points: Array, size: Array) -> Array:
    """The distance of `(..., 3)` from the centred rectangle in z = 0 of this width and height."""
    [points] = _alike(points=points)
    sides = to_host("size", size)
    if tuple(points.shape[-1:]) != (3,) or sides.shape != (2,):
        shapes = f"points has shape {tuple(points.shape)} and size {sides.shape}"
        raise ValueError(f"{shapes}; expected (..., 3) and (2,)")
    x, y = [(abs(points[..., axis]) - float(sides[axis]) / 2).clip(0, None) for axis in (0, 1)]
    return (x**2 + y**2 + (points[..., 2] * 1.0) ** 2) ** 0.5


def angle(a: Array, b: Array, eps: float = 1e-7) -> Array:
    """The angle in radians between the vectors `(..., D)`, which broadcast.

    `eps` is the least product of two lengths that is divided by.
    """
    a, b = _vectors(a, b)
    lengths = (a * a).sum(-1) ** 0.5 * (b * b).sum(-1) ** 0.5
    return library_of(a).arccos(((a * b).sum(-1) / lengths.clip(eps, None)).clip(-1, 1))


def _now() -> float:
    """The time, once a GPU that PyTorch uses has done its work."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class Timer:
    """Times what lies between `start` and `stop`, or in a `with` block."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._stopped: float | None = None

    def start(self) -> None:
        self._stopped = None
        self._started = _now()

    def stop(self) -> None:
        self._stopped = _now()

    def elapsed_ms(self) -> float:
        if self._started is None or self._stopped is None:
            raise RuntimeError("the timer has not been started and stopped")
        return 1e3 * (self._stopped - self._started)

    def __enter__(self) -> Timer:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
