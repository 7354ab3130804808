#!/usr/bin/env python3
"""Check and time wcflow on a device, from inside the archive of scripts/bundle.py.

    check_device.py [--device gpu] [--events 10]

It uses this Python's own PyTorch 2.11, and exits with 0 only if every check passed.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).resolve().parent
WCFLOW = str(HERE / "bin" / "wcflow")
HDF5_FAMILIES = {"insar-mask", "inversion"}


def passes(title: str, words: list[str]) -> bool:
    print(f"\n== {title}", flush=True)
    return subprocess.run(words).returncode == 0


def check_cases(device: str) -> bool:
    families = sorted(HERE.glob("cases/*"))
    if not families or importlib.util.find_spec("numpy") is None:
        print("\nSKIPPED: the cases, which need --reference when bundling, and NumPy here")
        return True
    if importlib.util.find_spec("h5py") is None:
        print(f"\nSKIPPED: the cases of {', '.join(sorted(HDF5_FAMILIES))}, which need h5py")
        families = [family for family in families if family.name not in HDF5_FAMILIES]
    checker = [sys.executable, str(HERE / "tools" / "check_cases.py"), WCFLOW]
    return passes("cases", [*checker, *map(str, families), "--device", device])


def save_model(path: Path) -> None:
    """An untrained network with the interface of the ROI model."""
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 3, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(3, 1, 1)]
    torch.nn.init.constant_(layers[2].bias, -0.5)
    model = torch.nn.Sequential(*layers, torch.nn.Sigmoid())
    torch.jit.trace(model.eval(), torch.zeros(1, 3, 8, 8)).save(str(path))


def run_spng(device: str, events: int, folder: Path) -> Any:
    words = [WCFLOW, "run", "adc-to-spng.jsonnet", "-q", "-A", f"events={events}"]
    words += ["-A", "model=roi.ts", "--device", device, "--report", "report.json"]
    subprocess.run(words, cwd=folder, check=True)
    return json.loads((folder / "report.json").read_text())


def benchmark(device: str, events: int) -> None:
    print(f"\n== adc-to-spng, {events} simulated events: ms of node time an event", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        save_model(Path(scratch) / "roi.ts")
        reports = [run_spng(name, events, Path(scratch)) for name in ("cpu", device)]
    columns: list[dict[str, float]] = []
    for report in reports:
        seconds = dict.fromkeys((node["type"] for node in report["nodes"]), 0.0)
        for node in report["nodes"]:
            seconds[node["type"]] += node["wall_s"]
        seconds["(transfers)"] = sum(transfer["wall_s"] for transfer in report["transfers"])
        columns.append({**seconds, "(whole process)": report["wall_s"]})
    print(f"{'':20}{'cpu':>10}{device:>12}{'ratio':>8}")
    for kind, host in columns[0].items():
        other = columns[1][kind]
        ratio = f"{host / other:8.2f}" if other else ""
        print(f"{kind:20}{1e3 * host / events:10.1f}{1e3 * other / events:12.1f}{ratio}")
    counts: Counter[str] = Counter()
    for transfer in reports[1]["transfers"]:
        counts["uploads" if transfer["from"] == "cpu" else "downloads"] += transfer["count"]
    counts["host reads"] = sum(node["host_reads"] for node in reports[1]["nodes"])
    print("an event:", ", ".join(f"{count / events:g} {what}" for what, count in counts.items()))
    print(f"peak host memory: {reports[1]['peak_rss_bytes'] / 2**20:.0f} MiB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--events", type=int, default=10)
    options = parser.parse_args()
    if not torch.__version__.startswith("2.11"):
        parser.error(f"this Python has PyTorch {torch.__version__}; the programs need 2.11")
    libraries = [str(Path(torch.__file__).parent / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, libraries))
    os.environ["WCFLOW_TEST_DEVICE"] = options.device
    os.environ["WCFLOW_TEST_PROGRAM"] = str(HERE / "bin" / "wcflow-torch")

    results = [
        passes("devices", [WCFLOW, "devices"]),
        passes("device kernels against CPU kernels", [str(HERE / "bin" / "device-tests"), "-q"]),
        check_cases(options.device),
    ]
    try:
        benchmark(options.device, options.events)
    except subprocess.CalledProcessError:
        results.append(False)
    print("\nall checks passed" if all(results) else "\nFAILED")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
