"""beamform.jsonnet against its formula, on every format."""

import dataclasses
import json

import h5py
import numpy as np
import pytest
import recordings
import wcflow
from PIL import Image
from recordings import FC, GRID, SPEED, Scan
from samples import arguments

DEVICES = ["cpu", "torch-cpu"]


def assert_close(got, want, share=1e-3):
    assert got.shape == want.shape
    assert abs(got - want).max() <= share * abs(want).max()


def job(**more):
    return arguments("beamform", **{"input": "scan", "output": "out.npz", "grid": GRID} | more)


@pytest.mark.parametrize("kind", recordings.FORMATS)
def test_every_format_gives_the_formula(kind, tmp_path):
    scan = Scan(frames=1 if kind == "picmus" else 10)
    path = recordings.write(kind, tmp_path / "scan.mat", scan)
    got = wcflow.beamform(path, grid=GRID, keep_iq=True, f_number=1.1, taper=0.4)
    want = scan.iq(by_wave=kind in ("uff", "picmus"), f_number=1.1, taper=0.4)
    assert_close(got["iq"], want)
    assert_close(got["image"], np.maximum(20 * np.log10(abs(want) / abs(want).max()), -40), 5e-3)
    np.testing.assert_allclose(got["z"], np.linspace(*GRID["z"]))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kind", "frames", "beams"), [("zea", 1, 1), ("verasonics-5", 12, 2)])
def test_a_pixel_sums_its_nearest_beams(kind, frames, beams, device, tmp_path):
    scan = Scan(frames, angles=(-0.21, -0.13, -0.02, 0.07, 0.16), focused=True)
    path = recordings.write(kind, tmp_path / "scan.mat", scan)
    got = wcflow.beamform(path, grid=GRID, keep_iq=True, beams=beams, device=device)
    assert_close(got["iq"], scan.iq(beams=beams))


@pytest.mark.parametrize("device", DEVICES)
def test_doppler_by_ensembles_across_blocks(device, tmp_path):
    scan = Scan(frames=75)
    path = recordings.write("must-5", tmp_path / "scan.mat", scan)
    with pytest.warns(wcflow.WcflowWarning, match="last 4 of 70 frames"):
        got = wcflow.beamform(
            path, grid=GRID, mode="colour", frames=[2, 72], ensemble=11, clutter=1, device=device
        )
    matrices = scan.iq()[2:68].reshape(6, 11, -1)
    strongest = np.linalg.svd(matrices)[0][..., :1]
    iq = (matrices - strongest @ (strongest.conj().mT @ matrices)).reshape(6, 11, 23, 19)
    assert_close(got["power"], (abs(iq) ** 2).mean(1))
    turn = (iq[:, :-1].conj() * iq[:, 1:]).sum(1)
    turned = np.exp(1j * got["image"] * 4 * np.pi * FC / (SPEED * 1000))
    assert_close(turned * abs(turn), turn, 5e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("bandwidth", "decimate", "step"), [(60, 2, 2), (60, "auto", 3), (8, 1, 1)]
)
def test_decimation_keeps_every_nth_filtered_sample(bandwidth, decimate, step, device, tmp_path):
    scan = Scan(frames=9)
    path = recordings.write("must-6", tmp_path / "scan.mat", scan)
    keys = {"bandwidth": bandwidth, "delay": 3e-7}
    got = wcflow.beamform(path, grid=GRID, keep_iq=True, decimate=decimate, device=device, **keys)
    assert_close(got["iq"], scan.iq(step=step, **keys))


@pytest.mark.parametrize("output", ["out.npz", "out.h5"])
def test_threads_fusion_and_shards_change_no_bit(output, cli):
    def run(*flags):
        cli("run", *words, *flags)

    def read():
        with h5py.File(output) if output.endswith("h5") else np.load(output) as file:
            return {name: np.array(file[name]) for name in file}

    recordings.write("verasonics-5", "scan", Scan(frames=50))
    words = job(output=output, mode="colour", ensemble=10, frame_rate=900, keep_iq=True)
    run("-t", 1, "--report", "report.json")
    want = read()
    nodes = json.loads((cli.folder / "report.json").read_text())["nodes"]
    assert {node["type"] for node in nodes if node.get("fused")} == {"Demodulate", "DAS"}
    run("-t", 3, "--no-fuse")
    np.testing.assert_equal(read(), want)
    (cli.folder / output).unlink()
    for index in range(3):
        run("--shard", f"{index}/3")
    cli("merge", output)
    np.testing.assert_equal(read(), want)


def test_an_acquisition_can_be_read_changed_and_beamformed(tmp_path):
    scan = Scan()
    path = recordings.write("verasonics-7.3", tmp_path / "scan.mat", scan)
    own = wcflow.read_acquisition(path, frames=[1, 5], transmits=[2, 0])
    np.testing.assert_array_equal(own.data, scan.data[1:5, [2, 0]])
    np.testing.assert_allclose(own.elements, scan.elements)
    assert (own.format, own.fc, own.frame_rate) == ("Verasonics", FC, None)
    want = wcflow.beamform(path, frames=[1, 5], transmits=[2, 0], keep_iq=True)["iq"]
    got = wcflow.beamform(dataclasses.replace(own, data=-2.0 * own.data), keep_iq=True)["iq"]
    assert_close(got, -2 * want, 1e-6)


def without(*path):
    def change(tree):
        for name in path[:-1]:
            tree = tree[name]
        for own in tree if isinstance(tree, list) else [tree]:
            del own[path[-1]]

    return change


@pytest.mark.parametrize(
    ("kind", "path", "argument", "value"),
    [
        ("uff", ["sound_speed"], "sound_speed", SPEED),
        ("uff", ["modulation_frequency"], "fc", FC),
        ("uff", ["PRF"], "frame_rate", 1000),
        ("uff", ["initial_time"], None, None),
        ("uff", ["probe", "geometry"], None, None),
        ("zea", ["scan", "center_frequency"], "fc", FC),
        ("zea", ["scan", "time_to_next_transmit"], "frame_rate", 1000),
        ("zea", ["scan", "t0_delays"], None, None),
        ("must-5", ["param", "fc"], "fc", FC),
        ("must-7.3", ["param", "PRF"], "frame_rate", 1000),
        ("must-5", ["param", "pitch"], None, None),
        ("verasonics-5", ["Resource", "Parameters", "speedOfSound"], "sound_speed", SPEED),
        ("verasonics-7.3", ["Receive", "demodFrequency"], "fc", FC),
        ("verasonics-5", ["TW", "peak"], "delay", 0),
        ("verasonics-7.3", ["Receive", "startSample"], None, None),
        ("verasonics-5", ["Event"], None, None),
    ],
)
def test_a_missing_member_is_named_with_the_argument_for_it(kind, path, argument, value, tmp_path):
    keys = {"grid": GRID, "mode": "colour"} | ({"frame_rate": 1000} if "vera" in kind else {})
    whole = recordings.write(kind, tmp_path / "whole.mat", Scan())
    lacking = recordings.write(kind, tmp_path / "lacking.mat", Scan(), without(*path))
    hint = f".*argument {argument}" if argument else ""
    with pytest.raises(wcflow.GraphError, match=f"lacking.mat.*{path[-1]}{hint}"):
        wcflow.beamform(lacking, **keys)
    if argument:
        got = wcflow.beamform(lacking, **keys, **{argument: value})
        assert_close(got["power"], wcflow.beamform(whole, **keys)["power"], 1e-6)


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"grid": {"x": [-2, 2, 5], "z": [5, 9, 5]}}, "grid in metres"),
        ({"grid": {"r": [0.004, 0.009, 5], "angle": [-30, 30, 5]}}, "not degrees"),
        ({"grid": {"x": [0, 1, 2]}}, "grid must have x and z"),
        ({"delay": 1.5}, "delay in seconds"),
        ({"taper": 0.5}, "f_number is 0"),
        ({"frames": [4, 7]}, "the 6 frames"),
        ({"transmits": [3]}, "the 3 transmits"),
        ({"ensemble": 7}, "ensemble is 7"),
        ({"ensemble": 1, "mode": "color"}, "2 or more"),
        ({"decimate": 3}, "at most 2"),
        ({"input": "rf.npz"}, "UFF, PICMUS, zea, MUST or Verasonics"),
    ],
)
def test_a_wrong_argument_gives_the_likely_cause(wrong, said, cli):
    recordings.write("must-5", "scan", Scan())
    assert said in cli.refuses("run", *job(**wrong))


def test_faults_in_a_file_are_named(cli):
    def lose_sample(tree):
        tree["data"]["imag"][4, 2, 7, 100] = np.nan

    recordings.write("uff", "scan", Scan(), lose_sample)
    assert "sample 100 of channel 7 is NaN in frame 4, transmit 2" in cli.refuses("run", *job())
    cli("run", *job(transmits=[0, 1]))
    recordings.write("picmus", "scan", Scan(angles=(-8, 0, 8)))
    assert 'angles" has -8, more than a right angle' in cli.refuses("run", *job())
    recordings.write(
        "must-5", "scan", Scan(), lambda tree: tree["param"]["TXdelay"][1].fill(np.nan)
    )
    assert "no element fires in transmit 1" in cli.refuses("run", *job())
    recordings.write_uff("scan", recordings.uff_tree(Scan()), ["a/early", "late"])
    assert "late, a/early" in cli.refuses("run", *job())
    cli("run", *job(dataset="early"))


@pytest.mark.parametrize("kind", ["must-5", "must-6", "verasonics-5"])
def test_a_damaged_mat_file_is_refused_or_read_without_a_crash(kind, tmp_path):
    rng = np.random.default_rng(0)
    scan = Scan(frames=8)
    path = tmp_path / "scan.mat"
    recordings.write(kind, path, scan)
    intact = path.read_bytes()
    refused = 0
    for trial in range(400):
        damaged = bytearray(intact)
        # Most of the structure is at the ends.
        at = [rng.integers(124, 260), -rng.integers(1, 1500), rng.integers(len(intact))][trial % 3]
        if trial % 5:
            damaged[at] ^= 1 << rng.integers(8)
        path.write_bytes(damaged if trial % 5 else intact[:at])
        try:
            got = wcflow.read_acquisition(path, frames=[0, 2])
        except ValueError as error:
            assert (
                "scan.mat" in str(error) and "panic" not in str(error) and "bug" not in str(error)
            )
            refused += 1
        else:
            # Only a packed file has a checksum.
            assert kind == "must-6" or np.array_equal(got.data, scan.data[:2])
    assert refused > 80


def test_a_mat_file_that_nests_without_end_is_refused(tmp_path):
    def nest(tree):
        for _ in range(40):
            tree["param"]["note"] = {"inner": tree["param"]["note"]}

    with pytest.raises(ValueError, match="32 deep"):
        wcflow.read_acquisition(recordings.write("must-5", tmp_path / "a.mat", Scan(), nest))


@pytest.mark.parametrize("kind", ["must-5", "must-7.3"])
def test_mat_files_are_described_and_give_arrays_in_matlabs_shape(kind, cli):
    scan = Scan()
    recordings.write(kind, "scan.mat", scan)
    said = " ".join(cli("info", "scan.mat").split())
    assert "RF int16 [260, 12, 3, 6]" in said and "format MUST probe 12 elements in a line" in said
    graph = wcflow.Graph()
    graph.output(graph.add("ArraySource", filename="scan.mat", arrays=["RF"]))
    np.testing.assert_array_equal(next(wcflow.Session().stream(graph)), scan.data.T)


def test_plot_draws_doppler_over_bmode_to_scale(cli):
    def drawn(*words):
        cli("plot", *words, "-o", "a.png")
        return np.array(Image.open("a.png").convert("RGB"), int)[50:840, 100:490]

    x = np.linspace(-0.005, 0.005, 41)
    z = np.linspace(0.01, 0.03, 21)
    np.savez("bmode.npz", image=np.tile(np.linspace(0, -40, 21)[:, None], (1, 1, 41)), x=x, z=z)
    power = np.outer(z > 0.0245, x > 0)[None] + 1e-6
    np.savez("flow.npz", image=np.full((1, 21, 41), 0.02), power=power, x=x, z=z)
    grey = drawn("bmode.npz")
    assert np.ptp(grey, axis=-1).max() == 0 and grey[5, 5, 0] > 240 > 20 > grey[-5, 5, 0]
    rows, columns = np.nonzero(np.ptp(drawn("flow.npz", "--over", "bmode.npz"), axis=-1) > 40)
    # 40 pixels are a millimetre on both axes, and the flow is from 25 mm down and 0.25 mm across.
    assert abs(rows.min() - 585) < 10 and abs(columns.min() - 203) < 6
    assert "beamform.jsonnet" in cli.refuses("plot", "rf.npz", "--floor", 9, "-o", "a.png")
