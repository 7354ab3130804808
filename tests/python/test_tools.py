"""The commands for writing graphs and looking at data."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from samples import JOBS, arrays, assert_same, job


def test_check_gives_every_fault_and_writes_nothing(cli):
    faults = ["RoiBaseline:u_signal.window=-1", "Rebinner:v_coarse.factor=x"]
    settings = [word for fault in faults for word in ("--set", fault)]
    error = cli.refuses("check", *job("adc-to-spng", input="absent.npz"), *settings)
    assert all(part in error for part in ("3 faults", "u_signal", "v_coarse", "absent.npz"))
    before = cli.files()
    for name in JOBS:
        assert "no fault" in cli("check", *job(name))
    assert cli.files() == before and not Path("out").exists()


def test_a_copied_or_evaluated_graph_gives_the_same_arrays(cli):
    cli("graphs", "das", "-o", "mine.jsonnet")
    assert "exists" in cli.refuses("graphs", "das", "-o", "mine.jsonnet")
    Path("mine.json").write_text(cli("eval", "mine.jsonnet", *job("das", "copy")[1:]))
    cli("run", "mine.json")
    cli("run", *job("das"))
    assert_same(arrays("copy"), arrays("out"))
    assert "wavenum = 0" in cli("graphs")
    assert re.search(r"consequtive_zeros +2", cli("nodes", "SPNGRebaseliner"))
    assert 'did you mean "Rebaseliner"' in cli.refuses("nodes", "Rebaselinr")


def test_a_tap_saves_frames_tensors_and_blocks(cli):
    taps = ["--tap", "FrameSource=frames.npz", "--tap", "RoiBaseline:w_signal=w.h5"]
    cli("run", *job("adc-to-spng"), *taps)
    np.testing.assert_array_equal(*(np.load(f)["frame_*_3"] for f in ("frames.npz", "adc.npz")))
    with h5py.File("w.h5") as file:
        np.testing.assert_array_equal(file["out0_3"], np.load("out/o.npz")["frame_*_3"][1600:])
    cli("run", *job("insar-mask", block_rows=7), "--tap", "InsarMask=mask.npz")
    with h5py.File("out/o.h5") as file:
        np.testing.assert_array_equal(np.load("mask.npz")["out0"], file["mask"])
    assert "could be" in cli.refuses("run", *job("adc-to-spng"), "--tap", "Rebinner=x.npz")


def test_an_hdf5_output_holds_the_same_frames(cli):
    cli("run", *job("adc-to-spng"))
    cli("run", *job("adc-to-spng", output="frames.h5"))
    with h5py.File("frames.h5") as file:
        assert list(file) == ["0", "1", "2", "3"]
        for kind in ("frame", "channels"):
            np.testing.assert_array_equal(file[f"2/{kind}_"], np.load("out/o.npz")[f"{kind}_*_2"])


@pytest.mark.parametrize("ending", ["npy", "npz", "h5"])
def test_array_files_of_each_kind_pass_through(ending, cli):
    values = np.load("in.npz")["in0"]
    for source, sink, name in [("in.npz", f"x.{ending}", "in0"), (f"x.{ending}", "y.npz", "x")]:
        ends = [{"filename": source, "arrays": [name]}, {"filename": sink, "arrays": ["x"]}]
        Path("g.jsonnet").write_text(
            "local wc = import 'wcflow.libsonnet'; wc.main(wc.pipeline(["
            "wc.source('ArraySource', '', {}), wc.sink('ArraySink', '', {})]))".format(
                *map(json.dumps, ends)
            )
        )
        cli("run", "g.jsonnet")
    np.testing.assert_array_equal(np.load("y.npz")["x"], values, strict=True)
    assert re.search(r"x +float32 +\[3, 16\]", cli("info", f"x.{ending}"))


def test_a_plot_draws_the_chosen_slice(cli):
    halves = np.zeros((2, 40, 60))
    halves[0, :, 30:] = halves[1, 20:] = 1
    np.save("halves.npy", halves)
    for index, split in [(0, [False, True]), (1, [True, False])]:
        cli("plot", "halves.npy", "-o", "p.png", "--slice", index)
        picture = Image.open("p.png").convert("RGB")
        corner, below, beside = (
            picture.getpixel((int(x * picture.width), int(y * picture.height)))
            for x, y in [(0.25, 0.25), (0.25, 0.75), (0.7, 0.25)]
        )
        assert [corner != below, corner != beside] == split
    assert "length 2" in cli.refuses("plot", "halves.npy", "-o", "q.png", "--slice", 2)
