"""Runs a graph in shards on a `dask.distributed` cluster whose workers share the file system."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Mapping
from typing import Any, cast

from distributed import Client, as_completed

from ._command import Invocation, Outcome, Path, Progress, execute, execute_for_report
from ._errors import GraphError
from ._reports import Report

# Dask counts a failed task here. It reruns the task of a dead worker apart from this.
RETRIES = 2


class ShardError(GraphError):
    """Makes Dask retry a shard, and carries what the shard said back from its worker."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return str(self.outcome.failure)


def run_shard(shard: str, job: Invocation, folder: str, variables: Mapping[str, str]) -> Outcome:
    """The task. A shard that has finished before returns at once."""
    # One thread, as Dask has counted, unless the user's words say otherwise.
    invocation = job.between(["run", "--child", "--quiet", "--threads=1"], [f"--shard={shard}"])
    outcome = execute(invocation, Progress(False), folder, variables)
    if outcome.failure is not None:
        raise ShardError(outcome)
    return outcome


def run_shards(
    client: Client, job: Invocation, shards: int | None, retries: int, progress: Progress
) -> list[str]:
    """Runs every shard, tells what they said, and gives the words that merge them."""
    if shards is None:
        client.wait_for_workers(1)
        shards = sum(client.nthreads().values())
    if shards < 1:
        raise ValueError(f"shards is {shards}; expected 1 or more")
    futures = client.map(
        run_shard,
        [f"{index}/{shards}" for index in range(shards)],
        job=job,
        folder=os.getcwd(),
        variables={name: os.environ[name] for name in ["WIRECELL_PATH"] if name in os.environ},
        retries=retries,
        pure=False,
    )
    said = Outcome()
    try:
        # Without a loop, Dask takes that of its default client, which may be another or none.
        for done, future in enumerate(as_completed(futures, loop=client.loop), 1):
            said.add(future.result())
            progress.show(f"{done}/{shards} shards")
    except ShardError as error:
        said.add(error.outcome)
    finally:
        progress.close()
        client.cancel(futures)
        said.tell()
    return ["merge", f"--shards={shards}", os.path.abspath(said.shards)]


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
    call does only the shards that are not finished. With an asynchronous client, await the call.
    """
    job = Invocation.of(graph, flags, arguments)

    def run_and_merge() -> Report:
        merge = run_shards(client, job, shards, retries, Progress(progress))
        return execute_for_report(Invocation(merge), Progress(False))

    if client.asynchronous:
        # Waiting here would stop the client's own loop. From another thread, its methods block.
        return cast(Report, asyncio.to_thread(run_and_merge))
    return run_and_merge()
