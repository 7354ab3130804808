"""Overlap on arrays and on tidy3d's data objects."""

from __future__ import annotations

import importlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import Array, Call, cast, dtype_of, to_host

COMPONENTS = [field + axis for field in "EH" for axis in "xyz"]
VALUES = "__xarray_dataarray_variable__"


def _as_in_file(data: Any) -> dict[str, Any]:
    """A tidy3d object's arrays and description, under the names that its HDF5 file has."""
    data = getattr(data, "modes_raw", data)
    if not hasattr(data, "grid_expanded"):
        raise TypeError(f"got a {type(data).__name__}; expected tidy3d's field data, or a mapping")
    if data.grid_expanded is None:
        raise ValueError("the data have no grid_expanded")
    monitor = data.monitor
    edges = data.grid_expanded.boundaries
    settings = ("center", "colocate", "use_colocated_integration", "interval_space")
    about = {
        "monitor": {name: getattr(monitor, name, None) for name in settings}
        | {"size": [repr(float(length)) for length in monitor.size]},
        "grid_expanded": {"boundaries": {a: list(map(float, getattr(edges, a))) for a in "xyz"}},
        "symmetry": data.symmetry,
        "symmetry_center": data.symmetry_center,
    }
    arrays = {}
    for name in [*COMPONENTS, "grid_primal_correction", "grid_dual_correction"]:
        value = getattr(data, name, None)
        if value is None or not hasattr(value, "dims"):
            about[name] = None if value is None else {"real": value.real, "imag": value.imag}
            continue
        about[name] = "array"
        order = [axis for axis in ("x", "y", "z", "f", "mode_index") if axis in value.dims]
        # Bare variables, since making xarray's labelled arrays would take longer than a small job.
        places = value.coords.variables
        arrays[f"{name}/{VALUES}"] = value.variable.transpose(*order).data
        arrays.update({f"{name}/{axis}": places[axis].values for axis in order})
    return {**arrays, "JSON_STRING": [json.dumps(about, default=float)]}


def _is_component(name: str) -> bool:
    return name.removesuffix(f"/{VALUES}") in COMPONENTS


def _lend(fields: Mapping[str, Any], call: Call) -> dict[str, Any]:
    texts = {
        name: list(map(str, fields[name])) for name in ("dims", "JSON_STRING") if name in fields
    }
    arrays = {name: fields[name] for name in fields if name not in texts}
    bulk = {name: call.take(name, arrays.pop(name)) for name in list(filter(_is_component, arrays))}
    lent = {name: (call.lend(name, to_host(name, array)), False) for name, array in arrays.items()}
    is_double = any(dtype_of(array) in ("float64", "complex128") for array in bulk.values())
    for name, array in bulk.items():
        if not isinstance(array, np.ndarray):
            array = cast(array, "complex128" if is_double else "complex64")
        is_fortran = isinstance(array, np.ndarray) and array.flags.fnc
        lent[name] = (call.lend(name, array.T if is_fortran else array), is_fortran)
    return {"arrays": lent, "texts": texts}


def _overlaps(kind: str, left: Any, right: Any, device: object, **keys: Any) -> Array:
    """Calls the node Overlap or ModeDot."""
    given = [left] if right is None or right is left else [left, right]
    sets = [dict(own) if isinstance(own, Mapping) else _as_in_file(own) for own in given]
    first = next(filter(_is_component, sets[0]), "")
    call = Call(first, sets[0].get(first), device)
    lent = [*(_lend(fields, call) for fields in sets), None]
    overlaps = call.run("overlap", call.how(**keys), kind, *lent[:2])
    values = call.result(overlaps["values"])
    if isinstance(left, Mapping):
        return values
    dims = overlaps["dims"]
    left_modes, right_modes = overlaps["modes"]
    labels = {
        "f": overlaps["f"],
        "mode_index": left_modes,
        "mode_index_0": left_modes,
        "mode_index_1": right_modes,
    }
    if not set(dims) <= set(labels):
        raise ValueError(f"the result has the axes {dims}, which tidy3d's arrays cannot hold")
    classes = importlib.import_module("tidy3d.components.data.data_array")
    with_modes = classes.FreqModeDataArray if "mode_index" in dims else classes.MixedModeDataArray
    make = with_modes if len(dims) > 1 else classes.FreqDataArray
    return make(values, coords={name: labels[name] for name in dims})


def outer_dot(
    left: Any,
    field_data: Any = None,
    conjugate: bool = True,
    bidirectional: bool = True,
    truncate_to_monitor_bounds: bool = False,
    *,
    precision: str = "auto",
    device: object = None,
) -> Array:
    """The overlap of every field of `left` with every one of `field_data`, as tidy3d's method.

    Each set is tidy3d's mode or field data, or a mapping with the arrays of the `.npz` form;
    without `field_data`, `left` is taken with itself. If `left` is tidy3d's, so is the result.
    Otherwise it is an array: any sweep axes, the common frequencies, the left and the right modes.
    """
    return _overlaps(
        "Overlap",
        left,
        field_data,
        device,
        conjugate=conjugate,
        bidirectional=bidirectional,
        truncate_to_monitor_bounds=truncate_to_monitor_bounds,
        precision=precision,
    )


def dot(
    left: Any,
    field_data: Any = None,
    conjugate: bool = True,
    bidirectional: bool = True,
    *,
    precision: str = "auto",
    device: object = None,
) -> Array:
    """Like `outer_dot`, for the fields that have the same frequency and mode, as tidy3d's method.

    If `field_data` has one frequency, or one mode, that serves all those of `left`.
    """
    keys = {"conjugate": conjugate, "bidirectional": bidirectional, "precision": precision}
    return _overlaps("ModeDot", left, field_data, device, **keys)
