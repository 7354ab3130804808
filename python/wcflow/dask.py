"""Runs a graph in shards on a `dask.distributed` cluster whose workers share the file system."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from distributed import Client, as_completed

from ._command import Outcome, Path, Progress, Report, execute, execute_for_report, words_for

# Dask counts a failed task here. It reruns the task of a dead worker apart from this.
RETRIES = 2


def run_shard(words: Sequence[str], folder: str, variables: Mapping[str, str]) -> Outcome:
    """The task. A shard that has finished before returns at once."""
    return execute(words, Progress(False), folder, variables)


def run_shards(
    client: Client, words: Sequence[str], shards: int | None, retries: int, progress: Progress
) -> tuple[Outcome, list[str]]:
    """Runs every shard, and gives the words that merge them."""
    if shards is None:
        client.wait_for_workers(1)
        shards = sum(client.nthreads().values())
    if shards < 1:
        raise ValueError(f"shards is {shards}; expected 1 or more")
    # One thread, as Dask has counted, unless the user's words say otherwise.
    command = ["run", "--child", "--quiet", "--threads=1", *words]
    futures = client.map(
        run_shard,
        [[*command, f"--shard={index}/{shards}"] for index in range(shards)],
        folder=os.getcwd(),
        variables={name: os.environ[name] for name in ["WIRECELL_PATH"] if name in os.environ},
        retries=retries,
        pure=False,
    )
    told = Outcome()
    try:
        for done, (_, outcome) in enumerate(as_completed(futures, with_results=True), 1):
            progress.show(f"{done}/{shards} shards")
            told.warnings += [text for text in outcome.warnings if text not in told.warnings]
            told.other_lines += [t for t in outcome.other_lines if t not in told.other_lines]
            told.shards = outcome.shards
    finally:
        progress.close()
        client.cancel(futures)
    return told, ["merge", f"--shards={shards}", os.path.abspath(told.shards)]


def run(
    client: Client,
    graph: Path,
    /,
    *,
    shards: int | None = None,
    retries: int = RETRIES,
    flags: Iterable[Path] = (),
    progress: bool | None = None,
    **arguments: Any,
) -> Report:
    """Like `wcflow.run`, in `shards` parts: by default one for each thread of the cluster.

    Dask places and retries the shards, and this process merges them. After a failure, the same
    call does only the shards that are not finished.
    """
    words = words_for(graph, flags, arguments)
    outcome, merge = run_shards(client, words, shards, retries, Progress(progress))
    outcome.tell()
    return execute_for_report(merge, Progress(False))[1]
