"""A real cluster of two worker processes on loopback."""

import asyncio
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import wcflow.dask
from distributed import Client, LocalCluster
from samples import JOBS, arrays, assert_same, job
from wcflow_command import COMMAND


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_killed_worker_changes_nothing(client, cli):
    values, folder = {"events": 8, "nticks": 500}, Path("out/o.npz.shards")
    wcflow.run("adc-to-spng", output="want/o.npz", **values)
    workers = client.run(os.getpid)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(
            wcflow.dask.run, client, "adc-to-spng", shards=8, output="out/o.npz", **values
        )
        while not (finished := {path: path.stat().st_mtime_ns for path in folder.glob("*.json")}):
            assert not running.done()
            time.sleep(0.01)
        busy = next(address for address, tasks in client.processing().items() if tasks)
        os.kill(workers[busy], signal.SIGKILL)
        assert len(finished) < 8
        report = running.result(timeout=120)
    assert_same(arrays("out"), arrays("want"))
    assert {node["calls"] for node in report["nodes"]} == {8}
    assert workers[busy] not in client.run(os.getpid).values()


def test_the_command_uses_a_scheduler(client, cli):
    scheduler = ["--scheduler", client.scheduler.address, "--report", "r.json"]
    subprocess.run([*COMMAND, "run", *job("inversion"), *scheduler], check=True)
    cli("run", *job("inversion", "want"))
    assert_same(arrays("out"), arrays("want"))
    assert "Inversion" in cli("report", "r.json")


def test_a_failure_carries_the_commands_message(client, cli):
    with pytest.raises(wcflow.GraphError, match="ArraySource:input.*absent.npz"):
        wcflow.dask.run(client, "das", input="absent.npz", output="o.npz")


def test_warnings_arrive_once_even_from_a_shard_that_fails(client, cli):
    flags = ["--set", "DAS.wavnum=1"]
    with pytest.warns(wcflow.WcflowWarning, match='did you mean "wavenum"') as seen:
        wcflow.dask.run(client, "das", flags=flags, input="das.npz", output="o.npz")
        with pytest.raises(wcflow.GraphError, match="absent.npz"):
            wcflow.dask.run(client, "das", flags=flags, input="absent.npz", output="o.npz")
    assert [w.filename for w in seen if w.category is wcflow.WcflowWarning] == [__file__] * 2


def test_a_long_argument_reaches_the_workers_and_resumes(client, cli, capsys):
    rows = np.arange(40_000) % 90
    values = JOBS["insar-mask"][0] | {"azimuth_indices": rows, "range_indices": [5]}
    wcflow.run("insar-mask", output="want/o.npz", **values)
    wcflow.run("insar-mask", flags=["--shard", "0/2"], output="out/o.npz", **values)
    wcflow.dask.run(client, "insar-mask", shards=2, output="out/o.npz", **values)
    assert "this shard is finished" in capsys.readouterr().err
    assert_same(arrays("out"), arrays("want"))


def test_an_asynchronous_client_is_awaited(cli):
    async def main():
        options = {"processes": False, "protocol": "inproc://", "dashboard_address": "127.0.0.1:0"}
        async with Client(asynchronous=True, n_workers=1, **options) as client:
            return await wcflow.dask.run(client, "das", output="out/o.npz", **JOBS["das"][0])

    assert "DAS" in [node["type"] for node in asyncio.run(main())["nodes"]]
    cli("run", *job("das", "want"))
    assert_same(arrays("out"), arrays("want"))
