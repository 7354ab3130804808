"""Wire-Cell's simulation nodes, against their definitions."""

import json
from pathlib import Path

import numpy as np
import pytest
from jobs import (
    DEPOS_IN,
    DEPOS_OUT,
    REGION,
    RESPONSE,
    W_FIRST,
    W_PITCH,
    entry,
    frames_in,
    frames_out,
    run,
    save_depos,
    save_frame,
    write_job,
)
from scipy.stats import norm

TICKS = 300
SPEED = 1.6e-3
REACH = 2


def clouds(count, seed=0):
    """Drifted points and clouds, some at the ends of the window and of the plane."""
    rng = np.random.default_rng(seed)
    rows = np.zeros((count, 7))
    rows[:, 0] = rng.uniform(-2, TICKS + 2, count) * 500
    rows[:, 1] = -rng.uniform(500, 5000, count)
    rows[:, 2:4] = RESPONSE, 3000
    rows[:, 4] = rng.uniform(3, 90, count)
    rows[:, 5:] = rng.uniform(0.2, 3, (count, 2)) * (rng.random((count, 2)) > 0.2)
    return rows.astype("f4")


def binned(centre, sigma, count):
    """Each bin's share, and the mean position in it."""
    shares, means = np.zeros(count), np.full(count, centre)
    if centre + 3 * sigma < 0 or centre - 3 * sigma >= count:
        return shares, means
    bins = np.arange(max(int(centre - 3 * sigma), 0), min(int(centre + 3 * sigma), count - 1) + 1)
    low, high = (bins - centre) / (sigma or 1e-9), (bins + 1 - centre) / (sigma or 1e-9)
    shares[bins] = norm.cdf(high) - norm.cdf(low)
    means[bins] -= sigma * (norm.pdf(high) - norm.pdf(low)) / shares[bins]
    return shares / shares.sum(), means


@pytest.fixture
def paths(cli):
    """Writes a field response of random currents at the tick, and gives the charge per tick."""
    currents = np.random.default_rng(1).normal(size=(2 * REACH + 1, 6, 40)).astype("f4")
    path = lambda r, u: {  # noqa: E731
        "pitchpos": 5 * (r - REACH - 0.5 + u / 10),
        "current": {"array": {"elements": currents[r, u].tolist()}},
    }
    listed = [{"PathResponse": path(r, u)} for r in range(2 * REACH + 1) for u in range(6)]
    planes = [{"PlaneResponse": {"planeid": 0, "pitch": 5, "paths": listed}}]
    field = {"period": 500, "origin": 80, "speed": SPEED, "planes": planes}
    Path("field.json").write_text(json.dumps({"FieldResponse": field}))
    return 500.0 * currents


RESPONSES = [entry("FieldResponse", filename="field.json"), entry("PlaneImpactResponse")]


def transform(**keys):
    window = {"readout_time": TICKS * 500, "drift_speed": SPEED, "process_planes": [2]}
    return entry(
        "DepoTransform", anode="AnodePlane", pirs=["PlaneImpactResponse"] * 3, **window, **keys
    )


def voltages(depos, paths):
    charge = np.zeros((480, 11, TICKS))
    for time, electrons, _, _, z, long, tran in depos.astype("f8"):
        along, _ = binned(time / 500, long / SPEED / 500, TICKS)
        across, means = binned(10 * z / W_PITCH, 10 * tran / W_PITCH, 4800)
        for k in np.flatnonzero(across):
            lower = k + 1 - means[k]
            charge[k // 10, k % 10 : k % 10 + 2] += (
                np.outer([lower, 1 - lower], along) * across[k] * electrons
            )
    out = np.zeros((480 + REACH, TICKS))
    for a, i in zip(*np.nonzero(charge.any(axis=2)), strict=True):
        for b in range(max(a - REACH, 0), a + REACH + 1):
            path = paths[a - b + REACH, i] if i <= 5 else paths[b - a + REACH, 10 - i]
            out[b] += np.convolve(charge[a, i], path)[:TICKS]
    return out[:480]


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_the_transform_is_the_convolution_of_its_definition(cli, paths, device):
    save_depos(depos := clouds(60))
    got = run(cli, [DEPOS_IN, transform(), frames_out()], RESPONSES, flags=["--device", device])
    want = voltages(depos, paths)
    assert np.array_equal(got["channels_*_0"], np.arange(1600, 2560))
    assert np.abs(got["frame_*_0"][480:] - want).max() < 1e-5 * np.abs(want).max()


@pytest.mark.parametrize("simd", ["baseline", "avx2"])
def test_fluctuation_is_about_the_smooth_signal(cli, paths, simd):
    cli.env["WCFLOW_SIMD"] = simd
    depos = clouds(6)
    save_depos(np.repeat(depos, 400, axis=0))
    got = run(cli, [DEPOS_IN, transform(fluctuate=True), frames_out()], RESPONSES)
    want = 400 * voltages(depos, paths)
    assert 1e-4 < np.abs(got["frame_*_0"][480:] - want).max() / np.abs(want).max() < 2e-2


def test_the_splat_is_the_sum_of_smeared_patches(cli, paths):
    save_depos(depos := clouds(40))
    keys = {"window_duration": TICKS * 500, "smear_long": 2, "smear_tran": [9, 9, 0.5]}
    splat = entry("DepoFluxSplat", anode="AnodePlane", field_response="FieldResponse", **keys)
    reframer = entry("Reframer", anode="AnodePlane", nticks=TICKS)
    got = run(cli, [DEPOS_IN, splat, reframer, frames_out()], RESPONSES)["frame_*_0"]
    want = np.zeros((480, TICKS))
    for time, electrons, _, _, z, long, tran in depos.astype("f8"):
        arrival = (time + 80 / SPEED) / 500
        if long or arrival <= TICKS:
            along, _ = binned(arrival, np.hypot(long / SPEED / 500, 2), TICKS)
            want -= electrons * np.outer(
                binned(z / W_PITCH, np.hypot(tran / W_PITCH, 0.5), 480)[0], along
            )
    assert np.abs(got[W_FIRST:] - want).max() < 1e-4 * want.max()


def test_drift_sorts_depos_and_keeps_their_earlier_states(cli):
    # In the bulk, behind the response plane, on it, outside, and without charge.
    xs = [RESPONSE + 1600, RESPONSE - 16, RESPONSE, 50, -100]
    save_depos([[0, -1000 * (x != -100), x, 1, 2, 0, 0] for x in xs])
    drifter = entry("Drifter", xregions=[None, REGION], fluctuate=False, DL=2e-6, DT=0)
    got = run(cli, [DEPOS_IN, entry("DepoSetDrifter"), DEPOS_OUT], [drifter])
    assert got["depo_info_0"][:, 2:].tolist() == [[0, 0], [1, 0], [0, 0], [1, 2], [0, 0], [1, 4]]
    assert got["depo_data_0"][1::2, 2].tolist() == [xs[1], xs[2], xs[0]]
    want = [[-1e4, -1000, 0], [0, -1000, 0], [1e6, -1000 * np.exp(-1 / 8), 2]]
    np.testing.assert_allclose(got["depo_data_0"][::2][:, [0, 1, 5]], want, rtol=1e-6)


def test_streams_of_depos_are_split_filtered_merged_and_bagged(cli):
    ray = {"tail": {"x": -9, "y": 500, "z": 0.5}, "head": {"x": -9, "y": 500, "z": 40.5}}
    tracks = entry("TrackDepos", tracks=[{"time": t, "ray": ray} for t in (0, 1e6)], group_time=10)
    fan, merger = entry("DepoFanout", multiplicity=2), entry("DepoMerger")
    regions = [[{"plane": 2, "min": 0, "max": 1}]]
    bounded = entry("WireBoundedDepos", regions=regions)
    bagger = entry("DepoBagger")
    edges = [
        (tracks, 0, fan, 0),
        (fan, 0, bounded, 0),
        (bounded, 0, merger, 0),
        (fan, 1, merger, 1),
    ]
    edges += [(merger, 0, bagger, 0), (bagger, 0, DEPOS_OUT, 0)]
    got = run(cli, [tracks, fan, bounded, merger, bagger, DEPOS_OUT], edges=edges)
    want = sorted([*range(40), *range(10)])
    assert got["depo_data_0"][:, 4].tolist() == [z + 0.5 for z in want]
    assert len(got["depo_data_1"]) == 50


def flat_noise(plane, length, level):
    return {"plane": plane, "wirelen": length, "nsamples": 1024, "freqs": [0], "amps": [level]}


def noisy_chain(seeds):
    spectra = [flat_noise(plane, 0, 1e4) for plane in range(3)]
    components = [
        *RESPONSES,
        entry("Random", seeds=seeds),
        entry("Drifter", xregions=[REGION]),
        entry("EmpiricalNoiseModel", spectra_file=spectra, nsamples=TICKS),
    ]
    noise = entry("AddNoise", model="EmpiricalNoiseModel")
    nodes = [DEPOS_IN, entry("DepoSetDrifter"), transform(fluctuate=True, rng="Random"), noise]
    return [*nodes, frames_out()], components


def test_random_numbers_depend_on_the_seeds_and_the_event_alone(cli, paths):
    depos = clouds(50)
    depos[:, 2] += 20
    save_depos(depos, depos, depos)
    want = run(cli, *noisy_chain([1]), flags=["-t", "1"])
    assert not np.array_equal(want["frame_*_0"], want["frame_*_1"])
    for shard in ("1/2", "0/2"):
        cli("run", "-q", "job.json", "-t", "3", "--shard", shard)
    Path("out.npz").unlink()
    cli("merge", "out.npz.shards")
    got = np.load("out.npz")
    assert sorted(got) == sorted(want) and all(np.array_equal(got[key], want[key]) for key in want)
    assert not np.array_equal(run(cli, *noisy_chain([2]))["frame_*_0"], want["frame_*_0"])


def noise_of(cli, node, model, flags=()):
    save_frame("in.npz", untagged=(range(W_FIRST, W_FIRST + 96), np.zeros((96, 1024))))
    return run(cli, [frames_in(), node, frames_out()], [model], flags=flags)["frame_*_0"]


def test_noise_has_its_spectrum_and_is_the_same_on_a_device(cli):
    # The wires are 5984 mm long. The last entry is out of order, as in a published file.
    spectra = [flat_noise(2, *own) for own in [(980, 1), (6980, 7), (5900, 50), (9000, 50)]]
    spectra += [flat_noise(plane, 0, 1) for plane in (0, 1)]
    model = entry("EmpiricalNoiseModel", spectra_file=spectra, nsamples=1024)
    node = entry("AddNoise", model="EmpiricalNoiseModel")
    got = noise_of(cli, node, model)
    assert np.abs(np.fft.rfft(got)).mean() == pytest.approx(6, rel=0.01)
    assert np.abs(np.corrcoef(got) - np.eye(96)).max() < 0.16
    on_device = noise_of(cli, node, model, ["--device", "torch-cpu"])
    np.testing.assert_allclose(on_device, got, atol=1e-4 * got.std())


def test_coherent_noise_is_one_wave_for_each_group(cli):
    groups = [{"groupID": n, "channels": [W_FIRST + 2 * n, W_FIRST + 2 * n + 1]} for n in range(3)]
    spectra = [{"nsamples": 256, "period": 500, "freqs": [0], "amps": [1]}] * 2
    model = entry("GroupNoiseModel", groups=groups, spectra=spectra)
    got = noise_of(cli, entry("CoherentAddNoise", model="GroupNoiseModel"), model)
    assert np.array_equal(got[0], got[1]) and not np.array_equal(got[1], got[2])
    assert np.abs(np.fft.rfft(got[:4])).mean() == pytest.approx(2, rel=0.06)
    assert not got[4:].any()


def test_the_digitizer_sums_rounds_and_clamps_and_refuses_nan(cli):
    save_frame("in.npz", a=([0], [[0.1, 0.2, -9, 9]]), b=([0], [[0.1, 0.2, 0, 0]]))
    keys = {"resolution": 2, "fullscale": [0, 3], "baselines": [1.2, 0, 0], "round": True}
    nodes = [frames_in(tags=["a", "b"]), entry("Digitizer", **keys), frames_out()]
    assert run(cli, nodes)["frame_*_0"].tolist() == [[1, 2, 0, 3]]
    save_frame("in.npz", a=([7], [[np.nan]]), b=([0], [[0]]))
    assert "channel 7 holds NaN" in cli.refuses("run", "job.json")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data, info: (data * np.nan, info), "row 0: a depo is"),
        (lambda data, info: (data[:, :6], info), "expected (N, 7)"),
        (lambda data, info: (data, info[1:]), "expected (N, 7)"),
        (lambda data, info: (data, None), "depo_info_0.npy"),
    ],
)
def test_a_damaged_depo_file_is_one_error(cli, damage, message):
    data, info = damage(clouds(9), np.zeros((9, 4), "i4"))
    np.savez("depos.npz", depo_data_0=data, **({} if info is None else {"depo_info_0": info}))
    assert message in cli.refuses("run", write_job([DEPOS_IN, DEPOS_OUT]))
    assert "depos.npz" in cli.refuses("plot", "depos.npz", "-o", "depos.png")


def test_absurd_depos_and_any_order_give_a_finite_frame(cli, paths):
    depos = clouds(30)
    depos[:6, [0, 5, 6]] = [
        [3e38, 0, 0],
        [0, 3e38, 1],
        [9e4, 1, 1e9],
        [-3e38, 1, 1],
        [9e4, -1, -1],
        [9e4, 1e-30, 1e-30],
    ]
    nodes = [DEPOS_IN, transform(), frames_out()]
    save_depos(depos, depos[::-1], [])
    got = run(cli, nodes, RESPONSES)
    assert "frame_*_2" not in got
    assert np.abs(got["frame_*_0"] - got["frame_*_1"]).max() < 1e-5 * got["frame_*_0"].max()


def test_plot_draws_the_event_that_is_asked_for(cli):
    save_depos(clouds(20), clouds(20, seed=1))
    cli("plot", "depos.npz", "-o", "a.png")
    cli("plot", "depos.npz", "--event", "1", "-o", "b.png")
    assert Path("a.png").read_bytes() != Path("b.png").read_bytes()
    assert "are 0, 1" in cli.refuses("plot", "depos.npz", "--event", "2", "-o", "c.png")


def test_bee_files_are_events_or_one_stream(cli):
    for name, xs in [("a", [1, 2]), ("b", []), ("c", [3])]:
        Path(name).write_text(json.dumps(dict.fromkeys("xyzq", xs)))

    def xs(**keys):
        source = entry("BeeDepoSource", filelist=list("abc"), **keys)
        saver = entry("NumpyDepoSaver", filename="out.npz")
        got = run(cli, [source, saver, entry("DumpDepos")])
        return [own[:, 2].tolist() for key, own in got.items() if "data" in key]

    assert xs() == [[1, 2], [3]] and xs(policy="stream") == [[1, 2, 3]]


def test_numpy_loaders_give_sets_that_can_be_rotated(cli):
    save_depos([[0, -1, 1, 2, 3, 0, 0]])
    rotate = entry("DepoSetRotate", rotate=True, transpose=[1, 0, 2], scale=[-1, 1, 1])
    for source in (
        [entry("NumpyDepoSetLoader", filename="depos.npz")],
        [entry("NumpyDepoLoader", filename="depos.npz"), entry("DepoBagger")],
    ):
        got = run(cli, [*source, rotate, DEPOS_OUT])
        assert got["depo_data_0"][:, 2:5].tolist() == [[-2, 1, 3], [1, 2, 3]]


def test_misconfiguring_gives_the_signal_of_the_other_electronics(cli, paths):
    save_depos([[3e4, -1000, RESPONSE, 3000, 50, 1, 1]])
    first, second = {"gain": 2e-12, "shaping": 2200}, {"gain": 1e-12, "shaping": 1100}

    def signal(kind, keys, *after):
        response = entry("PlaneImpactResponse", short_responses=[f"{kind}:own"])
        components = [RESPONSES[0], response, entry(kind, "own", **keys)]
        return run(cli, [DEPOS_IN, transform(), *after, frames_out()], components)["frame_*_0"]

    want = signal("ColdElecResponse", second)
    got = signal("ColdElecResponse", first, entry("Misconfigure", **{"from": first, "to": second}))
    assert np.abs(got - want).max() < 1e-3 * want.max()

    times = np.arange(250, 10000, 500)
    warm = (
        2e-12
        * (1 - np.exp(-0.5 * (0.9 * times / 2200) ** 2))
        * np.exp(-0.125 * (times / 2200) ** 2)
    )
    Path("table.json").write_text(
        json.dumps({"times": times.tolist(), "amplitudes": warm.tolist()})
    )
    want = signal("JsonElecResponse", {"filename": "table.json"})
    assert np.abs(signal("WarmElecResponse", first) - want).max() < 1e-5 * want.max()
