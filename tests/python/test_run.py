"""`wcflow.run`, the package's command, and frame files."""

import os
import signal
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import wcflow
from samples import JOBS, arrays, assert_same, job


@pytest.mark.parametrize("name", JOBS)
def test_run_gives_what_the_command_gives(name, cli):
    values, ending = JOBS[name]
    cli("run", *job(name))
    os.rename("out", "want")
    report = wcflow.run(name, flags=["-t", "1"], output=Path("out", "o" + ending), **values)
    assert_same(arrays("out"), arrays("want"))
    assert set(report) == set(wcflow.Report.__annotations__) and report["threads"] == 1


def test_errors_warnings_and_progress_reach_python(cli, capsys):
    with pytest.raises(wcflow.GraphError) as failure:
        wcflow.run("das", input="absent.npz", output="o.npz")
    assert f"error: {failure.value}\n" == cli.refuses("run", *job("das", input="absent.npz"))
    flags = ["--set", "FrameSink.maks=true"]
    with pytest.warns(wcflow.WcflowWarning, match='did you mean "masks"'):
        wcflow.run("adc-to-spng", flags=flags, progress=True, **JOBS["adc-to-spng"][0])
    assert "4/4 events" in capsys.readouterr().err


def test_arguments_of_any_length_arrive(cli):
    # Over the system's limits both for one word and for all words.
    rows = np.arange(150_000) % 90 + 1 / 3
    values = JOBS["insar-mask"][0] | {"range_indices": [5]}
    wcflow.run("insar-mask", output="long.npz", azimuth_indices=rows, **values)
    wcflow.run("insar-mask", output="short.npz", azimuth_indices=rows[:90], **values)
    want = np.load("short.npz")["mask"]
    np.testing.assert_array_equal(np.load("long.npz")["mask"], np.resize(want, (len(rows), 1)))


def test_masked_values_reach_no_graph_and_no_file(cli):
    masked = np.ma.masked_equal([[1.0, -9999]], -9999)
    with pytest.raises(TypeError, match="(?s)azimuth_indices.*masked values"):
        wcflow.run("insar-mask", azimuth_indices=masked[0])
    with pytest.raises(ValueError, match="samples has masked values"):
        wcflow.write_frames("x.npz", [wcflow.Frame(0, [wcflow.Block(masked, [1])])])


def test_frame_files_warn_as_the_command_does(cli):
    frames = [wcflow.Frame(n, [wcflow.Block(np.full((1, 2), 40000.0), [1])]) for n in range(2)]
    with pytest.warns(wcflow.WcflowWarning, match="FrameSink: .*int16") as seen:
        wcflow.write_frames("cut.tar", frames, digitize=True)
    assert {warning.filename for warning in seen} == {__file__}

    with tarfile.open("cut.tar") as archive:
        second = next(member for member in archive if member.name.endswith("_1.npy"))
    os.truncate("cut.tar", second.offset)
    with pytest.warns(wcflow.WcflowWarning, match="may be cut short"), ThreadPoolExecutor() as pool:
        assert len(pool.submit(list, wcflow.read_frames("cut.tar")).result()) == 1


def test_the_package_hands_over_to_the_users_libtorch(cli):
    report = wcflow.run("das", flags=["--device", "torch-cpu"], input="das.npz", output="o.npz")
    assert [node["device"] for node in report["nodes"]] == ["cpu", "torch-cpu", "cpu"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_run_ends_with_its_interpreter(stop, cli):
    before, code = cli.files(), "import wcflow; wcflow.run('adc-to-spng', events=5000, nticks=500)"
    # A background job starts with SIGINT ignored.
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); " + code
    process = subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True)
    while cli.files() == before:
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(stop)
    assert ("KeyboardInterrupt" in process.communicate(timeout=60)[1]) == (stop == signal.SIGINT)
    deadline = time.monotonic() + 60
    while list(Path().glob(".wcflow-*")):
        assert time.monotonic() < deadline
    assert cli.files() == before


@pytest.mark.parametrize("name", ["copy.npz", "copy.tar.gz"])
def test_frames_survive_writing_and_reading(name, cli):
    frames = list(wcflow.read_frames("adc.npz"))
    np.testing.assert_array_equal(frames[3].blocks[0].samples, np.load("adc.npz")["frame_*_3"])
    for frame in frames:
        tagged = wcflow.Block(np.eye(2, 5).T[:2], np.array([4, 9]), 7, "gauss", np.array([1.5, 2]))
        frame.blocks, frame.masks = [frame.blocks[0], tagged], {"bad": np.array([[4, 0, 9]])}
    wcflow.write_frames(name, iter(frames))
    for got, want in zip(wcflow.read_frames(name), frames, strict=True):
        np.testing.assert_equal(list(map(vars, got.blocks)), list(map(vars, want.blocks)))
        np.testing.assert_equal((got.ident, got.tick, got.masks), (want.ident, 500, want.masks))
    assert [block.tag for block in next(wcflow.read_frames(name, tags=[])).blocks] == [""]


def test_a_failed_write_leaves_no_file(cli):
    before, good = cli.files(), wcflow.Frame(0, [wcflow.Block(np.eye(2), np.arange(2))])
    with pytest.raises(ValueError, match="each of the 3 channels"):
        wcflow.write_frames("x.npz", [good, wcflow.Frame(1, [wcflow.Block(np.eye(2), range(3))])])
    with pytest.raises(ValueError, match="absent.npz"):
        wcflow.read_frames("absent.npz")
    assert cli.files() == before
