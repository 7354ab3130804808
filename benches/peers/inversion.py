#!/usr/bin/env python3
"""Benchmark peer for the Inversion node: MintPy's own ifgram_inversion.

    inversion.py make DIR [--scale X] [--variant unweighted|var|gzip]
    inversion.py run DIR

`make` writes DIR/inputs/ifgramStack.h5 and case.json: 100 dates and 300
interferograms (each date to the next three, plus six one-year pairs).  X scales
the pixel count.  At scale 1:

    unweighted  500,000 pixels, 8 % of them with gaps (1.2 GB)
    var          50,000 pixels, 8 % of them with gaps; MintPy solves every
                 weighted pixel by itself, so ten times that takes too long
    gzip        299,200 pixels in 4400 columns, with 168 dates and 504 interferograms,
                unweighted, deflated in the chunks that a whole frame gets

Half the pixels with gaps share a few patterns (lost bursts), half have patterns
of their own (decorrelation).

`run` runs MintPy in one process, as it does by default, writes its files to
DIR/mintpy and the arrays to DIR/expected.npz, and prints one JSON line.
kernel_seconds leaves out reading and writing the rasters.  Compare `timeseries`
and `bperp` with tol 1e-4, `temporalCoherence` with 5e-4, the rest exactly.

`make` needs numpy and h5py; `run` needs mintpy (1.6.4) as well.
"""

import argparse
import contextlib
import datetime
import json
import os
import time
from pathlib import Path

import h5py
import numpy as np

PIXELS = {"unweighted": 500_000, "var": 50_000, "gzip": 299_200}
DATES = {"unweighted": 100, "var": 100, "gzip": 168}
FRAME_WIDTH = 4400
FRAME_CHUNKS = (8, 68, 138)
OUTPUTS = {
    "timeseries.h5": ["timeseries", "date", "bperp"],
    "temporalCoherence.h5": ["temporalCoherence"],
    "numInvIfgram.h5": ["mask"],
}


def make(folder, scale, variant):
    (folder / "inputs").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    pixels = PIXELS[variant] * scale
    length = max(10, round((pixels * 0.78125) ** 0.5))
    width = max(10, round(pixels / length))
    storage = {"chunks": True}
    if variant == "gzip":
        length, width = max(FRAME_CHUNKS[1], round(pixels / FRAME_WIDTH)), FRAME_WIDTH
        storage = {"chunks": FRAME_CHUNKS, "compression": "gzip"}
    shape = (length, width)
    dates = DATES[variant]

    days = np.concatenate([[0], np.cumsum(rng.choice([12, 12, 12, 12, 24], dates - 1))])
    names = [
        (datetime.date(2019, 1, 5) + datetime.timedelta(int(d))).strftime("%Y%m%d") for d in days
    ]
    pairs = [(a, a + n) for a in range(dates) for n in (1, 2, 3) if a + n < dates]
    pairs = sorted(pairs + [(a, a + 25) for a in range(5, 70, 12)])
    baseline = rng.normal(0, 60, dates)

    y, x = np.meshgrid(np.linspace(0, 1, length), np.linspace(0, 1, width), indexing="ij")
    rate = 25 * np.exp(-((x - 0.6) ** 2 + (y - 0.4) ** 2) / 0.04)  # radians per year
    phase = np.empty((dates, *shape), np.float32)
    for k in range(dates):
        a, b, c = rng.uniform(2, 12, 3)
        phase[k] = rate * days[k] / 365.25 + 2 * np.sin(a * x + c) * np.cos(b * y - c)
    quality = rng.uniform(0.45, 0.98, shape)

    ref_y, ref_x = length // 2, width // 8
    quality[ref_y, ref_x] = 0.98
    strip = np.zeros(shape, int)  # 1 to 4: which lost burst covers the pixel
    edge = max(1, round(0.04 * length))
    strip[:edge] = 1 + (4 * np.arange(width)) // width
    lost = rng.random((len(pairs), 5)) < 0.03
    lost[:, 0] = False
    loss = np.where(rng.random(shape) < 0.042, rng.uniform(0.02, 0.25, shape), 0)
    loss[ref_y, ref_x] = 0

    with h5py.File(folder / "inputs/ifgramStack.h5", "w") as f:
        f["date"] = np.array([[names[a], names[b]] for a, b in pairs], "S8")
        f["bperp"] = np.array([baseline[b] - baseline[a] for a, b in pairs], np.float32)
        f["dropIfgram"] = np.ones(len(pairs), bool)
        unw = np.empty((len(pairs), *shape), np.float32)
        coh = np.empty_like(unw)
        for m, (a, b) in enumerate(pairs):
            c = quality * (0.4 + 0.6 * np.exp(-(days[b] - days[a]) / 150))
            c = (c + rng.normal(0, 0.04, shape)).clip(0.02, 0.99)
            noise = rng.normal(size=shape) * np.sqrt((1 - c * c) / (80 * c * c)).clip(0, 1.8)
            coh[m] = c
            unw[m] = phase[b] - phase[a] + noise + rng.uniform(-20, 20)
            unw[m][lost[m][strip] | (rng.random(shape) < loss)] = np.nan
        for name, data in (("unwrapPhase", unw), ("coherence", coh)):
            f.create_dataset(name, data=data, maxshape=(None, *shape), **storage)
        attrs = dict(
            FILE_TYPE="ifgramStack",
            LENGTH=length,
            WIDTH=width,
            UNIT="radian",
            WAVELENGTH=0.05546576,
            ALOOKS=4,
            RLOOKS=20,
            REF_Y=ref_y,
            REF_X=ref_x,
            PROCESSOR="isce",
            PLATFORM="sen",
        )
        f.attrs.update({key: str(value) for key, value in attrs.items()})

    case = {
        "about": f"Inversion workload '{variant}': {dates} dates, {len(pairs)} pairs, "
        f"{length} x {width}",
        "source": "benches/peers/inversion.py",
        "graph": "inversion.jsonnet",
        "args": {
            "input": "inputs/ifgramStack.h5",
            "weight_func": "var" if variant == "var" else "no",
        },
        "output": "out",
    }
    (folder / "case.json").write_text(json.dumps(case, indent=1) + "\n")


def clock(owner, name, totals):
    """Add the time spent in owner.name to totals[name]."""
    inner = getattr(owner, name)
    totals[name] = 0.0

    def timed(*args, **kwargs):
        start = time.perf_counter()
        try:
            return inner(*args, **kwargs)
        finally:
            totals[name] += time.perf_counter() - start

    setattr(owner, name, timed)


def run(folder):
    os.environ.setdefault("MPLBACKEND", "Agg")
    from importlib.metadata import version

    import mintpy.cli.ifgram_inversion as cli
    import mintpy.ifgram_inversion as step

    args = json.loads((folder / "case.json").read_text())["args"]
    out = folder / "mintpy"
    out.mkdir(exist_ok=True)
    totals = {}
    clock(step, "run_ifgram_inversion_patch", totals)
    clock(step.ifgramStack, "read", totals)
    command = [
        str(folder / args["input"]),
        "-w",
        args["weight_func"],
        "-o",
        *(str(out / name) for name in OUTPUTS),
    ]
    with open(out / "log.txt", "w") as log, contextlib.redirect_stdout(log):
        began = time.perf_counter()
        cli.main(command)
        seconds = time.perf_counter() - began

    arrays = {}
    for name, datasets in OUTPUTS.items():
        with h5py.File(out / name, "r") as f:
            for dataset in datasets:
                data = f[dataset][()]
                arrays[f"{name}:{dataset}"] = data.view(data.dtype.str)
    np.savez(folder / "expected.npz", **arrays)
    print(
        json.dumps(
            {
                "seconds": seconds,
                "kernel_seconds": totals["run_ifgram_inversion_patch"] - totals["read"],
                "pixels": arrays["numInvIfgram.h5:mask"].size,
                "peer": f"MintPy {version('mintpy')}",
            }
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["make", "run"])
    parser.add_argument("dir", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--variant", choices=list(PIXELS), default="unweighted")
    args = parser.parse_args()
    if args.command == "make":
        make(args.dir, args.scale, args.variant)
    else:
        run(args.dir)


if __name__ == "__main__":
    main()
