#!/usr/bin/env python3
"""Time wcflow beside each peer and the machine's limit, or beside a commit, and check its answers.

    benches/compare.py [WORKLOAD...] [--dir FOLDER] [--repeat N] [--against COMMIT] [--[no-]peers]

It needs the full build, a Python with benches/peers/requirements.txt, 6 GB in FOLDER, and for
spng ProtoDUNE-HD's files on WIRECELL_PATH. A peer runs once; wcflow's figures are medians.
Without peers, a workload is skipped if making its data needs a package that is not installed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from commits import Build, build
from workloads import (
    EVENTS,
    ROOT,
    THREADS,
    WCFLOW,
    Failed,
    Workload,
    argument_parser,
    parse_arguments,
)

PIECE = 1 << 20
# Of 6250 real samples, or as much work, with the spectra shared.
FFTS_PER_EVENT = 16_000
# Two images of 800 by 1500. Winograd's method needs a quarter of 470,000 for each pixel.
UNET_FMAS = 2 * 800 * 1500 * 470_000 / 4
# Two to interpolate a complex sample, and four to weight it.
FMAS_PER_TERM = 6
# The largest magnitudes that `wcflow quality` may give in any view.
MAX_FIGURES = {"bias": 0.05, "spread": 0.07, "shape": 0.16, "fake": 0.02}
# What is compared with another commit, by its name in the table.
COSTS = {"s": "seconds", "core s": "core_seconds", "MiB": "peak_mib"}


def check_charge(folder: Path, scratch: Path) -> None:
    output = scratch / json.loads((folder / "case.json").read_text())["output"]
    printed = subprocess.check_output([WCFLOW, "quality", output, folder / "truth.npz"], text=True)
    for view, figures in json.loads(printed.splitlines()[-1]).items():
        for name, limit in MAX_FIGURES.items():
            if figures[name] is None or abs(figures[name]) > limit:
                raise SystemExit(f"{folder.name}: {view}'s {name} is {figures[name]}, past {limit}")


def check_arrays(folder: Path, scratch: Path) -> None:
    import h5py
    import numpy as np

    case = json.loads((folder / "case.json").read_text())
    output = scratch / case["output"]
    usual: dict[str, Any] = {"timeseries": 1e-4, "bperp": 1e-4, "temporalCoherence": 5e-4}
    for key, want in np.load(folder / "expected.npz").items():
        file, _, name = key.rpartition(":")
        rule = {"tol": 3e-4, "outliers": 1e-4} if key.startswith("frame_") else {}
        rule = case.get("compare", {key: rule or {"tol": usual.get(name, 0)}}).get(key)
        if rule is not None:
            got = h5py.File(output / file)[name][()] if file else np.load(output)[key]
            tolerance = rule.get("tol") and rule["tol"] * np.nanmax(abs(want))
            wrong = ~(abs(got - want) <= tolerance) if tolerance else got != want
            if got.shape != want.shape or wrong.mean() > rule.get("outliers", 0):
                raise SystemExit(f"{folder.name}: {key} differs from the peer's")


def file_seconds(read: list[Path], written: int, scratch: Path) -> float:
    """To read the inputs from the page cache and write as much as the outputs, on all threads."""

    def share(thread: int) -> None:
        piece = bytearray(PIECE)
        for path in read:
            with open(path, "rb", buffering=0) as file:
                for at in range(thread * PIECE, path.stat().st_size, THREADS * PIECE):
                    os.preadv(file.fileno(), [piece], at)
        with tempfile.TemporaryFile(dir=scratch, buffering=0) as file:
            for _ in range(written // PIECE // THREADS):
                file.write(piece)

    def once() -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(share, range(THREADS)))
        return time.perf_counter() - start

    return min(once() for _ in range(3))


def limits(*words: str) -> dict[str, float]:
    command = ["cargo", "bench", "--quiet", "--locked", "--workspace", "--bench", "limits", "--"]
    env = {**os.environ, "PATH": f"{os.environ['PATH']}:{ROOT}/.venv/bin"}
    rates: dict[str, float] = json.loads(
        subprocess.check_output([*command, *words], cwd=ROOT, env=env)
    )
    return rates


def arithmetic_seconds(name: str, folder: Path, peer: Any, ours: dict[str, float]) -> float:
    if name == "spng":
        rates = limits(str(folder / "adc.npz"))
        ffts = EVENTS * FFTS_PER_EVENT / rates["ffts_of_6250_per_s"]
        return ffts + rates["inflate_s"] + ours["core_s"] / THREADS
    if name == "spng-unet":
        return UNET_FMAS / limits()["float32_fma_per_s"]
    if name.startswith("das"):
        terms = peer["peers"]["sparse"]["active_terms"]
        return float(FMAS_PER_TERM * terms / limits()["float32_fma_per_s"])
    if name.startswith("overlap"):
        # Three real products in place of four, in float64.
        return float(peer["peers"]["gemm"]["flops"] * 3 / 4 / limits()["float32_fma_per_s"])
    return 0.0


def check(workload: Workload, folder: Path, scratch: Path) -> None:
    if workload.peer is None:
        check_charge(folder, scratch)
    elif (folder / "expected.npz").exists():
        with ProcessPoolExecutor(1) as pool:
            pool.submit(check_arrays, folder, scratch).result()
    else:
        print(f"{workload.name}: the answer is not checked, since its peer has not run")


def warm_up(workload: Workload, folder: Path) -> int:
    """Runs once, which fills the caches, and checks the answer. Gives the bytes written."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        scratch = Path(name)
        workload.run(folder, scratch)
        check(workload, folder, scratch)
        return sum(path.stat().st_size for path in scratch.rglob("*.*"))


def run_once(workload: Workload, folder: Path, program: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        return workload.run(folder, Path(scratch), program=program)


def can_run(workload: Workload, folder: Path, other: Build) -> bool:
    """A commit may be older than a workload. This run also warms it up."""
    try:
        run_once(workload, folder, other.wcflow)
    except Failed:
        print(f"{workload.name}: {other.label} cannot run it")
        return False
    return True


def medians(
    workload: Workload, folder: Path, programs: list[str], repeat: int
) -> dict[str, dict[str, float]]:
    """By program. They run by turns, and take turns to go first, so that drift hits all alike."""
    runs: dict[str, list[dict[str, float]]] = {program: [] for program in programs}
    for index in range(repeat):
        for program in reversed(programs) if index % 2 else programs:
            runs[program].append(run_once(workload, folder, program))
    return {
        program: {key: statistics.median(run[key] for run in own) for key in own[0]}
        for program, own in runs.items()
    }


def beside_peer(
    workload: Workload, folder: Path, peer: Any, ours: dict[str, float], written: int
) -> dict[str, float]:
    case = json.loads((folder / "case.json").read_text())
    args = case["args"].values()
    read = [
        folder / value for value in args if isinstance(value, str) and (folder / value).is_file()
    ]
    row = {
        "peer s": peer["seconds"],
        "speed-up": peer["seconds"] / ours["seconds"],
        "peer MiB": peer["peak_mib"],
        "files s": file_seconds(read, written, folder.parent),
        "arithmetic s": arithmetic_seconds(workload.name, folder, peer, ours),
    }
    if "frames" in case:
        row["peer frames/s"] = case["frames"] / peer["seconds"]
        row["wcflow frames/s"] = case["frames"] / ours["seconds"]
    if "kernel_seconds" in peer:
        row["node s"] = ours["wall_s"]
        row["kernel speed-up"] = peer["kernel_seconds"] / ours["wall_s"]
    if "gemm" in peer.get("peers", {}):
        row["node / GEMM"] = ours["wall_s"] / peer["peers"]["gemm"]["kernel_seconds"]
    return row


def beside_commit(label: str, theirs: dict[str, float], ours: dict[str, float]) -> dict[str, float]:
    row = {f"{label} {name}": theirs[key] for name, key in COSTS.items()}
    return row | {f"{name} / {label}'s": ours[key] / theirs[key] for name, key in COSTS.items()}


def compare(
    workload: Workload, parent: Path, repeat: int, with_peer: bool, other: Build | None
) -> dict[str, float]:
    folder = workload.make(parent)
    peer = workload.run_peer(folder) if with_peer and workload.peer else None
    written = warm_up(workload, folder)
    if other and not can_run(workload, folder, other):
        other = None
    figures = medians(workload, folder, [WCFLOW, other.wcflow] if other else [WCFLOW], repeat)
    ours = figures[WCFLOW]
    row = {f"wcflow {name}": ours[key] for name, key in COSTS.items()}
    if peer:
        row |= beside_peer(workload, folder, peer, ours, written)
    if other:
        row |= beside_commit(other.label, figures[other.wcflow], ours)
    return row


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument(
        "--against", metavar="COMMIT", help="build this commit once in FOLDER, and time it by turns"
    )
    parser.add_argument(
        "--peers",
        action=argparse.BooleanOptionalAction,
        help="time the peers and the machine's limits (default: only without --against)",
    )
    options = parse_arguments(parser)
    with_peers = options.against is None if options.peers is None else options.peers
    other = None if options.against is None else build(options.against, options.dir)

    rates = limits() if with_peers else {}
    print(", ".join([f"{THREADS} threads", *(f"{k} {v:.3g}" for k, v in rates.items())]))
    for workload in options.workloads:
        if not with_peers and not workload.can_make(options.dir):
            print(f"{workload.name}: skipped, since making its data needs {workload.needs}")
            continue
        row = compare(workload, options.dir, options.repeat, with_peers, other)
        print(f"{workload.name}:", ", ".join(f"{k} {v:.4g}" for k, v in row.items()), flush=True)


if __name__ == "__main__":
    main()
