#!/usr/bin/env python3
"""CPU peers of the DAS node. Needs numpy, scipy, numba.

  das.py make DIR [--case batch32|batch1] [--scale X]
  das.py run DIR [--repeat N]

128 channels, 5 plane waves, 1024 complex64 samples, 256 x 256 pixels, f-number 1,
32 frames (168 MB) or one. --scale multiplies the number of pixels. `run` writes
DIR/expected.npz from the numba peer and prints one JSON line. Times are the
best of --repeat runs on NUMBA_NUM_THREADS threads, compilation excluded. Each
top-level figure is the best over the peers.

numba:  a parallel loop; receive delay and rotation are shared by the events,
        and frames are innermost when there are several.
sparse: a precomputed matrix, the method of PyMUST, but complex64 CSR and split
        over the threads. kernel_seconds leaves out the build; seconds has it.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import scipy.sparse

CASES = {"batch32": 32, "batch1": 1}
TILE = 64
ONE = np.float32(1)
now = time.perf_counter
jit = dict(fastmath=True, nogil=True, error_model="numpy")


def workload(batch, side, channels=128, samples=1024):
    fs, fc, c, pitch = 10e6, 5e6, 1540.0, 3e-4
    k = fs / c
    xe = (np.arange(channels) - (channels - 1) / 2) * pitch
    x, z = np.meshgrid(np.linspace(xe[0], xe[-1], side), np.linspace(5e-3, 50e-3, side))
    angles = np.radians([-10, -5, 0, 5, 10])[:, None, None]
    offsets = k * (x * np.sin(angles) + z * np.cos(angles) + abs(np.sin(angles)) * xe[-1])
    geometry = {
        "srcpos": np.outer(xe * k, [1, 0, 0]),
        "dstpos": np.stack([x, 0 * x, z], -1) * k,
        "offsets": offsets,
        "weights": np.full(offsets.shape, 0.2),
        "srcdir": np.tile([0, 0, 1, 2 / 5**0.5], (channels, 1)),
    }
    pairs = np.random.default_rng(1).standard_normal((batch, channels, 5, 2 * samples), np.float32)
    arrays = {name: a.astype(np.float32) for name, a in geometry.items()}
    return {"x": pairs.view(np.complex64), **arrays}, 2 * np.pi * fc / fs


def make(opt):
    side = max(4, round(256 * opt.scale**0.5))
    arrays, wavenum = workload(CASES[opt.case], side)
    opt.dir.mkdir(parents=True, exist_ok=True)
    np.savez(opt.dir / "input.npz", **arrays)
    # Outliers: a channel on the very edge of the cone may round either way.
    case = {
        "about": f"128 channels, 5 plane waves, {side} x {side} pixels, batch {CASES[opt.case]}",
        "graph": "das.jsonnet",
        "args": {"input": "input.npz", "wavenum": wavenum},
        "output": "out.npz",
        "compare": {"image": {"tol": 1e-3, "outliers": 1e-3}},
    }
    (opt.dir / "case.json").write_text(json.dumps(case, indent=1) + "\n")


@numba.njit(inline="always", **jit)
def receive(src, direction, dst, p, c):
    """Distance from channel c to pixel p, or -1 outside the channel's cone."""
    dx, dy, dz = dst[p, 0] - src[c, 0], dst[p, 1] - src[c, 1], dst[p, 2] - src[c, 2]
    r = np.sqrt(max(dx * dx + dy * dy + dz * dz, np.float32(1e-7)))
    along = dx * direction[c, 0] + dy * direction[c, 1] + dz * direction[c, 2]
    return r if along > direction[c, 3] * r else -ONE


@numba.njit(inline="always", **jit)
def turn(angle):
    return np.complex64(complex(np.cos(angle), np.sin(angle)))


@numba.njit(parallel=True, **jit)
def loop_single(x, src, direction, dst, offsets, gain, wavenum):
    channels, events, samples = x.shape
    out = np.zeros(len(dst), np.complex64)
    tiles, threads = (len(dst) + TILE - 1) // TILE, numba.get_num_threads()
    for thread in numba.prange(threads):
        for tile in range(thread, tiles, threads):  # interleaved: deep pixels cost more
            for c in range(channels):
                for p in range(tile * TILE, min(len(dst), tile * TILE + TILE)):
                    r = receive(src, direction, dst, p, c)
                    if r < 0:
                        continue
                    total = np.complex64(0)
                    for e in range(events):
                        t = offsets[p, e] + r
                        if 0 <= t < samples - 1:
                            k = np.uint32(t)
                            u, a, b = t - np.float32(k), x[c, e, k], x[c, e, k + np.uint32(1)]
                            total += gain[p, e] * np.complex64(
                                complex(
                                    a.real + u * (b.real - a.real), a.imag + u * (b.imag - a.imag)
                                )
                            )
                    out[p] += total * turn(wavenum * r)
    return out


@numba.njit(parallel=True, **jit)
def frames_innermost(x):
    batch, channels, events, samples = x.shape
    planes = np.empty((channels, events, samples, 2, batch), np.float32)
    for c in numba.prange(channels):
        for e in range(events):
            for k0 in range(0, samples, 16):
                for b in range(batch):
                    for k in range(k0, min(k0 + 16, samples)):
                        planes[c, e, k, 0, b], planes[c, e, k, 1, b] = (
                            x[b, c, e, k].real,
                            x[b, c, e, k].imag,
                        )
    return planes


@numba.njit(**jit)
def batch_tile(x, src, direction, dst, offsets, gain, wavenum, first, out):
    channels, events, samples, _, batch = x.shape
    count = min(TILE, len(dst) - first)
    re, im = np.zeros((count, batch), np.float32), np.zeros((count, batch), np.float32)
    for c in range(channels):
        for i in range(count):
            r = receive(src, direction, dst, first + i, c)
            if r < 0:
                continue
            rotation = turn(wavenum * r)
            for e in range(events):
                t = offsets[first + i, e] + r
                if 0 <= t < samples - 1:
                    k = np.uint32(t)
                    k1, u, g = k + np.uint32(1), t - np.float32(k), gain[first + i, e] * rotation
                    for b in range(batch):
                        vr = x[c, e, k, 0, b] + u * (x[c, e, k1, 0, b] - x[c, e, k, 0, b])
                        vi = x[c, e, k, 1, b] + u * (x[c, e, k1, 1, b] - x[c, e, k, 1, b])
                        re[i, b] += g.real * vr - g.imag * vi
                        im[i, b] += g.real * vi + g.imag * vr
    for b in range(batch):
        for i in range(count):
            out[b, first + i] = complex(re[i, b], im[i, b])


@numba.njit(parallel=True, **jit)
def loop_batch(x, src, direction, dst, offsets, gain, wavenum):
    out = np.empty((x.shape[-1], len(dst)), np.complex64)
    threads = numba.get_num_threads()
    for thread in numba.prange(threads):
        for first in range(thread * TILE, len(dst), threads * TILE):
            batch_tile(x, src, direction, dst, offsets, gain, wavenum, first, out)
    return out


@numba.njit(**jit)
def matrix_rows(samples, src, direction, dst, offsets, gain, wavenum):
    events = offsets.shape[1]
    most = 2 * len(dst) * len(src) * events
    values, columns = np.empty(most, np.complex64), np.empty(most, np.int32)
    starts, n = np.zeros(len(dst) + 1, np.int32), 0
    for p in range(len(dst)):
        for c in range(len(src)):
            r = receive(src, direction, dst, p, c)
            if r < 0:
                continue
            rotation = turn(wavenum * r)
            for e in range(events):
                t = offsets[p, e] + r
                if 0 <= t < samples - 1:
                    k = np.int32(t)
                    u, g = t - np.float32(k), gain[p, e] * rotation
                    columns[n] = (c * events + e) * samples + k
                    columns[n + 1] = columns[n] + 1
                    values[n], values[n + 1] = g * (ONE - u), g * u
                    n += 2
        starts[p + 1] = n
    return values[:n], columns[:n], starts


def geometry(z, wavenum):
    offsets, weights = (
        np.ascontiguousarray(z[k].reshape(len(z[k]), -1).T) for k in ("offsets", "weights")
    )
    phase = np.float32(wavenum) * offsets
    gain = (weights * np.cos(phase) + 1j * weights * np.sin(phase)).astype(np.complex64, copy=False)
    return z["srcpos"], z["srcdir"], z["dstpos"].reshape(-1, 3), offsets, gain, np.float32(wavenum)


def numba_peer(z, wavenum):
    start = now()
    x, args = z["x"], geometry(z, wavenum)
    image = loop_single(x[0], *args) if len(x) == 1 else loop_batch(frames_innermost(x), *args)
    return image, {"kernel_seconds": now() - start}


def sparse_peer(z, wavenum):
    start = now()
    x = z["x"]
    src, direction, dst, offsets, gain, wavenum = geometry(z, wavenum)

    def block(first):
        rows = slice(first, first + 1024)
        parts = matrix_rows(
            x.shape[-1], src, direction, dst[rows], offsets[rows], gain[rows], wavenum
        )
        return scipy.sparse.csr_matrix(parts, shape=(len(dst[rows]), x[0].size))

    with ThreadPoolExecutor(numba.get_num_threads()) as pool:
        blocks = list(pool.map(block, range(0, len(dst), 1024)))
        built = now()
        columns = x.ravel() if len(x) == 1 else np.ascontiguousarray(x.reshape(len(x), -1).T)
        image = np.ascontiguousarray(
            np.concatenate(list(pool.map(lambda m: m @ columns, blocks))).T
        )
    return image, {
        "kernel_seconds": now() - built,
        "build_seconds": built - start,
        "active_terms": sum(m.nnz for m in blocks) // 2 * len(x),
    }


def run(opt):
    args = json.loads((opt.dir / "case.json").read_text())["args"]
    peers, images = {}, {}
    for name, peer, output in (
        ("numba", numba_peer, "expected.npz"),
        ("sparse", sparse_peer, "sparse.npz"),
    ):
        for batch in (1, 2):
            peer(*workload(batch, 4, channels=4))  # compile
        runs = []
        for _ in range(opt.repeat):
            start = now()
            with np.load(opt.dir / args["input"]) as file:
                z = dict(file)
            image, times = peer(z, args["wavenum"])
            images[name] = image.reshape(len(z["x"]), *z["dstpos"].shape[:-1])
            np.savez(opt.dir / output, image=images[name])
            runs.append({"seconds": now() - start, **times})
        peers[name] = {key: min(r[key] for r in runs) for key in runs[0]}
    (opt.dir / "sparse.npz").unlink()
    apart = abs(images["numba"] - images["sparse"]) > 1e-3 * abs(images["numba"]).max()
    assert apart.mean() <= 1e-3, "the peers disagree"
    best = {key: min(p[key] for p in peers.values()) for key in ("seconds", "kernel_seconds")}
    terms = images["numba"].size * z["x"].shape[1] * z["x"].shape[2]
    print(json.dumps({**best, "terms": terms, "threads": numba.get_num_threads(), "peers": peers}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["make", "run"])
    parser.add_argument("dir", type=Path)
    parser.add_argument("--case", choices=CASES, default="batch32")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    {"make": make, "run": run}[options.command](options)
