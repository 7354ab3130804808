#!/usr/bin/env python3
"""Time each workload in one way, and print the milliseconds as JSON. check_device.py runs this.

    device_workloads.py {fused,chain,plain,cpu} DEVICE

On torch-cpu the workloads are tiny, since that is only a rehearsal.
"""

from __future__ import annotations

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import wcflow

Array = Any
# A measure ends after so many calls, or after the call that passes so many seconds.
MAX_CALLS = 9
MAX_SECONDS = 0.5
# wcflow and plain PyTorch may differ by this share of the result's norm.
TOLERANCE = 5e-3


@dataclass
class Workload:
    name: str
    arrays: list[Array]
    own: Callable[..., Array]
    """Takes the arrays, and `device`."""
    plain: Callable[..., Array]
    """What a user of PyTorch would write. It takes the arrays as tensors."""


def noise(*shape: int, dtype: Any = torch.float32) -> Array:
    return torch.randn(shape, dtype=dtype).numpy()


def plain_das(x: Array, srcpos: Array, dstpos: Array, offsets: Array, weights: Array) -> Array:
    image = x.new_zeros(len(x), *dstpos.shape[:-1])
    for channel, place in enumerate(srcpos):
        times = offsets + (dstpos - place).norm(dim=-1)
        gains = weights * ((times >= 0) & (times < x.shape[-1] - 1)) * torch.exp(1j * times)
        early = times.clamp(0, x.shape[-1] - 2).long()
        events = torch.arange(len(times), device=x.device)[:, None, None]
        first = x[:, channel][:, events, early]
        second = x[:, channel][:, events, early + 1]
        image += ((first + (second - first) * (times - early)) * gains).sum(1)
    return image


def das(name: str, frames: int, shrink: int, **keys: Any) -> Workload:
    channels = 128 // shrink
    side = 256 // shrink
    srcpos = np.zeros((channels, 3), "f4")
    srcpos[:, 0] = np.linspace(-128, 128, channels)
    z, x = np.meshgrid(np.linspace(20, 276, side), np.linspace(-128, 128, side), indexing="ij")
    dstpos = np.stack([x, 0 * x, z], -1).astype("f4")
    offsets = np.stack([x * np.sin(a) + z * np.cos(a) for a in np.linspace(-0.2, 0.2, 5)])
    samples = noise(frames, channels, 5, 1024, dtype=torch.complex64)
    arrays = [samples, srcpos, dstpos, offsets.astype("f4"), np.ones(offsets.shape, "f4")]

    def own(*arrays: Array, device: str) -> Array:
        return wcflow.das(*arrays, wavenum=1.0, device=device, **keys)

    return Workload(name, arrays, own, plain_das)


def mask(shrink: int) -> Workload:
    lines = 4000 // shrink
    samples = 9000 // shrink
    edges = np.linspace(0, samples, 4).astype(int)
    tables = [np.tile([edges[n] + 2, edges[n + 1]], (lines, 1)) for n in range(3)]

    def own(across: Array, down: Array, device: str) -> Array:
        return wcflow.insar_mask(tables, tables, None, None, across, down, device=device)

    def plain(across: Array, down: Array) -> Array:
        bounds = torch.as_tensor(np.stack(tables), device=down.device)

        def swath(line: Array, sample: Array) -> Array:
            own = bounds[:, line.clamp(0, lines - 1)]
            holds = (own[..., 0] <= sample) & (sample < own[..., 1]) & (line >= 0) & (line < lines)
            return holds[0] + 2 * holds[1].int() + 3 * holds[2].int()

        line = torch.arange(lines, device=down.device)[:, None]
        sample = torch.arange(samples, device=down.device)
        other = swath((line + down + 0.5).long(), (sample + across + 0.5).long())
        return 10 * swath(line, sample) + other

    offsets = [noise(lines, samples, dtype=torch.float64) for _ in range(2)]
    return Workload("mask", offsets, own, plain)


def inversion(name: str, pixels: int, is_weighted: bool) -> Workload:
    dates = 60
    pairs = [(a, a + step) for a in range(dates) for step in (1, 2, 3) if a + step < dates]
    ends = np.diff(np.eye(dates)[np.array(pairs)], axis=1)[:, 0]
    years = np.full(dates - 1, 12 / 365.25)
    spans = -ends.cumsum(axis=1)[:, :-1] * years

    def own(y: Array, roots: Array = None, *, device: str) -> Array:
        return wcflow.invert_network(ends[:, 1:], spans, y, years, roots, device=device)[0][1:]

    def plain(y: Array, roots: Array = None) -> Array:
        design = torch.as_tensor(ends[:, 1:], dtype=y.dtype, device=y.device)
        if roots is None:
            return torch.linalg.pinv(design) @ y
        normal = (roots.T**2) @ (design[:, :, None] * design[:, None, :]).flatten(1)
        right = (design.T @ (y * roots**2)).T
        return torch.linalg.solve(normal.unflatten(1, (dates - 1, -1)), right).T

    arrays = [noise(len(pairs), pixels)]
    arrays += [0.3 + torch.rand(len(pairs), pixels).numpy()] * is_weighted
    return Workload(name, arrays, own, plain)


def overlap(shrink: int) -> Workload:
    side = 320 // shrink
    grid = {"x": np.arange(side), "y": np.arange(side), "f": [1.0]}

    def own(*fields: Array, device: str) -> Array:
        names = ("Ex", "Ey", "Hx", "Hy")
        left, right = [grid | dict(zip(names, fields[at : at + 4], strict=True)) for at in (0, 4)]
        return wcflow.outer_dot(left, right, device=device)

    def plain(*fields: Array) -> Array:
        widths = fields[0].real.new_ones(side)
        widths[[0, -1]] = 0.5
        areas = torch.outer(widths, widths)
        sums = [
            torch.einsum("fmxy,fnxy->fmn", fields[c].conj() * areas, fields[7 - c])
            for c in range(4)
        ]
        return (sums[0] - sums[1] - sums[2] + sums[3]) / 4

    fields = [noise(1, 48, side, side, dtype=torch.complex128) for _ in range(8)]
    return Workload("overlap", fields, own, plain)


def rebaseliner(shrink: int) -> Workload:
    def plain(x: Array) -> Array:
        ticks = torch.arange(x.shape[1], device=x.device)
        first = torch.where(x == 0, ticks + 1, 0).cummax(1)[0].clamp(max=len(ticks) - 1)
        last = torch.where(x == 0, ticks - 1, len(ticks) - 1).flip(1).cummin(1)[0].flip(1)
        start = x.gather(1, first)
        slope = (x.gather(1, last.clamp(min=0)) - start) / (last - first)
        return torch.where(x == 0, x, x - start - slope * (ticks - first))

    image = (9 + noise(2560 // shrink, 6000)) * (np.arange(6000) % 200 < 20)
    return Workload("rebaseliner", [image], wcflow.rebaseline, plain)


def workloads(shrink: int) -> Iterator[Workload]:
    torch.manual_seed(0)
    yield das("das", 32, shrink)
    yield das("das in float16", 32, shrink, use_fp16=True)
    yield das("das-1", 1, shrink)
    yield mask(shrink)
    yield inversion("inversion", 1_000_000 // shrink**2, is_weighted=False)
    yield inversion("inversion-var", 100_000 // shrink**2, is_weighted=True)
    yield overlap(shrink)
    yield rebaseliner(shrink)


def milliseconds(call: Callable[[], object]) -> float:
    """The median time of a call, with its work on the GPU, after one call to warm up."""
    times: list[float] = []
    while len(times) < 2 or (len(times) <= MAX_CALLS and sum(times[1:]) < MAX_SECONDS):
        start = time.perf_counter()
        call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


def measure(workload: Workload, way: str, device: str) -> dict[str, float]:
    arrays = workload.arrays
    if way == "cpu":
        return {"from_host": milliseconds(lambda: workload.own(*arrays, device="cpu"))}

    def upload() -> list[Array]:
        place = "cpu" if device == "torch-cpu" else device.replace("gpu", "cuda:").rstrip(":")
        return [torch.as_tensor(array, device=place) for array in arrays]

    tensors = upload()
    if way == "plain":
        return {
            "resident": milliseconds(lambda: workload.plain(*tensors)),
            "from_host": milliseconds(lambda: workload.plain(*upload()).cpu()),
        }
    want = workload.plain(*tensors).cpu().numpy()
    error = np.linalg.norm(workload.own(*arrays, device=device) - want) / np.linalg.norm(want)
    if not error < TOLERANCE:
        sys.exit(f"{workload.name}: the {way} kernel differs from plain PyTorch by {error:.2g}")
    return {
        "resident": milliseconds(lambda: workload.own(*tensors, device=device)),
        "from_host": milliseconds(lambda: workload.own(*arrays, device=device)),
    }


def main(way: str, device: str) -> None:
    os.environ["WCFLOW_KERNELS"] = "fused" if way == "fused" else "chain"
    shrink = 32 if device == "torch-cpu" else 1
    print(json.dumps({own.name: measure(own, way, device) for own in workloads(shrink)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
