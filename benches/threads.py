#!/usr/bin/env python3
"""Time each job on one thread and on all, beside what the processors allow.

    benches/threads.py [WORKLOAD...] [--dir FOLDER] [--repeat N]

It needs what compare.py does. A job so short that starting its process counts is timed again on a
larger input. The figures are medians of runs by turns. The gain is also given for the fastest
runs, which other work on the machine has disturbed least.
"""

from __future__ import annotations

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workloads import THREADS, Workload, argument_parser, parse_arguments

# Factors that make the start of the process, and the loading of libtorch, about 2% of a run.
LARGER = {"spng": 4, "inversion-var": 8, "overlap-72": 4, "das": 4, "das-1": 32}


def scaling(workload: Workload, parent: Path, scale: int, repeat: int) -> dict[str, float]:
    folder = workload.make(parent, scale)

    def seconds(threads: int) -> float:
        with tempfile.TemporaryDirectory(dir=parent) as scratch:
            return workload.run(folder, Path(scratch), "-t", str(threads))["seconds"]

    def side_by_side() -> float:
        """A one-thread run on every processor, which shows what they cost each other."""
        with ThreadPoolExecutor(THREADS) as pool:
            return statistics.mean(pool.map(seconds, [1] * THREADS))

    runs = [(seconds(1), side_by_side(), seconds(THREADS)) for _ in range(repeat)]
    alone, crowded, shared = map(statistics.median, zip(*runs, strict=True))
    least_alone, _, least_shared = map(min, zip(*runs, strict=True))
    return {
        "1 thread s": alone,
        "1 thread / all": alone / shared,
        "of the fastest": least_alone / least_shared,
        "gain from copies": THREADS * alone / crowded,
    }


def main() -> None:
    options = parse_arguments(argument_parser(__doc__))
    for workload in options.workloads:
        for scale in sorted({1, LARGER.get(workload.name, 1)}):
            row = scaling(workload, options.dir, scale, options.repeat)
            figures = ", ".join(f"{k} {v:.3g}" for k, v in row.items())
            print(f"{workload.name} x {scale}: {figures}", flush=True)


if __name__ == "__main__":
    main()
