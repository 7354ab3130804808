"""Generated workloads, their peers, and how to run wcflow on them."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
WCFLOW = str(ROOT / "target" / "release" / "wcflow")
EVENTS = 10
THREADS = len(os.sched_getaffinity(0))


def measure(words: list[str], folder: Path) -> tuple[float, float, str]:
    """Wall seconds, peak resident MiB and standard output of one process."""
    start = time.perf_counter()
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, text=True) as child:
        printed = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(words)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024, printed


def make_spng(folder: Path, events: int) -> None:
    """Simulated events stored as Wire-Cell stores them, and a small model that smooths."""
    import numpy as np
    import torch

    simulate = ["run", "simulate.jsonnet", "-q", "-A", "detname=pdhd", "-A", f"events={events}"]
    subprocess.run([WCFLOW, *simulate], cwd=folder, check=True)
    with np.load(folder / "adc.npz") as file:
        arrays: dict[str, Any] = {
            k: np.asfortranarray(v, "f4") if v.ndim == 2 else v for k, v in file.items()
        }
    np.savez_compressed(folder / "adc.npz", **arrays)
    first, last = (
        torch.nn.Conv2d(3, 3, (5, 3), padding="same"),
        torch.nn.Conv2d(3, 1, (3, 1), padding="same"),
    )
    for layer, weight, bias in [(first, 0.03, 0.0), (last, 1.0, -2.0)]:
        torch.nn.init.constant_(layer.weight, weight)
        torch.nn.init.constant_(layer.bias, bias)
    model = torch.nn.Sequential(first, torch.nn.ReLU(), last, torch.nn.Sigmoid())
    torch.jit.trace(model, torch.zeros(1, 3, 8, 8)).save(str(folder / "roi.ts"))
    args = {"input": "adc.npz", "model": "roi.ts"}
    case = {"graph": "adc-to-spng.jsonnet", "args": args, "output": "out.npz"}
    (folder / "case.json").write_text(json.dumps(case))


@dataclass
class Workload:
    name: str
    peer: str
    options: list[str]
    kernel: str
    """The type of the node that does the arithmetic."""

    def script(self) -> list[str]:
        return [sys.executable, str(ROOT / "benches" / "peers" / self.peer)]

    def make(self, parent: Path, scale: int = 1) -> Path:
        """In a child, since a process's peak memory starts at its parent's."""
        folder = parent / f"{self.name}-generated-{scale}"
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "case.json").exists():
            by_peer = [*self.script(), "make", ".", "--scale", str(scale), *self.options]
            own = [sys.executable, __file__, ".", str(scale * EVENTS)]
            measure(own if self.name == "spng" else by_peer, folder)
        return folder

    def run_peer(self, folder: Path) -> dict[str, Any]:
        """Its own timing, which leaves out its start-up. It writes `expected.npz`."""
        if self.name == "spng":
            words = [*self.script(), "adc.npz", "expected.npz", "--model", "roi.ts"]
            _, mib, printed = measure(words, folder)
            return {"seconds": float(printed.splitlines()[-1].split()[0]), "peak_mib": mib}
        _, mib, printed = measure([*self.script(), "run", "."], folder)
        return {**json.loads(printed.splitlines()[-1]), "peak_mib": mib}

    def run(self, folder: Path, scratch: Path, *flags: str) -> dict[str, float]:
        case, report = json.loads((folder / "case.json").read_text()), scratch / "report.json"
        words = [WCFLOW, "run", case["graph"], "-q", "--report", str(report), *flags]
        for key, value in {**case["args"], "output": str(scratch / case["output"])}.items():
            words += ["--tla-code", f"{key}={json.dumps(value)}"]
        seconds, mib, _ = measure(words, folder)
        nodes = [n for n in json.loads(report.read_text())["nodes"] if n["type"] == self.kernel]
        own = {key: sum(node[key] for node in nodes) for key in ("wall_s", "core_s")}
        return {"seconds": seconds, "peak_mib": mib, **own}


WORKLOADS = [
    Workload("spng", "spng_numpy.py", [], "TensorForward"),
    Workload("mask", "insar_mask.py", [], "InsarMask"),
    Workload("inversion", "inversion.py", ["--variant", "unweighted"], "Inversion"),
    Workload("inversion-var", "inversion.py", ["--variant", "var"], "Inversion"),
    Workload("overlap", "overlap.py", ["--case", "production"], "Overlap"),
    Workload("overlap-72", "overlap.py", ["--case", "modes72"], "Overlap"),
    Workload("das", "das.py", ["--case", "batch32"], "DAS"),
    Workload("das-1", "das.py", ["--case", "batch1"], "DAS"),
]


def command_line(description: str) -> tuple[list[Workload], Path, int]:
    """The chosen workloads, the folder for their data, and the number of runs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--dir", type=Path, default=Path(tempfile.gettempdir(), "wcflow-bench"))
    parser.add_argument("--repeat", type=int, default=15)
    options = parser.parse_args()
    known = {workload.name: workload for workload in WORKLOADS}
    if not set(options.workloads) <= set(known):
        parser.error(f"the workloads are {', '.join(known)}")
    chosen = [known[name] for name in options.workloads or known]
    return chosen, options.dir.resolve(), options.repeat


if __name__ == "__main__":
    make_spng(Path(sys.argv[1]), int(sys.argv[2]))
