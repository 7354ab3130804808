"""Generated workloads, their peers, and how to run wcflow on them."""

from __future__ import annotations

import argparse
import importlib.util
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


class Failed(SystemExit):
    """A process failed. Unless it is caught, this ends the script with its message."""


@dataclass
class Usage:
    """What one whole process took."""

    seconds: float
    core_seconds: float
    """User and system."""
    peak_mib: float
    printed: str


def measure(words: list[str], folder: Path) -> Usage:
    start = time.perf_counter()
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, text=True) as child:
        printed = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise Failed(f"{' '.join(words)} failed")
    return Usage(
        seconds=time.perf_counter() - start,
        core_seconds=usage.ru_utime + usage.ru_stime,
        peak_mib=usage.ru_maxrss / 1024,
        printed=printed,
    )


def make_events(folder: Path, events: int) -> None:
    """Simulated events stored as Wire-Cell stores them, and their true charge."""
    import numpy as np

    simulate = ["run", "simulate.jsonnet", "-q", "-A", "detname=pdhd", "-A", f"events={events}"]
    subprocess.run([WCFLOW, *simulate], cwd=folder, check=True)
    with np.load(folder / "adc.npz") as file:
        arrays: dict[str, Any] = {
            k: np.asfortranarray(v, "f4") if v.ndim == 2 else v for k, v in file.items()
        }
    np.savez_compressed(folder / "adc.npz", **arrays)


def make_model(folder: Path) -> None:
    """A small model that smooths."""
    import torch

    first, last = (
        torch.nn.Conv2d(3, 3, (5, 3), padding="same"),
        torch.nn.Conv2d(3, 1, (3, 1), padding="same"),
    )
    for layer, weight, bias in [(first, 0.03, 0.0), (last, 1.0, -2.0)]:
        torch.nn.init.constant_(layer.weight, weight)
        torch.nn.init.constant_(layer.bias, bias)
    model = torch.nn.Sequential(first, torch.nn.ReLU(), last, torch.nn.Sigmoid())
    torch.jit.trace(model.eval(), torch.zeros(1, 3, 8, 8)).save(str(folder / "roi.ts"))


def make_unet(folder: Path) -> None:
    import torch
    import unet

    torch.jit.script(unet.generated()).save(str(folder / "roi.ts"))


def make_spng(name: str, folder: Path, events: int) -> None:
    make_events(folder, events)
    args = {"input": "adc.npz", "roi": "adaptive"}
    if name in MODELS:
        MODELS[name](folder)
        args = {"input": "adc.npz", "model": "roi.ts"}
    case: dict[str, Any] = {"graph": "adc-to-spng.jsonnet", "args": args, "output": "out.npz"}
    if name == "spng-unet":
        # Random weights leave many pixels near the threshold, where the peer's rounding decides.
        case["compare"] = {"frame_*_0": {"tol": 3e-4, "outliers": 0.01}}
    (folder / "case.json").write_text(json.dumps(case))


MODELS = {"spng": make_model, "spng-unet": make_unet}


def has_graph(program: str, graph: str) -> bool:
    return graph in subprocess.check_output([program, "graphs"], text=True).splitlines()


@dataclass
class Workload:
    name: str
    peer: str | None
    options: list[str]
    kernel: str
    """The type of the node that does the arithmetic."""
    needs: str = "numpy"
    """The least usual package that making its data needs."""

    def script(self) -> list[str]:
        assert self.peer, f"{self.name} has no peer"
        return [sys.executable, str(ROOT / "benches" / "peers" / self.peer)]

    def folder(self, parent: Path, scale: int = 1) -> Path:
        return parent / f"{self.name}-generated-{scale}"

    def can_make(self, parent: Path) -> bool:
        is_made = (self.folder(parent) / "case.json").exists()
        return is_made or importlib.util.find_spec(self.needs) is not None

    def make(self, parent: Path, scale: int = 1) -> Path:
        """In a child, since a process's peak memory starts at its parent's."""
        folder = self.folder(parent, scale)
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / "case.json").exists():
            return folder
        if self.name.startswith("spng"):
            events = scale * (1 if self.name == "spng-unet" else EVENTS)
            measure([sys.executable, __file__, self.name, ".", str(events)], folder)
        else:
            measure([*self.script(), "make", ".", "--scale", str(scale), *self.options], folder)
        return folder

    def run_peer(self, folder: Path) -> dict[str, Any]:
        """Its own timing, which leaves out its start-up. It writes `expected.npz`."""
        if self.name in MODELS:
            words = [*self.script(), "adc.npz", "expected.npz", "--model", "roi.ts"]
            usage = measure(words, folder)
            seconds = float(usage.printed.splitlines()[-1].split()[0])
            return {"seconds": seconds, "peak_mib": usage.peak_mib}
        usage = measure([*self.script(), "run", "."], folder)
        return {**json.loads(usage.printed.splitlines()[-1]), "peak_mib": usage.peak_mib}

    def run(
        self, folder: Path, scratch: Path, *flags: str, program: str = WCFLOW
    ) -> dict[str, float]:
        """The whole process's figures, and the kernel's `wall_s` and `core_s`."""
        case = json.loads((folder / "case.json").read_text())
        # A commit from before the job's graph may do the same job with another.
        if "older" in case and not has_graph(program, case["graph"]):
            case |= case["older"]
        report = scratch / "report.json"
        words = [program, "run", case["graph"], "-q", "--report", str(report), *flags]
        for key, value in {**case["args"], "output": str(scratch / case["output"])}.items():
            words += ["--tla-code", f"{key}={json.dumps(value)}"]
        usage = measure(words, folder)
        nodes = [n for n in json.loads(report.read_text())["nodes"] if n["type"] == self.kernel]
        own = {key: sum(node[key] for node in nodes) for key in ("wall_s", "core_s")}
        return {
            "seconds": usage.seconds,
            "core_seconds": usage.core_seconds,
            "peak_mib": usage.peak_mib,
            **own,
        }


WORKLOADS = [
    Workload("spng", "spng_numpy.py", [], "TensorForward", needs="torch"),
    Workload("spng-unet", "spng_numpy.py", [], "TensorForward", needs="torch"),
    Workload("spng-adaptive", None, [], "RoiFinder"),
    Workload("mask", "insar_mask.py", [], "InsarMask", needs="h5py"),
    Workload("inversion", "inversion.py", ["--variant", "unweighted"], "Inversion", needs="h5py"),
    Workload("inversion-var", "inversion.py", ["--variant", "var"], "Inversion", needs="h5py"),
    Workload("inversion-gzip", "inversion.py", ["--variant", "gzip"], "Inversion", needs="h5py"),
    Workload("overlap", "overlap.py", ["--case", "production"], "Overlap", needs="tidy3d"),
    Workload("overlap-72", "overlap.py", ["--case", "modes72"], "Overlap", needs="tidy3d"),
    Workload("das", "das.py", ["--case", "batch32"], "DAS", needs="numba"),
    Workload("das-1", "das.py", ["--case", "batch1"], "DAS", needs="numba"),
    Workload("beamform", "beamform.py", [], "DAS", needs="scipy"),
]


def argument_parser(description: str) -> argparse.ArgumentParser:
    """For the workloads, the folder of their data, and the number of runs."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--dir", type=Path, default=Path(tempfile.gettempdir(), "wcflow-bench"))
    parser.add_argument("--repeat", type=int, default=15)
    return parser


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """With `workloads` as `Workload`s, and an absolute `dir`."""
    options = parser.parse_args()
    known = {workload.name: workload for workload in WORKLOADS}
    if not set(options.workloads) <= set(known):
        parser.error(f"the workloads are {', '.join(known)}")
    if options.repeat < 1:
        parser.error(f"--repeat is {options.repeat}; expected at least 1")
    options.workloads = [known[name] for name in options.workloads or known]
    options.dir = options.dir.resolve()
    return options


if __name__ == "__main__":
    make_spng(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
