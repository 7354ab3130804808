#!/usr/bin/env python3
"""Check and time wcflow on a device, from inside the archive of scripts/bundle.py.

    check_device.py [--device gpu] [--output device.json] [--only PART...]

It uses this Python's own PyTorch 2.11 and NumPy, and ends within five minutes. It exits with 0
only if every part has ended and passed.
"""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

DEADLINE = time.monotonic() + 285
HERE = Path(__file__).resolve().parent
WCFLOW = str(HERE / "bin" / "wcflow")
HDF5_FAMILIES = {"insar-mask", "inversion"}
WAYS = ["fused", "chain", "plain", "cpu"]
# What a part has found. "passed" is always there.
Findings = dict[str, Any]


def run(words: list[str], kernels: str = "fused", folder: Path | None = None) -> Findings:
    """Runs a command until the deadline at most."""
    environment = {**os.environ, "WCFLOW_KERNELS": kernels}
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        words, cwd=folder, env=environment, start_new_session=True, **pipes
    ) as child:
        try:
            printed, errors = child.communicate(timeout=max(DEADLINE - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            printed, errors = child.communicate()
            errors += "\nit was stopped at the time limit"
    if child.returncode:
        print(f"FAILED: {' '.join(words)}\n{printed[-1500:]}{errors[-1500:]}", flush=True)
    return {"passed": child.returncode == 0, "printed": printed.splitlines(), "errors": errors}


def self_checks(device: str) -> Findings:
    return run([WCFLOW, "devices", "--check", device])


def tests(device: str) -> Findings:
    # The machine code has been read where the bundle was made.
    return run([str(HERE / "bin" / "device-tests"), "-q", "--skip", "compiling::"])


def cases(device: str) -> Findings:
    families = sorted(HERE.glob("cases/*/"))
    skipped = [] if families else ["all cases, which need --reference when bundling"]
    if importlib.util.find_spec("h5py") is None:
        skipped += [
            f"{own.name}, which needs h5py" for own in families if own.name in HDF5_FAMILIES
        ]
        families = [family for family in families if family.name not in HDF5_FAMILIES]
    for what in skipped:
        print(f"SKIPPED: {what}")
    checker = [sys.executable, str(HERE / "tools" / "check_cases.py"), WCFLOW]
    # Several at once, since each process pays for starting CUDA.
    folders = [case.parent for family in families for case in sorted(family.rglob("case.json"))]
    with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as pool:
        runs = pool.map(lambda folder: run([*checker, str(folder), "--device", device]), folders)
        found = {
            str(folder.relative_to(HERE)): own for folder, own in zip(folders, runs, strict=True)
        }
    return {"passed": all(own["passed"] for own in found.values()), "skipped": skipped, **found}


def print_table(title: str, columns: dict[str, dict[str, float]]) -> None:
    print(f"\n{title:24}" + "".join(f"{name:>13}" for name in columns))
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        cells = [f"{own[row]:13.3f}" if row in own else " " * 13 for own in columns.values()]
        print(f"{row:24}" + "".join(cells), flush=True)


def workloads(device: str) -> Findings:
    script = [sys.executable, str(HERE / "device_workloads.py")]
    runs = {way: run([*script, way, device]) for way in WAYS}
    times = {way: json.loads(own["printed"][-1]) for way, own in runs.items() if own["passed"]}
    for start in ("resident", "from_host"):
        columns = {
            way: {name: own[start] for name, own in found.items() if start in own}
            for way, found in times.items()
        }
        print_table(f"ms, {start}", columns)
    errors = {way: own["errors"] for way, own in runs.items() if not own["passed"]}
    return {"passed": not errors, "milliseconds": times, "errors": errors}


def save_model(path: Path) -> None:
    """An untrained network with the interface of the ROI model."""
    import torch

    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 3, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(3, 1, 1)]
    torch.nn.init.constant_(layers[2].bias, -0.5)
    model = torch.nn.Sequential(*layers, torch.nn.Sigmoid())
    torch.jit.trace(model.eval(), torch.zeros(1, 3, 8, 8)).save(str(path))


def by_node_type(report: Any, events: int) -> dict[str, float]:
    """Milliseconds an event. Each node's slowest call is left out, since that one warms up."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for node in report["nodes"]:
        seconds[node["type"]] += (node["wall_s"] - node["slowest_s"]) / (events - 1)
    seconds["(transfers)"] = sum(transfer["wall_s"] for transfer in report["transfers"]) / events
    return {kind: 1e3 * own for kind, own in seconds.items() if own > 0}


def event(device: str) -> Findings:
    """adc-to-spng on simulated events, with each of its two finders."""
    events, ticks = (2, 200) if device == "torch-cpu" else (5, 6000)
    found: Findings = {"passed": True}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_model(folder / "roi.ts")
        size = ["-A", f"events={events}", "-A", f"nticks={ticks}"]
        found["passed"] = run([WCFLOW, "run", "simulate.jsonnet", *size], folder=folder)["passed"]
        job = [
            WCFLOW,
            "run",
            "adc-to-spng.jsonnet",
            "-A",
            "input=adc.npz",
            "-A",
            "detname=generated",
        ]
        for finder in ("model=roi.ts", "roi=adaptive"):
            columns = {}
            for way, place, kernels in [
                ("fused", device, "fused"),
                ("chain", device, "chain"),
                ("cpu", "cpu", "chain"),
            ]:
                words = [*job, "-A", finder, "--device", place, "--report", "report.json"]
                if run(words, kernels, folder)["passed"]:
                    report = json.loads((folder / "report.json").read_text())
                    columns[way] = by_node_type(report, events)
                else:
                    found["passed"] = False
            print_table(f"ms, {finder}", columns)
            found[finder] = columns
    return found


def model(device: str) -> Findings:
    """A U-Net on U and V, in both precisions, and how its results differ from the first's."""
    import numpy as np
    import torch
    import unet

    events, ticks, width = (2, 200, 4) if device == "torch-cpu" else (3, 6000, 64)
    columns: dict[str, dict[str, float]] = {}
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        torch.jit.script(unet.generated(width)).save(str(folder / "roi.ts"))
        size = [f"-Aevents={events}", f"-Anticks={ticks}"]
        run([WCFLOW, "run", "simulate.jsonnet", *size], folder=folder)
        job = [WCFLOW, "run", "adc-to-spng.jsonnet", "-Ainput=adc.npz", "-Adetname=generated"]
        job += ["-Amodel=roi.ts", "--tap=TensorForward:u_roi=tap.npz", "--report=report.json"]
        for place, half in itertools.product(["cpu", device], ["false", "true"]):
            if not run([*job, f"--device={place}", f"-Ahalf_precision={half}"], folder=folder)[
                "passed"
            ]:
                return {"passed": False}
            report = json.loads((folder / "report.json").read_text())
            results.append(np.load(folder / "tap.npz")["out0"])
            columns[place + (" 16" if half == "true" else "")] = {
                "ms an event": by_node_type(report, events)["TensorForward"],
                "largest error, 1e-3": 1e3 * float(abs(results[-1] - results[0]).max()),
                "% on the other side": 100
                * float(np.mean((results[-1] > 0.5) != (results[0] > 0.5))),
            }
    print_table("U-Net", columns)
    return {"passed": columns[device]["largest error, 1e-3"] < 1, **columns}


# The timings come before the long parts, and run alone.
PARTS: dict[str, Callable[[str], Findings]] = {
    "self-checks": self_checks,
    "workloads": workloads,
    "event": event,
    "model": model,
    "tests": tests,
    "cases": cases,
}
SIDE_BY_SIDE = ["tests", "cases"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--output", type=Path, default=Path("device.json"))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    import torch

    if not torch.__version__.startswith("2.11"):
        parser.error(f"this Python has PyTorch {torch.__version__}; the programs need 2.11")
    libraries = [str(Path(torch.__file__).parent / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, libraries))
    os.environ["PYTHON"] = sys.executable
    os.environ["WCFLOW_TEST_DEVICE"] = options.device
    os.environ["WCFLOW_TEST_PROGRAM"] = str(HERE / "bin" / "wcflow-torch")

    found = {"devices": run([WCFLOW, "devices"])}
    print(*found["devices"]["printed"], sep="\n")
    names = [name for name in PARTS if name in options.only]
    for group, threads in [(False, 1), (True, len(SIDE_BY_SIDE))]:
        chosen = [name for name in names if (name in SIDE_BY_SIDE) == group]
        with ThreadPoolExecutor(threads) as pool:
            results = pool.map(lambda name: PARTS[name](options.device), chosen)
            found.update(zip(chosen, results, strict=True))
    options.output.write_text(json.dumps(found, indent=1))
    print()
    for name, own in found.items():
        print(f"{name:12} {'passed' if own['passed'] else 'FAILED'}")
    return 0 if all(own["passed"] for own in found.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
