#!/usr/bin/env python3
"""Time wcflow beside each peer and beside the machine's limit, and check its answers.

    benches/compare.py [WORKLOAD...] [--dir FOLDER] [--repeat N]

It needs the full build, a Python with benches/peers/requirements.txt, 6 GB in FOLDER, and for
spng ProtoDUNE-HD's files on WIRECELL_PATH. A peer runs once; wcflow's figures are medians.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from workloads import EVENTS, ROOT, THREADS, Workload, command_line

PIECE = 1 << 20
# Of 6250 real samples, or as much work, with the spectra shared.
FFTS_PER_EVENT = 16_000
# Two to interpolate a complex sample, and four to weight it.
FMAS_PER_TERM = 6


def check(folder: Path, scratch: Path) -> None:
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
    if name.startswith("das"):
        terms = peer["peers"]["sparse"]["active_terms"]
        return float(FMAS_PER_TERM * terms / limits()["float32_fma_per_s"])
    if name.startswith("overlap"):
        # Three real products in place of four, in float64.
        return float(peer["peers"]["gemm"]["flops"] * 3 / 4 / limits()["float32_fma_per_s"])
    return 0.0


def compare(workload: Workload, parent: Path, repeat: int) -> dict[str, Any]:
    folder = workload.make(parent)
    peer, runs = workload.run_peer(folder), []
    for index in range(repeat):
        with tempfile.TemporaryDirectory(dir=parent) as name:
            scratch = Path(name)
            runs.append(workload.run(folder, scratch))
            if index == repeat - 1:
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(check, folder, scratch).result()
                written = sum(path.stat().st_size for path in scratch.rglob("*.*"))
    ours = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    args = json.loads((folder / "case.json").read_text())["args"].values()
    read = [folder / value for value in args if (folder / str(value)).is_file()]
    row = {
        "peer s": peer["seconds"],
        "wcflow s": ours["seconds"],
        "speed-up": peer["seconds"] / ours["seconds"],
        "peer MiB": peer["peak_mib"],
        "wcflow MiB": ours["peak_mib"],
        "files s": file_seconds(read, written, parent),
        "arithmetic s": arithmetic_seconds(workload.name, folder, peer, ours),
    }
    if "kernel_seconds" in peer:
        row["node s"], row["kernel speed-up"] = (
            ours["wall_s"],
            peer["kernel_seconds"] / ours["wall_s"],
        )
    if "gemm" in peer.get("peers", {}):
        row["node / GEMM"] = ours["wall_s"] / peer["peers"]["gemm"]["kernel_seconds"]
    return row


def main() -> None:
    workloads, parent, repeat = command_line(__doc__)
    print(f"{THREADS} threads:", ", ".join(f"{k} {v:.3g}" for k, v in limits().items()))
    for workload in workloads:
        row = compare(workload, parent, repeat)
        print(f"{workload.name}:", ", ".join(f"{k} {v:.4g}" for k, v in row.items()), flush=True)


if __name__ == "__main__":
    main()
