#!/usr/bin/env python3
"""Time Wire-Cell's simulation and OmnibusSigProc by turns with the built-in graphs.

    benches/wire_cell.py FOLDER [--baseline PROGRAM] [--repeat N]

FOLDER has depos.npz, and the jobs depo-to-adc.jsonnet and sigproc.jsonnet, which take `input` and
`output`. PROGRAM, such as an earlier release, runs the graphs that they are compared with.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from pathlib import Path

from workloads import WCFLOW, measure


def by_turns(name: str, own: list[str], other: list[str], folder: Path, repeat: int) -> None:
    runs = [[measure(words, folder) for words in (own, other)] for _ in range(repeat + 1)][1:]
    cores = [statistics.median(run[side].core_seconds for run in runs) for side in (0, 1)]
    peak = max(run[0].peak_mib for run in runs)
    ratio = cores[0] / cores[1]
    print(f"{name}: {cores[0]:.2f} core s, {peak:.0f} MiB; {ratio:.2f} of {cores[1]:.2f} core s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--baseline", type=Path, default=Path(WCFLOW))
    parser.add_argument("--repeat", type=int, default=7)
    options = parser.parse_args()
    folder = options.folder.resolve()
    own = [WCFLOW, "run", "-q"]
    baseline = [str(options.baseline.resolve()), "run", "-q"]
    depos = folder / "depos.npz"

    job = [*own, str(folder / "depo-to-adc.jsonnet"), f"-Ainput={depos}", "-Aoutput=job.npz"]
    simulate = [*baseline, "simulate.jsonnet", "-Adetname=pdhd", f"-Adepos={depos}"]
    sigproc = [*own, str(folder / "sigproc.jsonnet"), "-Ainput=adc.npz", "-Aoutput=job.npz"]
    pairs = {
        "depo-to-adc": (job, simulate),
        "with fluctuation": ([*job, "--tla-code", "fluctuate=true"], simulate),
        "sigproc": (sigproc, [*own, "adc-to-spng.jsonnet", "-Ainput=adc.npz"]),
        "no input": ([*own, "adc-to-spng.jsonnet"], [*baseline, "adc-to-spng.jsonnet"]),
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, (first, second) in pairs.items():
            by_turns(name, first, second, Path(scratch), options.repeat)


if __name__ == "__main__":
    main()
