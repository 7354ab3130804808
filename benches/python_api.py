#!/usr/bin/env python3
"""Time the Python functions, nodes and sessions beside their peers, and two Dask workers.

    benches/python_api.py [--dir FOLDER] [PART...]

It needs what compare.py does, with the wheel installed.
"""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import wcflow
import wcflow.dask
from distributed import Client, LocalCluster
from workloads import EVENTS, WORKLOADS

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


def python_node(_: Path) -> None:
    """What one more node adds to each item, in a chain on one thread."""
    count = 20_000

    @wcflow.node
    def Items() -> Iterator[Any]:
        return (np.ones(4, "f4") for _ in range(count))

    @wcflow.node
    def Same(x: Any) -> Any:
        return x

    @wcflow.node
    def Drop(_: Any) -> None:
        pass

    def chain(length: int) -> float:
        graph = wcflow.Graph()
        port = graph.add(Items)
        for _ in range(length):
            port = graph.add(Same, port)
        graph.add(Drop, port)
        return wcflow.Session(threads=1).run(graph)["wall_s"]

    added = statistics.median((chain(5) - chain(1)) / 4 / count for _ in range(5))
    print(f"a Python node adds {1e6 * added:.1f} µs an item")


def warm_session(parent: Path) -> None:
    folder = next(own for own in WORKLOADS if own.name == "spng-adaptive").make(parent)
    first = parent / "first.npz"
    wcflow.write_frames(first, itertools.islice(wcflow.read_frames(folder / "adc.npz"), 1))
    session = wcflow.Session()
    output = parent / "signal.npz"

    def timed(path: Path, events: int) -> list[float]:
        before = time.process_time()
        wall = seconds(lambda: session.run("adc-to-spng", input=path, output=output))
        return [wall / events, (time.process_time() - before) / events]

    timed(first, 1)
    times = np.median([[timed(first, 1), timed(folder / "adc.npz", EVENTS)] for _ in range(9)], 0)
    for unit, (one, tenth) in zip(("s", "core s"), times.T, strict=True):
        print(f"a warm event: {one:.3f} {unit}, one of ten {tenth:.3f}, ratio {one / tenth:.2f}")


def das_stream(parent: Path) -> None:
    folder = next(own for own in WORKLOADS if own.name == "das").make(parent)
    arrays = dict(np.load(folder / "input.npz"))
    session = wcflow.Session()
    count = 20

    def streamed() -> float:
        blocks = (arrays["x"] if index else arrays for index in range(count))
        stream = session.stream("das", input=blocks, wavenum=np.pi)
        return seconds(lambda: deque(stream, maxlen=0)) / count

    files: dict[str, Any] = {"input": folder / "input.npz", "wavenum": np.pi}
    beside("das from a generator, copied", streamed, "DAS", "das", **files)
    arrays["x"] = arrays["x"].copy()
    arrays["x"].flags.writeable = False
    beside("das from a generator, read-only", streamed, "DAS", "das", **files)


def functions(parent: Path) -> None:
    for name, prepare in [
        ("das", das),
        ("overlap-72", overlap),
        ("mask", mask),
        ("inversion-var", inversion),
    ]:
        on_workload(name, parent, prepare)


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
    parser.add_argument("parts", nargs="*")
    options = parser.parse_args()
    all_parts = (functions, single_nodes, python_node, warm_session, das_stream, workers)
    parts = {part.__name__: part for part in all_parts}
    if not set(options.parts) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    for name in options.parts or parts:
        parts[name](options.dir.resolve())


if __name__ == "__main__":
    main()
