#!/usr/bin/env python3
"""PyMUST as the peer of beamform.jsonnet. Needs numpy, scipy and pymust.

  beamform.py make DIR [--scale X] [--side N]
  beamform.py run DIR

Power Doppler of 200 frames of 5 plane waves, 128 channels and 1024 int16 samples (262 MB), in
ensembles of 50, on N x N pixels with f-number 1. --scale multiplies the frames. `run` writes
DIR/expected.npz and prints one JSON line.
"""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

CHANNELS = 128
ENSEMBLE = 50
PROBE = {"fs": 20e6, "fc": 5e6, "pitch": 3e-4}
ANGLES = np.radians([-6, -3, 0, 3, 6])
SOUND_SPEED = 1540.0


def make(options: argparse.Namespace) -> None:
    frames = round(200 * options.scale)
    shape = (frames, len(ANGLES), CHANNELS, 1024)
    rf = np.random.default_rng(0).integers(-999, 999, shape, np.int16)
    paths = np.outer(np.sin(ANGLES), np.arange(CHANNELS) * PROBE["pitch"])
    delays = (paths - paths.min(1, keepdims=True)) / SOUND_SPEED
    options.dir.mkdir(parents=True, exist_ok=True)
    scipy.io.savemat(options.dir / "scan.mat", {"RF": rf.T, "param": PROBE | {"TXdelay": delays}})
    grid = {"x": [-0.015, 0.015, options.side], "z": [0.005, 0.035, options.side]}
    common = {"mode": "power", "f_number": 1}
    case: dict[str, Any] = {
        "graph": "beamform.jsonnet",
        "args": {"input": "scan.mat", "grid": grid, "ensemble": ENSEMBLE, **common},
        "output": "out.npz",
        "frames": frames,
        # PyMUST also tries points between the elements for a transmit's time.
        "compare": {"image": {"tol": 0.02, "outliers": 0.01}},
    }
    if options.scale <= 1:
        np.savez(options.dir / "rf.npz", rf=rf)
        layout = {"input": "rf.npz", "angles": ANGLES.tolist(), "channels_trailing": True}
        case["older"] = {"graph": "plane-wave.jsonnet", "args": layout | PROBE | grid | common}
    (options.dir / "case.json").write_text(json.dumps(case, indent=1) + "\n")


def run(options: argparse.Namespace) -> None:
    import pymust

    grid = json.loads((options.dir / "case.json").read_text())["args"]["grid"]
    start = time.perf_counter()
    file = scipy.io.loadmat(options.dir / "scan.mat", simplify_cells=True)
    rf = file["RF"]
    x, z = np.meshgrid(np.linspace(*grid["x"]), np.linspace(*grid["z"]))
    param = pymust.utils.Param(PROBE | {"Nelements": CHANNELS, "c": SOUND_SPEED, "fnumber": 1})
    # An imaginary size asks for the matrix of IQ data.
    size = 1j * np.array(rf.shape[:2])
    matrices = [pymust.dasmtx(size, x, z, own[None], param) for own in file["param"]["TXdelay"]]
    images = []
    for first in range(0, rf.shape[-1], ENSEMBLE):
        iq = 0
        for angle, matrix in enumerate(matrices):
            records = rf[:, :, angle, first : first + ENSEMBLE].astype(np.float32)
            baseband = pymust.rf2iq(records, PROBE["fs"], PROBE["fc"])
            iq = iq + matrix @ baseband.reshape(-1, ENSEMBLE, order="F")
        images.append((np.abs(iq) ** 2).mean(1).reshape(x.shape, order="F"))
    np.savez(options.dir / "expected.npz", image=np.array(images, np.float32))
    print(json.dumps({"seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["make", "run"])
    parser.add_argument("dir", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--side", type=int, default=128)
    options = parser.parse_args()
    {"make": make, "run": run}[options.command](options)
