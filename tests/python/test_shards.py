"""--shard and merge."""

import io
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from samples import arrays, assert_same, das_inputs, job


def run_shards(cli, words, count, only=None):
    for index in range(count) if only is None else only:
        cli("run", *words, "--shard", f"{index}/{count}")


def first_output(words):
    return [word for word in words if word.startswith("output=")][-1].removeprefix("output=")


@pytest.mark.parametrize(
    "name, more",
    [
        ("adc-to-spng", {}),
        ("adc-to-spng", {"output": "out/o.h5"}),
        ("adc-to-spng", {"input": "", "events": 2, "nticks": 300}),
        ("simulate", {}),
        ("insar-mask", {"block_rows": 7}),
        ("insar-mask", {"output": "out/o.npz", "azimuth_looks": 18}),
        ("inversion", {}),
        ("inversion", {"weight_func": "no", "calc_cov": "true", "cov_ref_date": "20200305"}),
        ("das", {}),
        ("das", {"output": "out/o.h5"}),
    ],
)
def test_any_number_of_shards_gives_the_same_arrays(name, more, cli):
    words = job(name, **more)
    cli("run", *words)
    want = arrays("out")
    for count in (1, 3, 7):
        shutil.rmtree("out")
        run_shards(cli, words, count)
        assert not os.path.isfile(first_output(words))
        cli("merge", "out/o.npz" if name == "simulate" else first_output(words))
        assert_same(arrays("out"), want)
        assert not list(Path("out").rglob("*.shards"))


@pytest.mark.parametrize("frames", [None, 1, 34, 45])
def test_das_rounds_each_frame_alike_in_any_shard(frames, cli):
    inputs = das_inputs(np.random.default_rng(1), frames or 1, channels=70)
    inputs["x"] = inputs["x"] if frames else inputs["x"][0]
    np.savez("das.npz", **inputs, out=np.ones((*inputs["x"].shape[:-3], 7, 9), np.complex64))
    cli("run", *job("das", "whole", beta=2))
    run_shards(cli, job("das", beta=2), 7)
    cli("merge", "out/o.npz")
    assert_same(arrays("out"), arrays("whole"))


def test_a_tar_is_split_and_joined_and_the_reports_add_up(cli):
    cli("run", *job("simulate", output="adc.tar.gz", events=5))
    words = job("adc-to-spng", input="adc.tar.gz")
    cli("run", *words, "-A", "output=whole.tar")
    run_shards(cli, [*words, "-A", "output=joined.tar"], 3)
    assert "all nodes" in cli("merge", "joined.tar", "--keep", "--report", "r.json")
    assert Path("joined.tar").read_bytes() == Path("whole.tar").read_bytes()
    with tarfile.open("joined.tar") as archive:
        assert len(archive.getnames()) == 15
    report = json.loads(Path("r.json").read_text())
    own = [json.loads(path.read_text())["report"] for path in Path().glob("*.shards/*.json")]
    assert {node["calls"] for node in report["nodes"]} == {5}
    assert report["core_s"] == pytest.approx(sum(shard["core_s"] for shard in own))


def write_tar(name, members):
    with tarfile.open(name, "w") as archive:
        for member, content in members:
            header = tarfile.TarInfo(member)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))


def test_a_shard_of_a_tar_decodes_its_own_events_wherever_they_lie(cli):
    with zipfile.ZipFile("adc.npz") as file:
        by_kind = [(name, file.read(name)) for name in sorted(file.namelist())]
    write_tar("adc.tar", [*by_kind, ("README", b"no array")])
    words = job("adc-to-spng", input="adc.tar")
    cli("run", *job("adc-to-spng", "whole"))
    run_shards(cli, words, 3)
    cli("merge", "out/o.npz")
    assert_same(arrays("out"), arrays("whole"))

    first = next(name for name, _ in by_kind if name.startswith("frame"))
    write_tar("adc.tar", [(name, b"?" if name == first else data) for name, data in by_kind])
    run_shards(cli, words, 3, only=[1, 2])
    assert first in cli.refuses("run", *words, "--shard", "0/3")


def test_a_missing_foreign_or_damaged_shard_is_refused(cli):
    words = job("insar-mask")
    assert "has no shards" in cli.refuses("merge", "out/o.h5")
    run_shards(cli, words, 3, only=[0, 2])
    assert "lacks shard 1 of 3" in cli.refuses("merge", "out/o.h5")
    run_shards(cli, [*words, "-A", "range_looks=2"], 3, only=[1])
    assert "another graph, arguments" in cli.refuses("merge", "out/o.h5")
    os.utime("range.off", (0, 0))
    run_shards(cli, words, 3, only=[1])
    assert "range.off" in cli.refuses("merge", "out/o.h5")
    run_shards(cli, words, 3)
    with open("out/o.h5.shards/2-of-3.0.o.h5", "r+b") as part:
        part.seek(-1, os.SEEK_END)
        part.write(b"\xff")
    assert "not the file that its shard wrote" in cli.refuses("merge", "out/o.h5")
    run_shards(cli, words, 3)
    run_shards(cli, words, 2, only=[0])
    assert "another number of shards" in cli.refuses("merge", "out/o.h5")
    cli("merge", "out/o.h5", "--shards", 3)


def test_a_finished_shard_is_not_redone(cli):
    run_shards(cli, job("inversion"), 2)
    before = cli.files()
    run_shards(cli, job("inversion"), 2)
    assert cli.files() == before


def test_a_graph_that_cannot_be_split_says_why(cli):
    for name, node in [("overlap", "OverlapSink"), ("plane-wave", "PlaneWaveDelays")]:
        assert node in cli.refuses("run", *job(name), "--shard", "0/2")
    assert "from 0 to 1" in cli.refuses("run", *job("das"), "--shard", "2/2")
    assert "wcflow[dask]" in cli.refuses("run", *job("das"), "--scheduler", "tcp://127.0.0.1:1")
