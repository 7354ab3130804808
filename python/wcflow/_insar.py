"""InsarMask and Inversion on arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import Array, Call, cast, dtype_of, read, to_host
from ._masks import masked_as_nan, refuse_masked

RCOND = 1e-5


def _image(name: str, tables: Sequence[Array], shape: Sequence[int]) -> dict[str, Any]:
    own = [None if table is None else cast(to_host(name, table), "int64") for table in tables]
    own = [None if table is None or table.size == 0 else table for table in own]
    for table in own:
        if table is not None and table.shape != (shape[0], 2):
            raise ValueError(f"{name} has a table of shape {table.shape}; expected ({shape[0]}, 2)")
    return {"lines": shape[0], "samples": shape[1], "tables": own or [None]}


def _indices(name: str, indices: Array, length: int) -> tuple[Array, Any]:
    """The positions, and what picks their pixels. The mask is 0 outside, so any will do there."""
    if indices is None:
        return np.arange(length, dtype=float), slice(None)
    indices = cast(to_host(name, indices), "float64")
    if indices.ndim != 1 or indices.size == 0:
        raise ValueError(f"{name} has shape {indices.shape}; expected one axis that is not empty")
    pixels = np.nan_to_num(indices).clip(0, length - 1).astype(np.int64)
    return indices, slice(None) if np.array_equal(pixels, np.arange(length)) else pixels


def insar_mask(
    ref_subswaths: Sequence[Array],
    sec_subswaths: Sequence[Array],
    ref_exceptions: Array,
    sec_exceptions: Array,
    range_offset: Array,
    azimuth_offset: Array,
    azi_idx_arr: Array = None,
    rg_idx_arr: Array = None,
    *,
    sec_shape: tuple[int, int] | None = None,
    device: object = None,
) -> Array:
    """The uint32 mask of isce3's `generate_insar_mask`, from arrays in place of its files.

    Each image has its `validSamplesSubSwath<n>` tables and its `inputDataExceptionMask` or None.
    The offsets cover the reference. The secondary's size is `sec_shape`, or that of its exceptions,
    or else the reference's.
    """
    refuse_masked(sec_shape=sec_shape)
    call = Call("range_offset", range_offset, device)
    names = ("azimuth_offset", "range_offset", "ref_exceptions", "sec_exceptions")
    given = (azimuth_offset, range_offset, ref_exceptions, sec_exceptions)
    layers = [
        None if layer is None else call.take(name, layer)
        for name, layer in zip(names, given, strict=True)
    ]
    if layers[0] is None or layers[1] is None or layers[1].ndim != 2:
        raise ValueError("range_offset and azimuth_offset must be arrays of lines by samples")
    shape = tuple(layers[1].shape)
    other = tuple(sec_shape or (shape if layers[3] is None else layers[3].shape))
    rows, down = _indices("azi_idx_arr", azi_idx_arr, shape[0])
    columns, across = _indices("rg_idx_arr", rg_idx_arr, shape[1])

    def prepared(name: str, layer: Array) -> Any:
        if layer is None:
            return None
        want = other if name == "sec_exceptions" else shape
        if tuple(layer.shape) != want or len(want) != 2:
            raise ValueError(f"{name} has shape {tuple(layer.shape)}; expected {want}")
        layer = layer if name == "sec_exceptions" else layer[down][:, across]
        floats = "float32" if dtype_of(layer) == "float32" else "float64"
        return call.lend(name, cast(layer, floats if name.endswith("offset") else "uint8"))

    scene = {name: prepared(name, layer) for name, layer in zip(names, layers, strict=True)}
    scene["reference"] = _image("ref_subswaths", ref_subswaths, shape)
    scene["secondary"] = _image("sec_subswaths", sec_subswaths, other)
    scene["rows"] = rows
    scene["columns"] = columns
    return call.result(*call.run("insar_mask", call.how(), scene))


def _pairs(B: Array, intervals: Array) -> list[tuple[int, int]]:
    """Each row of B holds the intervals from one date to another, negated if it runs backwards."""
    if B.ndim != 2 or B.shape[1] != intervals.size:
        raise ValueError(f"B has shape {B.shape}; expected {intervals.size} columns, as tbase_diff")
    first = (B != 0).argmax(axis=1)
    count = (B != 0).sum(axis=1)
    sign = np.sign(B.sum(axis=1))
    steps = np.arange(intervals.size)
    spanned = (steps >= first[:, None]) & (steps < (first + count)[:, None])
    wrong = ~np.isclose(B, spanned * sign[:, None] * intervals, rtol=1e-3).all(axis=1) | (
        count == 0
    )
    if wrong.any():
        raise ValueError(f"row {wrong.argmax()} of B is not the tbase_diff between two dates")
    ends = zip(first.tolist(), (first + count).tolist(), sign, strict=True)
    return [(a, b) if way > 0 else (b, a) for a, b, way in ends]


def invert_network(
    A: Array,
    B: Array,
    y: Array,
    tbase_diff: Array,
    weight_sqrt: Array = None,
    min_norm_velocity: bool = True,
    rcond: float = RCOND,
    min_redundancy: float = 1.0,
    inv_quality_name: str = "temporalCoherence",
    print_msg: bool = True,
    *,
    device: object = None,
) -> tuple[Array, Array, Array]:
    """MintPy's `estimate_timeseries`, for any number of pixels with gaps and weights of their own.

    `y` and `weight_sqrt` are `(pairs, ...)`, with NaN or a mask in `y` for a gap. It gives the
    series `(dates, ...)`, the quality and the number of observations used, all float32. It never
    prints.
    """
    refuse_masked(
        A=A, min_norm_velocity=min_norm_velocity, rcond=rcond, min_redundancy=min_redundancy
    )
    if rcond != RCOND:
        raise ValueError(f"rcond is {rcond}; only {RCOND} is supported")
    if inv_quality_name not in ("temporalCoherence", "residual"):
        raise ValueError(
            f"inv_quality_name is {inv_quality_name!r}; expected 'temporalCoherence' or 'residual'"
        )
    call = Call("y", y, device)
    intervals = to_host("tbase_diff", tbase_diff).astype(float).ravel()
    B = to_host("B", B)
    pairs = _pairs(B, intervals)
    y = call.take("y", masked_as_nan(read(y)))
    if np.shape(A) != B.shape:
        raise ValueError(f"A has shape {np.shape(A)}; expected {B.shape}, as B has")
    if tuple(y.shape[:1]) != (len(pairs),):
        raise ValueError(f"y has shape {tuple(y.shape)}; expected {len(pairs)} rows, as B has")
    pixels = tuple(y.shape[1:]) or (1,)
    flat = (len(pairs), 1, int(np.prod(pixels)))
    roots = None
    if weight_sqrt is not None:
        roots = cast(call.take("weight_sqrt", weight_sqrt), "float32")
        if tuple(roots.shape) not in (tuple(y.shape), flat[:1], flat[:2]):
            raise ValueError(f"weight_sqrt has shape {tuple(roots.shape)}; expected that of y")
        roots = roots.reshape(len(pairs), 1, -1)
        roots = (
            np.broadcast_to(roots, flat) if isinstance(roots, np.ndarray) else roots.expand(flat)
        )
    stack = {
        "pairs": pairs,
        "intervals": intervals.tolist(),
        "is_phase": inv_quality_name != "residual",
        "min_norm_velocity": bool(min_norm_velocity),
        "min_redundancy": float(min_redundancy),
        "values": call.lend("y", cast(y, "float32").reshape(flat)),
        "roots": call.lend("weight_sqrt", roots),
    }
    series, quality, count, _ = map(call.result, call.run("invert", call.how(), stack))
    series = series.reshape(intervals.size + 1, *pixels)
    return series, quality.reshape(pixels), count.reshape(pixels)
