#!/usr/bin/env python3
"""Benchmark peer for the InsarMask node: the mask of docs/insar.md in vectorised NumPy.

    insar_mask.py make DIR [--scale X] [--variant noisy|smooth]
    insar_mask.py run DIR

`make` writes two RSLC files, two ENVI offset rasters and case.json.  X scales
the pixel count.  Variant `noisy` is the recipe of isce3 issue 354: at scale 1 it
has 6840 x 10581 pixels (1.2 GB) and the mask's CRC-32 is 0x295ba19b.  Variant
`smooth` has slowly varying offsets and compressed exception masks, as real
products do.  `run` writes DIR/expected.npz and prints one JSON line.

Needs numpy and h5py.
"""

import argparse
import json
import time
import zlib
from pathlib import Path

import h5py
import numpy as np

SWATHS = "science/LSAR/RSLC/swaths"
BLOCK_PIXELS = 1 << 15  # keeps the temporaries in cache


def write_rslc(path, lines, samples, intervals, exceptions):
    with h5py.File(path, "w") as f:
        swaths = f.create_group(SWATHS)
        swaths["zeroDopplerTime"] = 40000.0 + np.arange(lines) / 1520.0
        swaths["zeroDopplerTimeSpacing"] = 1 / 1520.0
        band = swaths.create_group("frequencyA")
        band["slantRange"] = 900000.0 + 3.122838104 * np.arange(samples)
        band["numberOfSubSwaths"] = np.uint8(len(intervals))
        for n, table in enumerate(intervals, 1):
            band[f"validSamplesSubSwath{n}"] = table
        if exceptions is not None:
            band.create_dataset(
                "inputDataExceptionMask",
                data=exceptions,
                compression="gzip",
                compression_opts=1,
                chunks=(min(512, lines), min(512, samples)),
            )


def write_envi(path, lines, samples, rows):
    """rows(first, count) gives that many lines of the raster."""
    with open(path, "wb") as f:
        for first in range(0, lines, 256):
            rows(first, min(256, lines - first)).astype("<f8").tofile(f)
    path.with_suffix(".hdr").write_text(
        f"ENVI\nsamples = {samples}\nlines   = {lines}\nbands   = 1\n"
        "header offset = 0\nfile type = ENVI Standard\ndata type = 5\n"
        "interleave = bsq\nbyte order = 0\n"
    )


def make(folder, scale, variant):
    folder.mkdir(parents=True, exist_ok=True)
    lines, samples = (max(8, round(n * scale**0.5)) for n in (6840, 10581))
    rng = np.random.default_rng(0)
    edges = np.linspace(0, samples, 4).astype(np.int64)
    intervals = []
    for n in range(3):
        ends = [edge + rng.integers(-20, 20, lines) for edge in edges[n : n + 2]]
        intervals.append(np.stack(ends, axis=1).clip(0, samples).astype(np.int32))

    for name in ("reference.h5", "secondary.h5"):
        exceptions = None
        if variant == "smooth":
            exceptions = np.zeros((lines, samples), np.uint8)
            for bit in range(8):
                y, x = rng.integers(lines), rng.integers(samples)
                exceptions[y : y + lines // 2, x : x + samples // 20 + 1] |= 1 << bit
        write_rslc(folder / name, lines, samples, intervals, exceptions)

    x = np.arange(samples) / samples
    for name, base in (("range.off", 37.3), ("azimuth.off", -112.6)):

        def rows(first, count):
            if variant == "noisy":
                return rng.normal(0.0, 3.0, (count, samples))
            y = np.arange(first, first + count)[:, None] / lines
            return base * scale**0.5 + 6 * x - 2 * y + np.sin(40 * x) * np.cos(30 * y)

        write_envi(folder / name, lines, samples, rows)

    case = {
        "about": f"InSAR mask workload '{variant}', {lines} x {samples}",
        "source": "benches/peers/insar_mask.py",
        "graph": "insar-mask.jsonnet",
        "args": {
            "reference": "reference.h5",
            "secondary": "secondary.h5",
            "range_offset": "range.off",
            "azimuth_offset": "azimuth.off",
        },
        "output": "mask.npz",
    }
    (folder / "case.json").write_text(json.dumps(case, indent=1) + "\n")


class Swath:
    """The tables of one RSLC, padded with a last line that no sample is on."""

    def __init__(self, path):
        with h5py.File(path, "r") as f:
            band = f[SWATHS]["frequencyA"]
            self.lines = len(f[SWATHS]["zeroDopplerTime"])
            self.samples = len(band["slantRange"])
            self.bounds = []
            for n in range(1, int(band["numberOfSubSwaths"][()]) + 1):
                table = band[f"validSamplesSubSwath{n}"][()].astype(np.int32)
                table = np.vstack([table.clip(0, self.samples), np.zeros((1, 2), np.int32)])
                self.bounds.append((table[:, 0].copy(), table[:, 1].copy()))
            flags = band.get("inputDataExceptionMask")
            self.flags = None if flags is None else flags[()].astype(np.uint8, copy=False)

    def number(self, line, sample):
        # Read as unsigned, a negative line is large and lands on the padding.
        line = np.minimum(line.view(np.uint32), self.lines).astype(np.intp)
        out = np.zeros(np.broadcast_shapes(line.shape, sample.shape), np.uint8)
        for n, (start, end) in enumerate(self.bounds, 1):
            hit = (sample >= start.take(line)) & (sample < end.take(line)) & (out == 0)
            out += hit.view(np.uint8) * np.uint8(n)
        return out

    def flags_at(self, line, sample):
        inside = (line.view(np.uint32) < self.lines) & (sample.view(np.uint32) < self.samples)
        flat = line.astype(np.intp) * self.samples + sample
        return self.flags.take(flat, mode="clip") * inside


def mask_rows(ref, sec, first, az_off, rg_off):
    """The mask of whole reference lines from `first` on, for finite offsets."""
    i = np.arange(first, first + len(az_off), dtype=np.int32)[:, None]
    j = np.arange(ref.samples, dtype=np.int32)[None, :]
    y, x = i + az_off, j + rg_off
    digits = ref.number(i, j) * np.uint8(10)
    digits += sec.number((y + 0.5).astype(np.int32), (x + 0.5).astype(np.int32))
    if ref.flags is None and sec.flags is None:
        return digits
    out = digits.astype(np.uint32)
    if ref.flags is not None:
        out |= ref.flags[first : first + len(az_off)].astype(np.uint32) << 16
    if sec.flags is not None:
        flags = sec.flags_at(np.rint(y).astype(np.int32), np.rint(x).astype(np.int32))
        out |= flags.astype(np.uint32) << 8
    return out


def run(folder):
    began = time.perf_counter()
    ref, sec = Swath(folder / "reference.h5"), Swath(folder / "secondary.h5")
    mask = np.empty((ref.lines, ref.samples), np.uint32)
    step = max(1, BLOCK_PIXELS // ref.samples)
    kernel = 0.0
    with open(folder / "azimuth.off", "rb") as az, open(folder / "range.off", "rb") as rg:
        for first in range(0, ref.lines, step):
            az_off, rg_off = (
                np.fromfile(f, "<f8", step * ref.samples).reshape(-1, ref.samples) for f in (az, rg)
            )
            start = time.perf_counter()
            mask[first : first + step] = mask_rows(ref, sec, first, az_off, rg_off)
            kernel += time.perf_counter() - start
    np.savez(folder / "expected.npz", mask=mask)
    seconds = time.perf_counter() - began
    print(
        json.dumps(
            {
                "seconds": seconds,
                "kernel_seconds": kernel,
                "pixels": mask.size,
                "crc": f"{zlib.crc32(mask):#010x}",
                "peer": f"NumPy {np.__version__}",
            }
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["make", "run"])
    parser.add_argument("dir", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--variant", choices=["noisy", "smooth"], default="noisy")
    args = parser.parse_args()
    if args.command == "make":
        make(args.dir, args.scale, args.variant)
    else:
        run(args.dir)


if __name__ == "__main__":
    main()
