#!/usr/bin/env python3
"""CPU peers of the Overlap node. Needs tidy3d 2.12.1 (used offline), numpy, h5py.

  overlap.py make DIR [--case production|modes72] [--scale X] [--self] [--dtype complex64]
  overlap.py run DIR [--repeat N]

production: 500 x 500 points, 1 frequency, 50 x 50 modes (two files of 800 MB).
modes72:    128 x 128 points, 2 frequencies, 72 x 72 modes (two files of 151 MB).
--scale multiplies the number of points. `run` writes DIR/expected.npz from
tidy3d and prints one JSON line. Times are the best of --repeat runs, with the
files in the page cache. The top-level figures are tidy3d's; "gemm" is a limit,
not a peer, since it computes no overlap.
"""

import argparse
import json
import time
from pathlib import Path

import h5py
import numpy as np
import tidy3d as td
from tidy3d.components.data import monitor_data

CASES = {"production": (500, 1, 50), "modes72": (128, 2, 72)}
COMPONENTS = ("Ex", "Ey", "Hx", "Hy")
VALUES = "__xarray_dataarray_variable__"
now = time.perf_counter


def mode_data(seed, side, nfreq, nmodes, dtype):
    rng = np.random.default_rng(seed)
    t = np.linspace(-1, 1, side + 1)
    edges = 1.2 * t + 0.8 * t**3
    freqs = np.linspace(2.0e14, 1.9e14, nfreq)
    fm = {"f": freqs, "mode_index": np.arange(nmodes)}
    coords = {"x": edges[:-1], "y": edges[:-1], "z": [0.0], **fm}
    fields = {}
    for name in COMPONENTS:
        pairs = rng.standard_normal((side, side, 1, nfreq, 2 * nmodes), np.finfo(dtype).dtype)
        fields[name] = td.ScalarModeFieldDataArray(pairs.view(dtype), coords=coords)

    def correction():
        return td.FreqModeDataArray(rng.uniform(0.9, 1, (nfreq, nmodes)).astype(dtype), coords=fm)

    return td.ModeSolverData(
        monitor=td.ModeSolverMonitor(
            size=(td.inf, td.inf, 0),
            freqs=list(freqs),
            name="modes",
            mode_spec=td.ModeSpec(num_modes=nmodes),
            fields=COMPONENTS,
        ),
        grid_expanded=td.Grid(boundaries=td.Coords(x=edges, y=edges, z=[0.0, 0.0])),
        n_complex=td.ModeIndexDataArray(np.ones((nfreq, nmodes), complex), coords=fm),
        grid_primal_correction=correction(),
        grid_dual_correction=correction(),
        **fields,
    )


def make(opt):
    side, nfreq, nmodes = CASES[opt.case]
    side = max(4, round(side * opt.scale**0.5))
    opt.dir.mkdir(parents=True, exist_ok=True)
    args = {}
    for seed, name in enumerate(["left"] if opt.self else ["left", "right"]):
        args[name] = name + ".hdf5"
        mode_data(seed, side, nfreq, nmodes, np.dtype(opt.dtype)).to_file(opt.dir / args[name])
    case = {
        "about": f"{side} x {side} points, {nfreq} frequencies, {nmodes} modes, {opt.dtype}",
        "graph": "overlap.jsonnet",
        "args": args,
        "output": "out.npz",
        "compare": {"overlap": {"tol": 1e-10 if opt.dtype == "complex128" else 1e-5}, "f": {}},
    }
    (opt.dir / "case.json").write_text(json.dumps(case, indent=1) + "\n")


def tidy3d_peer(paths, output):
    """kernel_seconds is outer_dot; matmul_seconds is the blocked product inside it."""
    inner, spent = monitor_data._outer_dot_numpy, []

    def timed(*args, **kwargs):
        start = now()
        result = inner(*args, **kwargs)
        spent.append(now() - start)
        return result

    start = now()
    sets = [td.ModeSolverData.from_file(path) for path in paths]
    monitor_data._outer_dot_numpy = timed
    try:
        loaded = now()
        result = sets[0].outer_dot(sets[-1])
        done = now()
    finally:
        monitor_data._outer_dot_numpy = inner
    np.savez(output, overlap=result.values, **{dim: result[dim].values for dim in result.dims})
    return {"seconds": now() - start, "kernel_seconds": done - loaded, "matmul_seconds": sum(spent)}


def gemm_limit(paths, output):
    """The same bytes read and the same flops in BLAS, without weights or conjugation."""
    start = now()
    sets = []
    for path in paths:
        with h5py.File(path) as file:
            sets.append([file[name][VALUES][()] for name in COMPONENTS])
    nfreq, nmodes = sets[0][0].shape[-2:]
    loaded = now()
    result = np.zeros((nfreq, nmodes, nmodes), complex)
    for left, right in zip(sets[0], reversed(sets[-1]), strict=False):
        left, right = left.reshape(-1, nfreq, nmodes), right.reshape(-1, nfreq, nmodes)
        for f in range(nfreq):
            result[f] += left[:, f].T @ right[:, f]
    kernel = now() - loaded
    np.savez(output, overlap=result)
    return {"seconds": now() - start, "kernel_seconds": kernel, "flops": 32 * left.size * nmodes}


def run(opt):
    args = json.loads((opt.dir / "case.json").read_text())["args"]
    paths = [opt.dir / args[name] for name in ("left", "right") if name in args]
    warm = mode_data(0, 4, 1, 2, np.dtype(complex))
    warm.outer_dot(warm)  # lazy imports stay out of the timings
    peers = {}
    for name, peer, output in (
        ("tidy3d", tidy3d_peer, "expected.npz"),
        ("gemm", gemm_limit, "gemm.npz"),
    ):
        runs = [peer(paths, opt.dir / output) for _ in range(opt.repeat)]
        peers[name] = {key: min(r[key] for r in runs) for key in runs[0]}
    (opt.dir / "gemm.npz").unlink()
    print(
        json.dumps(
            {**{k: peers["tidy3d"][k] for k in ("seconds", "kernel_seconds")}, "peers": peers}
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["make", "run"])
    parser.add_argument("dir", type=Path)
    parser.add_argument("--case", choices=CASES, default="production")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--self", action="store_true", help="one file, overlapped with itself")
    parser.add_argument("--dtype", choices=["complex128", "complex64"], default="complex128")
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    td.config.logging.level = "ERROR"
    {"make": make, "run": run}[options.command](options)
