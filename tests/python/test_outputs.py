"""Whatever ends a run, no output is partial and no earlier file is harmed."""

import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from samples import JOBS, arguments, job

# Per graph.
KILLS = int(os.environ.get("WCFLOW_TEST_KILLS", "8"))
ONE_NODE = [
    *arguments("one-node", input="in.npz", output="out/o.npz"),
    "--tla-code",
    "node={type: 'Resampler'}",
]
GRAPHS = {name: job(name) for name in JOBS} | {"one-node": ONE_NODE}
GRAPHS["frames in HDF5"] = job("adc-to-spng", output="out/o.h5")


def contents():
    return {path: path.read_bytes() for path in Path("out").rglob("[!.]*.*")}


def aged(cli, words):
    """The outputs of a whole run, after they have been replaced by older ones."""
    cli("run", *words)
    whole = contents()
    for path in whole:
        path.write_bytes(b"earlier")
    return whole


def writing(process):
    while process.poll() is None and not any(Path("out").rglob(".wcflow-*")):
        pass


@pytest.mark.parametrize("name", GRAPHS)
def test_sigkill_leaves_each_output_old_or_whole(name, cli):
    np.savez("in.npz", in0=np.ones((500, 2000), "f4"))
    whole, rng, kills = aged(cli, GRAPHS[name]), random.Random(name), 0
    process = cli.start("run", *GRAPHS[name])
    writing(process)
    start = time.monotonic()
    process.communicate()
    longest = 1.2 * (time.monotonic() - start)
    for _ in range(100 * KILLS):
        shutil.rmtree("out")
        os.mkdir("out")
        earlier = {path: b"earlier" for path in whole if rng.random() < 0.5}
        for path, content in earlier.items():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        process = cli.start("run", *GRAPHS[name])
        writing(process)
        time.sleep(rng.uniform(0, longest))
        process.kill()
        process.communicate()
        now = contents()
        assert all(now.get(path) in (whole[path], earlier.get(path)) for path in whole)
        kills += process.returncode == -signal.SIGKILL
        if kills == KILLS:
            return
    pytest.skip("this graph ends too soon to be killed")


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("share", [0.01, 0.1, 0.3, 0.6, 0.999])
def test_a_write_that_fails_harms_nothing(name, share, cli):
    size = int(share * max(map(len, aged(cli, GRAPHS[name]).values())))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    assert "cannot write" in cli.refuses("run", *GRAPHS[name], preexec_fn=limit)


def test_an_output_that_cannot_be_or_must_not_be_written_is_refused(cli):
    cli("graphs", "das", "-o", "mine.jsonnet")
    Path("locked.npz").touch(0o444)
    os.symlink("das.npz", "link.npz")
    for words, cause in [
        (job("das", output="/proc/o.npz"), "/proc/o.npz"),
        (job("das", output="das.npz/o.npz"), "das.npz/o.npz"),
        (job("das", output="locked.npz"), "write-protected"),
        (job("das", output="link.npz"), "both an input and an output"),
        (job("simulate", output="out/../out/truth.npz"), "two outputs"),
        ([*job("insar-mask"), "--report", "range.hdr"], "both an input and an output"),
        (["mine.jsonnet", *job("das")[1:], "--report", "mine.jsonnet"], "something else"),
        ([*job("das"), "-l", "das.npz"], "name of a data file"),
    ]:
        assert cause in cli.refuses("run", *words)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("stuck", [False, True])
def test_a_signal_stops_the_run_cleanly_and_prints_the_timers(stop, stuck, cli):
    os.mkdir("out")
    os.mkfifo("slow.tar")
    # A pipe that nothing more comes from holds its source in one call for ever.
    pipe = os.open("slow.tar", os.O_RDWR)
    os.write(pipe, b"frame")
    words = job("adc-to-spng", input="slow.tar") if stuck else job("simulate", events=9999)
    process = cli.start("run", *words, preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL))
    writing(process)
    time.sleep(0.2)
    process.send_signal(stop)
    out, err = process.communicate(timeout=60)
    os.close(pipe)
    assert process.returncode == 128 + stop and "error: interrupted" in err
    assert "FrameSink" in out and "all nodes" in out and not os.listdir("out")
