#!/usr/bin/env python3
"""Time the Python functions beside their nodes, and two Dask workers beside one.

    benches/python_api.py [--dir FOLDER]

It needs what compare.py does, with the wheel installed.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import wcflow
import wcflow.dask
from distributed import Client, LocalCluster
from workloads import WORKLOADS

# A Rebaseliner that must leave its input as it is, like the function.
SHARED_INPUT = """
local wc = import 'wcflow.libsonnet';
function(input, output) wc.main(wc.pipeline([
  wc.source('ArraySource', data={ filename: input, arrays: ['in0'] }),
  wc.fanout('both', 2),
  wc.beside([wc.node('Rebaseliner'), wc.fanout('kept', 1)]),
  wc.fanin('Reduce', 'sum', 2, { operation: 'sum' }),
  wc.sink('ArraySink', data={ filename: output, arrays: ['out0'] }),
]))
"""


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def beside(name: str, timed: Callable[[], float], kind: str, graph: str, **args: Any) -> None:
    """By turns, so that both meet the same load on the machine."""
    own, node = [], []
    for _ in range(11):
        # The first call would share the machine with the clearing away of the graph's files.
        timed()
        own.append(timed())
        with tempfile.TemporaryDirectory() as scratch:
            nodes = wcflow.run(graph, progress=False, output=f"{scratch}/o.npz", **args)["nodes"]
        node.append(sum(n["wall_s"] for n in nodes if n["type"] == kind))
    times = [statistics.median(values) for values in (own, node)]
    print(f"{name}: {times[0]:.4f} s, its node {times[1]:.4f} s, ratio {times[0] / times[1]:.2f}")


def on_workload(name: str, parent: Path, prepare: Callable[[Path], Callable[[], object]]) -> None:
    workload = next(workload for workload in WORKLOADS if workload.name == name)
    folder = workload.make(parent)
    case = json.loads((folder / "case.json").read_text())
    args = {k: folder / v if (folder / str(v)).is_file() else v for k, v in case["args"].items()}
    call = prepare(folder)
    beside(name, lambda: seconds(call), workload.kernel, case["graph"], **args)


def das(folder: Path) -> Callable[[], object]:
    arrays = dict(np.load(folder / "input.npz"))
    return lambda: wcflow.das(**arrays, wavenum=np.pi)


def overlap(folder: Path) -> Callable[[], object]:
    import tidy3d

    sets = [tidy3d.ModeSolverData.from_file(folder / f"{side}.hdf5") for side in ("left", "right")]
    return lambda: wcflow.outer_dot(*sets)


def mask(folder: Path) -> Callable[[], object]:
    band = h5py.File(folder / "reference.h5")["science/LSAR/RSLC/swaths/frequencyA"]
    tables = [band[f"validSamplesSubSwath{n}"][()] for n in (1, 2, 3)]
    offsets = [
        np.fromfile(folder / f"{x}.off").reshape(len(tables[0]), -1) for x in ("range", "azimuth")
    ]
    return lambda: wcflow.insar_mask(tables, tables, None, None, *offsets)


def inversion(folder: Path) -> Callable[[], object]:
    with h5py.File(folder / "inputs/ifgramStack.h5") as file:
        y, roots, names = file["unwrapPhase"][()], np.sqrt(file["coherence"]), file["date"][()]
    dates, pairs = np.unique(names, return_inverse=True)
    A = np.diff(np.eye(len(dates))[pairs.reshape(-1, 2)], axis=1)[:, 0]
    steps = np.full(len(dates) - 1, 12 / 365.25)
    B = -A.cumsum(axis=1)[:, :-1] * steps
    return lambda: wcflow.invert_network(A[:, 1:], B, y, steps, roots)


def single_nodes(parent: Path) -> None:
    rng, path = np.random.default_rng(0), parent / "in0.npy"
    x = np.float32(rng.normal(size=(2560, 6000)) * (np.arange(6000) % 200 < 20))
    np.save(path, x)

    def compare(name: str, timed: Callable[[], float], kind: str, **keys: Any) -> None:
        beside(name, timed, kind, "one-node", input=path, node={"type": kind, "data": keys})

    def in_place() -> float:
        spare = x.copy()
        return seconds(lambda: wcflow.rebaseline(spare, out=spare))

    def to_new_array() -> float:
        return seconds(lambda: wcflow.rebaseline(x))

    compare("rebaseline in place", in_place, "Rebaseliner")
    compare("rebaseline, beside a node in place", to_new_array, "Rebaseliner")
    (graph := parent / "shared.jsonnet").write_text(SHARED_INPUT)
    beside("rebaseline", to_new_array, "Rebaseliner", str(graph), input=path)
    np.save(path, z := x.view(np.complex64).reshape(128, -1))
    compare(
        "truncate_rank",
        lambda: seconds(lambda: wcflow.truncate_rank(z, 8)),
        "TruncateRank",
        start=8,
    )


def workers(parent: Path) -> None:
    files = {"output": parent / "twenty.npz", "truth": parent / "truth.npz"}
    if not files["output"].exists():
        wcflow.run(
            "simulate", events=20, progress=False, output=files["output"], truth=files["truth"]
        )

    def on_cluster(client: Client) -> float:
        with tempfile.TemporaryDirectory(dir=parent) as scratch:
            job: dict[str, Any] = {"input": files["output"], "output": f"{scratch}/signal.npz"}
            return seconds(
                lambda: wcflow.dask.run(client, "adc-to-spng", detname="generated", **job)
            )

    def on(count: int) -> float:
        options: dict[str, Any] = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
        with (
            LocalCluster(n_workers=count, host="127.0.0.1", **options) as cluster,
            Client(cluster) as client,
        ):
            # A virtual machine is slow to give memory that no run has lately used, which would
            # count against whichever cluster follows the smaller one.
            on_cluster(client)
            return on_cluster(client)

    def without_dask() -> float:
        """The same two shards as bare processes, unmerged: what the processors allow."""
        with tempfile.TemporaryDirectory(dir=parent) as scratch, ThreadPoolExecutor(2) as pool:
            job: dict[str, Any] = {"input": files["output"], "output": f"{scratch}/signal.npz"}

            def shard(index: int) -> object:
                flags = ["-t", "1", "--shard", f"{index}/2"]
                return wcflow.run("adc-to-spng", detname="generated", flags=flags, **job)

            return seconds(lambda: list(pool.map(shard, range(2))))

    times = zip(*[(on(1), on(2), without_dask()) for _ in range(9)], strict=True)
    one, two, bare = map(statistics.median, times)
    print(f"20 events: one worker {one:.2f} s, two {two:.2f} s, ratio {one / two:.2f}")
    print(f"the two shards without Dask: {bare:.2f} s, ratio {one / bare:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path(tempfile.gettempdir(), "wcflow-bench"))
    parent = parser.parse_args().dir.resolve()
    for name, prepare in [
        ("das", das),
        ("overlap-72", overlap),
        ("mask", mask),
        ("inversion-var", inversion),
    ]:
        on_workload(name, parent, prepare)
    single_nodes(parent)
    workers(parent)


if __name__ == "__main__":
    main()
