"""A real cluster of two worker processes on loopback."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import wcflow.dask
from distributed import Client, LocalCluster
from samples import arrays, assert_same, job
from wcflow_command import COMMAND


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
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
