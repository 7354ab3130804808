#!/usr/bin/env python3
"""NumPy/SciPy version of the adc-to-spng graph for ProtoDUNE-HD APA 0.

    python spng_numpy.py INPUT.npz OUTPUT.npz [--model roi.ts] [--dump DIR]

Follows docs/nodes.md. Data files are looked up on WIRECELL_PATH. torch is
needed only with --model; without it U and V use their threshold ROIs, as W does.
--dump writes DIR/<Type>.<name>.npy for the first frame, one file per graph node
that changes values. Times are summed over frames and leave out the dump.
"""

import argparse
import bz2
import json
import os
import time
from collections import Counter
from contextlib import contextmanager
from fractions import Fraction

import numpy as np
from scipy import fft

F32 = np.float32
WIRES, FIELDS = "protodunehd-wires-larsoft-v1.json.bz2", "dune-garfield-1d565.json.bz2"
TICK, NTICKS, ROLL, REBIN = 500.0, 6000, 128, 4
GAIN, SHAPING, ADC_SCALE = 2.2430470818e-12, 2200.0, -11702857142.857143
VIEW_WPIDS = [[-9, 1], [-10, 2], [4, 12]]
GROUPS = [
    ("v0c2f1f0", 0, [-9, 1]),
    ("v1c2f1f0", 1, [-10, 2]),
    ("v2c0f0", 2, [4]),
    ("v2c0f1", 2, [12]),
]
# Filters are lists of (kind, scale, power).
CHANNEL_FILTERS = [
    [("lowpass", scale, 2)]
    for scale in (0.42314218766081724, 0.42314218766081724, 5.641895835477563)
]
LOW = [
    ("lowpass", 148.788e-6, 3.76194),
    ("lowpass", 159.6568e-6, 4.36125),
    ("lowpass", 136.23e-6, 3.35324),
]
TIME_FILTERS = [
    {
        "gauss": [("lowpass", 120e-6, 2)],
        "wiener": [LOW[v], ("highpass", 80e-6, 2)],
        "dnnroi": [LOW[v], ("highpass", 2e-6, 2)],
    }
    for v in (0, 1)
]
TIME_FILTERS.append({"gauss": [("lowpass", 120e-6, 2)], "wiener": [LOW[2]]})
NSIGMA = [3, 3, 5]


def load_json(name):
    for folder in ["."] + os.environ.get("WIRECELL_PATH", "").split(":"):
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            with (bz2.open if path.endswith(".bz2") else open)(path, "rb") as f:
                return json.load(f)
    raise SystemExit(f"{name} is not on WIRECELL_PATH")


# ---- kernels


def faster_size(n):
    """Smallest size >= n with no prime factor above 7."""
    m = n
    for p in (2, 3, 5, 7):
        while m % p == 0:
            m //= p
    return n if m == 1 else faster_size(n + 1)


def filter_spectrum(freq, filters, ignore_baseline):
    f, out = np.abs(freq), np.ones(len(freq))
    for kind, scale, power in filters:
        if kind == "flat":
            out *= scale
        else:
            x = (f / scale) ** power
            out *= np.exp(-0.5 * x) if kind == "lowpass" else 1 - np.exp(-x)
    if ignore_baseline:
        out[0] = 0
    return out.astype(F32)


def cold_elec(t, gain, shaping):
    r = t / shaping
    a, b, c = 1.19361 * r, 2.5928 * r, 2.59281 * r
    h = (
        4.31054 * np.exp(-2.94809 * r)
        + np.exp(-2.82833 * r) * (1.524912 * np.sin(a) - 5.2404 * np.cos(a))
        + np.exp(-2.40318 * r)
        * (0.464924 * (np.cos(b) + np.cos(c)) - 0.327684 * (np.sin(b) + np.sin(c)))
    )
    return np.where((t > 0) & (t < 10000), 10.12 * gain * h, 0)


def wire_average(plane):
    """Mean current over each wire's region, rows in order of wire offset."""
    table = {}
    for path in (p["PathResponse"] for p in plane["paths"]):
        key = int(path["pitchpos"] / (0.01 * plane["pitch"]))
        current = np.array(path["current"]["array"]["elements"], F32).astype(float)
        for k in (key, -key):
            table[k] = (table[k] + current) / 2 if k in table else current
    keys = sorted(table)
    x = np.array(keys) / 100
    edges = np.r_[-np.inf, (x[1:] + x[:-1]) / 2, np.inf]
    wires = np.unique(np.round(x - 0.001 * np.sign(x)))[:, None]
    overlap = np.minimum(edges[1:], wires + 0.5) - np.maximum(edges[:-1], wires - 0.5)
    return overlap.clip(0) @ np.array([table[k] for k in keys])


def resample(x, ratio, norm="interpolation"):
    """Fourier resampling of the last axis; ratio = output rate / input rate."""
    ratio, n = Fraction(ratio).limit_denominator(10000), x.shape[-1]
    if ratio == 1:
        return x
    padded = -(-n // ratio.denominator) * ratio.denominator
    m = int(padded * ratio)
    spec = fft.rfft(x, padded)
    if m > padded and padded % 2 == 0:
        spec[..., -1] *= 0.5
    return fft.irfft(spec, m) * (m / n) ** {"inter": 1, "energ": 0.5}.get(norm[:5].lower(), 0)


def response(fields, plane_index, gain, shaping, duration, period, scale):
    """Field response * electronics response: (wires, ticks), centre wire in row 0."""
    plane = next(
        p["PlaneResponse"] for p in fields["planes"] if p["PlaneResponse"]["planeid"] == plane_index
    )
    fine = round(fields["period"])
    current = wire_average(plane)
    n = int(duration / fine)
    elec = cold_elec((np.arange(n) + 0.5) * duration / n, gain, shaping)
    both = resample(np.array([np.convolve(row, elec) for row in current]), fine / period)
    return np.roll(both, (len(both) + 1) // 2, 0) * fine * scale


def response_spectrum(resp, shape):
    rows, front = np.zeros((shape[0], resp.shape[1])), (len(resp) + 1) // 2
    rows[:front], rows[shape[0] - len(resp) + front :] = resp[:front], resp[front:]
    return fft.rfft2(rows, shape)


def decon_kernel(resp, filters, shape):
    num = filter_spectrum(fft.fftfreq(shape[0]), filters, False)[:, None]
    den = response_spectrum(resp, shape)
    return np.divide(num, den, out=np.zeros_like(den), where=den != 0).astype(np.complex64)


# ---- geometry


class Plane:
    """One wire plane of one face after all corrections; points are (z, y)."""

    def __init__(self, store, index):
        wires = [store["wires"][i]["Wire"] for i in store["planes"][index]["Plane"]["wires"]]
        ends = np.array(
            [
                [[store["points"][w[e]]["Point"][k] for k in "zyx"] for e in ("tail", "head")]
                for w in wires
            ]
        )
        mid, span = ends.mean(1)[:, :2], ends[:, 1] - ends[:, 0]
        along_z = abs(span[0, 0]) > 0.9999 * np.linalg.norm(span[0])
        key = mid[:, int(along_z)]
        order = np.argsort(mid @ (mid[len(key) - 1 - key[::-1].argmax()] - mid[key.argmin()]))
        mid, span = mid[order], span[order]
        span[span[:, 0] > 0 if along_z else span[:, 1] < 0] *= -1
        along = span.sum(0)[:2] / np.linalg.norm(span.sum(0)[:2])
        normal = np.array([along[1], -along[0]])
        self.n, step = len(mid), (mid[-1] - mid[0]) @ normal / (len(mid) - 1)
        self.pitch, self.normal = abs(step), normal * np.sign(step)
        wanted = mid[self.n // 2] @ self.normal + (np.arange(self.n) - self.n // 2) * self.pitch
        mid = mid + (wanted - mid @ self.normal)[:, None] * self.normal
        half = np.linalg.norm(span, axis=1)[:, None] / 2 * along
        self.tail, self.head, self.edge = mid - half, mid + half, wanted[0] - self.pitch / 2
        self.wire_channels = np.array([wires[i]["channel"] for i in order])
        self.channels = self.wire_channels[[wires[i]["segment"] == 0 for i in order]]

    def coordinate(self, points):
        """Pitch coordinate: wire k lies at k + 0.5."""
        return (points @ self.normal - self.edge) / self.pitch


def anode_faces(store, ident):
    anode = next(a["Anode"] for a in store["anodes"] if a["Anode"]["ident"] == ident)
    return [[Plane(store, p) for p in store["faces"][f]["Face"]["planes"]] for f in anode["faces"]]


def channels_of(faces, wpids):
    return np.concatenate(
        [faces[abs(w) >> 3 & 1][(abs(w) & 7) // 2].channels[:: 1 if w > 0 else -1] for w in wpids]
    )


def face_cells(U, V, W):
    """(u, v, w) wire indices of every cell of one face."""
    lo, hi = (
        np.sort(np.ceil([V.coordinate(U.tail), V.coordinate(U.head)]), 0).clip(0, V.n).astype(int)
    )
    count = hi - lo
    u = np.repeat(np.arange(U.n), count)
    v = np.arange(count.sum()) + np.repeat(lo - (count.cumsum() - count), count)
    corner = np.linalg.solve([U.normal, V.normal], [U.edge + u * U.pitch, V.edge + v * V.pitch]).T
    return u, v, np.rint(W.coordinate(corner)).clip(0, W.n - 1).astype(int)


def rows_of(channels, wanted):
    order = np.argsort(channels)
    return order[np.searchsorted(channels, wanted, sorter=order)]


def cell_rows(faces, view_wpids):
    """(3, ncells) tensor rows of every cell."""
    channels = [channels_of(faces, w) for w in view_wpids]
    used = sorted({abs(w) >> 3 & 1 for wpids in view_wpids for w in wpids})
    return np.hstack(
        [
            [
                rows_of(ch, p.wire_channels)[i]
                for ch, p, i in zip(channels, faces[f], face_cells(*faces[f]), strict=False)
            ]
            for f in used
        ]
    )


def cell_partners(cells, view):
    """For each row of a view that has cells: (row, rows in the next view, rows in the last)."""
    cells = np.roll(cells, -view, 0)
    cells = cells[:, np.argsort(cells[0], kind="stable")]
    return [
        (c[0, 0], c[1], c[2]) for c in np.split(cells, np.flatnonzero(np.diff(cells[0])) + 1, 1)
    ]


# ---- nodes


def cell_views(uvw, view, partners):
    """(mp2, mp3) images of one view, with ticks packed 64 to a word."""
    n = uvw[0].shape[-1]
    a, b = (
        np.packbits(np.pad(uvw[(view + k) % 3], ((0, 0), (0, -n % 64))), 1).view(np.uint64)
        for k in (1, 2)
    )
    both = np.zeros((len(uvw[view]), a.shape[1]), np.uint64)
    for row, i, j in partners:
        both[row] = np.bitwise_or.reduce(a[i] & b[j])
    both = np.unpackbits(both.view(np.uint8), 1, n).view(bool)
    return np.stack([both & ~uvw[view], both & uvw[view]])


def low_median(x):
    k = (x.shape[-1] - 1) // 2
    return np.partition(x, k)[..., k, None]


def fit(x, n):
    """Cut or zero-pad the end of the last axis."""
    return (
        x[..., :n]
        if n <= x.shape[-1]
        else np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, n - x.shape[-1])])
    )


def rebaseline_zero(x, zeros=2, min_size=1, shrink=0, remove_small=False, remove_negative=False):
    """Subtract from each ROI along the last axis the line through its end samples."""
    out, n, zeros = x.copy().ravel(), x.shape[-1], max(zeros, 1)
    live = np.flatnonzero(out != 0)
    if len(live):
        cut = np.flatnonzero((np.diff(live) > zeros) | (np.diff(live // n) > 0))
        first, last = live[np.r_[0, cut + 1]], live[np.r_[cut, -1]]
        # A run of zeros too short to separate stays in the ROI at a row's end as well.
        lead, trail = first % n, n - 1 - last % n
        first = first - np.where(lead < zeros, lead, 0) + shrink
        last = last + np.where(trail < zeros, trail, 0) - shrink
        first, last = first[first <= last], last[first <= last]
        size = last - first + 1
        roi = np.repeat(np.arange(len(size)), size)
        k = np.arange(size.sum()) - (size.cumsum() - size)[roi]
        at = first[roi] + k
        slope = (out[last] - out[first]) / np.maximum(size - 1, 1).astype(F32)
        line = out[first][roi] + slope[roi] * k.astype(F32)
        out[at] = np.where((size > min_size)[roi], out[at] - line, 0 if remove_small else out[at])
    return (np.maximum(out, 0) if remove_negative else out).reshape(x.shape)


# ---- the graph


class Graph:
    def __init__(self, model=None, dump=None):
        self.seconds, self.dump, self.kernels, self.model = Counter(), dump, {}, None
        with self.stage("setup: geometry"):
            faces = anode_faces(load_json(WIRES)["Store"], 0)
            self.channels = [channels_of(faces, wpids) for _, _, wpids in GROUPS]
            cells = cell_rows(faces, VIEW_WPIDS)
            self.partners = [cell_partners(cells, v) for v in (0, 1)]
        with self.stage("setup: response"):
            fields = load_json(FIELDS)["FieldResponse"]
            self.responses = [
                response(fields, v, GAIN, SHAPING, 50000, TICK, ADC_SCALE) for v in range(3)
            ]
        if model:
            with self.stage("setup: model"):
                import torch

                self.torch, self.model = torch, torch.jit.load(model, "cpu")

    @contextmanager
    def stage(self, name):
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    def node(self, kind, name, function):
        with self.stage(kind):
            x = function()
        if self.dump:
            np.save(os.path.join(self.dump, f"SPNG{kind}.{name}.npy"), x)
        return x

    def decon(self, name, view, adc):
        resp = self.responses[view]
        shape = (
            len(adc) if view < 2 else faster_size(len(adc) + len(resp) - 1),
            faster_size(adc.shape[1] + resp.shape[1] - 1),
        )
        if (view, shape) not in self.kernels:
            with self.stage("setup: kernels"):
                self.kernels[view, shape] = decon_kernel(resp, CHANNEL_FILTERS[view], shape)

        def run():
            spec = fft.rfft2(adc - low_median(adc), shape)
            spec *= self.kernels[view, shape]
            return fft.irfft2(spec, shape, overwrite_x=True)[: len(adc)]

        return self.node("KernelConvolve", f"tpc0_group_{name}_PRE", run)

    def time_filters(self, view, x):
        n = x.shape[1]
        with self.stage("KernelConvolve"):
            spec = fft.rfft(x)
        return {
            tag: self.node(
                "KernelConvolve",
                f"tpc0v{view}_{tag}_PRE",
                lambda: fit(
                    np.roll(
                        fft.irfft(spec * filter_spectrum(fft.rfftfreq(n, TICK), filters, True), n),
                        ROLL,
                        1,
                    ),
                    NTICKS,
                ),
            )
            for tag, filters in TIME_FILTERS[view].items()
        }

    def forward(self, x):
        with self.torch.no_grad():
            return self.model(self.torch.from_numpy(x)).numpy()

    def __call__(self, groups):
        """ADC tensors of the four groups -> signal tensors of the three views."""
        node = self.node
        u, v, w0, w1 = (
            self.decon(name, view, adc)
            for (name, view, _), adc in zip(GROUPS, groups, strict=False)
        )
        w = node(
            "Reduce", "tpc0tpc0_group_v2c0f0_PRE-tpc0_group_v2c0f1_PRE", lambda: np.vstack([w0, w1])
        )
        views = [self.time_filters(i, x) for i, x in enumerate((u, v, w))]
        tight = []
        for i, view in enumerate(views):
            x = node(
                "Resampler",
                f"tpc0_downsample4_v{i}_tight_PRE",
                lambda: resample(view["wiener"], 1 / REBIN),
            )
            tight.append(
                node(
                    "Threshold",
                    f"tpc0_cross_v{i}_PRE",
                    lambda: x > NSIGMA[i] * x.std(1, ddof=1, keepdims=True) + 1,
                )
            )
        signals = []
        for i, view in enumerate(views):
            roi, p = tight[i], f"tpc0v{i}_"
            if i < 2:
                mp = node(
                    "CellViews", f"tpc0_PRE.{i}", lambda: cell_views(tight, i, self.partners[i])
                )
                x = node(
                    "Rebinner",
                    p + "rebin4_dense_PRE",
                    lambda: np.maximum.reduce([view["dnnroi"][:, k::REBIN] for k in range(REBIN)]),
                )
                x = node("Transform", p + "scale_dnnroi_dense_PRE", lambda: x * F32(0.00025))
                x = node("Reduce", p + "cat_PRE", lambda: np.concatenate([x[None], mp]))
                if self.model is not None:
                    x = node(
                        "TensorForward",
                        p + "dnnroi_fwd_FWD",
                        lambda: self.forward(x.swapaxes(1, 2)[None]),
                    )
                    roi = node(
                        "Threshold",
                        p + "dnnroi_roi_FWD",
                        lambda: np.ascontiguousarray((x[0, 0] > 0.5).T),
                    )
            roi = node("Rebinner", p + "unbin4_UNBIN", lambda: roi.repeat(REBIN, 1))
            x = node("Reduce", p + "applyroi_APPLY", lambda: view["gauss"] * roi)
            signals.append(node("Rebaseliner", p + "applyroi_APPLY", lambda: rebaseline_zero(x)))
        return signals


def main():
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    cli.add_argument("input")
    cli.add_argument("output")
    cli.add_argument("--model")
    cli.add_argument("--dump")
    args = cli.parse_args()
    if args.dump:
        os.makedirs(args.dump, exist_ok=True)
    with fft.set_workers(-1):
        graph, source, out = Graph(args.model, args.dump), np.load(args.input), {}
        for key in (k[len("frame_") :] for k in source.files if k.startswith("frame_")):
            with graph.stage("read"):
                frame, channels, info = (
                    source[f"{part}_{key}"] for part in ("frame", "channels", "tickinfo")
                )
                groups = []
                for wanted in graph.channels:
                    there = np.isin(wanted, channels)
                    groups.append(np.zeros((len(wanted), frame.shape[1]), F32))
                    groups[-1][there] = frame[rows_of(channels, wanted[there])]
            signals = graph(groups)
            graph.dump = None
            with graph.stage("write"):
                channels, ident = np.concatenate(graph.channels), key.rsplit("_", 1)[1]
                order = np.argsort(channels)
                out[f"frame_*_{ident}"] = np.vstack(signals)[order]
                out[f"channels_*_{ident}"] = channels[order].astype(np.int32)
                out[f"tickinfo_*_{ident}"] = info
    with graph.stage("write"):
        np.savez_compressed(args.output, **out)
    for name, seconds in [*graph.seconds.items(), ("total", sum(graph.seconds.values()))]:
        print(f"{seconds:8.3f} s  {name}")


if __name__ == "__main__":
    main()
