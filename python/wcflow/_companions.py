"""The operations round DAS, under ffdas's names."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from ._arrays import Array, Call, cast, dtype_of, is_remote, to_host, to_torch, torch
from ._kernels import call_node


def _readable(name: str, array: Array) -> Array:
    """A NumPy array or a PyTorch tensor on the same memory."""
    return to_torch(name, array) if is_remote(array) else to_host(name, array)


def greens(
    srcpos: Array,
    wavenums: Array,
    x: Array,
    dstpos: Array,
    *,
    out: Array = None,
    device: object = None,
) -> Array:
    """Sums `x·exp(i·k·r)/r` over sources: `([batch,] sources, k)` gives `([batch,] ..., k)`.

    It works in complex64. With `srcpos` of `(batch, sources, 3)`, each frame has its own sources.
    """
    call = Call("x", x, device)
    how = call.how()
    field = call.take("x", x)
    field = cast(field, "complex64") if dtype_of(field) == "complex128" else field
    sources = call.take("srcpos", srcpos)

    def radiate(sources: Array, field: Array) -> Any:
        given = {"srcpos": sources, "wavenums": wavenums, "x": field, "dstpos": dstpos}
        lent = [call.lend(name, array) for name, array in given.items()]
        return call.run("tensor_node", how, "Greens", lent)[0]

    if sources.ndim != 3 or field.ndim != 3 or len(sources) != len(field) or len(field) == 0:
        return call.result(radiate(sources, field), out)
    frames = [
        _readable("x", call.result(radiate(*own))) for own in zip(sources, field, strict=True)
    ]
    stack = np.stack if isinstance(frames[0], np.ndarray) else torch().stack
    return call.result(stack(frames), out)


def einsum(
    subscripts: str, a: Array, b: Array, *, out: Array = None, device: object = None
) -> Array:
    """Contracts two arrays of one type. Without `->`, axes come in their order of appearance."""
    return call_node("Einsum", {"a": a, "b": b}, device, out, subscripts=subscripts)


def gather(
    x: Array, indices: Array, axis: int, out: Array = None, *, device: object = None
) -> Array:
    """The slices of `x` at `indices` along an axis."""
    return call_node("Gather", {"x": x, "indices": indices}, device, out, axis=axis)


def scatter(
    x: Array, indices: Array, axis: int, out: Array = None, *, device: object = None
) -> Array:
    """Puts the slices of `x` at `indices` along an axis. The rest of `out` stays, or else is 0."""
    if out is None:
        return call_node("Scatter", {"x": x, "indices": indices}, device, axis=axis)
    if not -out.ndim <= axis < out.ndim:
        raise ValueError(f"axis is {axis}, but out has shape {tuple(out.shape)}")
    keys = {"axis": axis, "size": out.shape[axis]}
    placed = Call.like(call_node("Scatter", {"x": x, "indices": indices}, device, **keys), out)
    Call.require_fit(placed, out)
    places = Call.like(to_host("indices", indices).astype(np.int64), out)
    written = (*[slice(None)] * (axis % out.ndim), places)
    out[written] = placed[written]
    return out


def contiguous_copy(x: Array, out: Array = None) -> Array:
    """A copy in row-major order."""
    own = _readable("x", x)
    if isinstance(own, np.ndarray):
        return Call("x", x, None).result(own.copy(order="C"), out)
    return Call("x", x, None).result(own.clone(memory_format=torch().contiguous_format), out)


class InterpMode(enum.Enum):
    """How `interpolate` combines the vertices round a query."""

    NEAREST = 0
    LINEAR = 1


class Interpolator:
    """Interpolates on the tetrahedra of a curved grid, whose vertices are `(nz, ny, nx, 3)`."""

    def __init__(
        self, gridpos: Array, mode: str | InterpMode = "linear", *, device: object = None
    ) -> None:
        self._mode = mode.name.lower() if isinstance(mode, InterpMode) else mode
        if self._mode not in ("linear", "nearest"):
            raise ValueError(f"mode is {mode!r}; expected linear or nearest")
        self._gridpos = np.array(to_host("gridpos", gridpos))
        self._device = device
        self._node: Any = None
        """Has located `_queries`, for calls that are like the one `_served` describes."""
        self._queries: Array = None
        self._served: object = None

    def __call__(
        self,
        x: Array,
        querypos: Array,
        *,
        fill: complex | None = None,
        out: Array = None,
        preprocess: bool = False,
    ) -> Array:
        """The values of `([batch,] nz, ny, nx)` at `(..., 3)`, with `fill` or 0 outside the grid.

        With `preprocess`, later calls with the same queries need not locate them again.
        """
        call = Call("x", x, self._device)
        given = {"gridpos": self._gridpos, "x": call.take("x", x), "querypos": querypos}
        # JSON has no NaN, so the places outside are found apart.
        is_plain = fill is None or bool(np.isfinite(fill))
        how = call.how(mode=self._mode, fill=fill if is_plain else 0)
        served = (how, dtype_of(given["x"]))
        node = self._node
        if served != self._served or not np.array_equal(
            to_host("querypos", querypos), self._queries
        ):
            node = call.run("KeptNode", how, "Interpolate")
            if preprocess:
                self._node = node
                self._queries = np.array(to_host("querypos", querypos))
                self._served = served

        def run(arrays: dict[str, Array]) -> Any:
            return node.call([call.lend(name, array) for name, array in arrays.items()])[0]

        result = call.result(run(given), out)
        if not is_plain:
            ones = np.ones(self._gridpos.shape[:3], dtype_of(given["x"]))
            result[..., call.result(run(given | {"x": ones})) == 0] = fill
        return result


def interpolate(
    gridpos: Array,
    x: Array,
    querypos: Array,
    *,
    mode: str | InterpMode = "linear",
    fill: complex | None = None,
    out: Array = None,
    device: object = None,
) -> Array:
    """One call of an `Interpolator`."""
    return Interpolator(gridpos, mode, device=device)(x, querypos, fill=fill, out=out)
