"""Wire-Cell's production nodes: the noise filter, OmnibusSigProc and DNNROIFinding."""

import json

import numpy as np
import pytest
from conftest import ROOT
from jobs import W_FIRST, entry, frames_in, frames_out, run, save_frame

TICKS = 1500
FILTERS = [
    entry("HfFilter", "Gaus_wide", sigma=1.2e-4),
    entry("HfFilter", "Gaus_tight", sigma=0),
    *(
        entry("HfFilter", f"Wiener_{kind}_{view}", sigma=2e-4, power=5)
        for kind in ("wide", "tight")
        for view in "UVW"
    ),
    entry("HfFilter", "Wire_ind", max_freq=1, flag=False, sigma=0.423),
    entry("HfFilter", "Wire_col", max_freq=1, flag=False, sigma=5.64),
    entry("LfFilter", "ROI_loose_lf", tau=3e-6),
    entry("LfFilter", "ROI_tight_lf", tau=1.6e-5),
]


def sigproc(**keys):
    detector = {"field_response": "AnalyticResponse", "ADC_mV": 16384 / 1.4e-6, "postgain": 1}
    return entry(
        "OmnibusSigProc", **detector, ctoffset=1000, r_th_factor=3, isWrapped=False, **keys
    )


@pytest.fixture
def event(cli):
    """Gives the true charge of in.npz, which has one masked channel."""
    cli("run", "-q", "simulate", "-A", f"nticks={TICKS}", "-A", "tracks=40")
    np.savez(
        "in.npz", **np.load("adc.npz"), chanmask_bad_0=np.array([[W_FIRST + 9, 0, TICKS]], "i4")
    )
    return np.load("truth.npz")["frame_*_0"]


def test_sigproc_finds_the_charge_and_gives_its_other_images(cli, event):
    node = sigproc(use_roi_debug_mode=True, use_multi_plane_protection=True, shrink_roi_tag="")
    got = run(cli, [frames_in(), node, frames_out(all_tags=True)], FILTERS)
    assert (
        "frame_extend_roi_0" in got
        and "frame_shrink_roi_0" not in got
        and "summary_gauss_0" not in got
    )
    gauss, mp2, mp3 = (got[f"frame_{tag}_0"] for tag in ("gauss", "mp2_roi", "mp3_roi"))
    inner = np.s_[:, 300:-200]
    for rows in np.split(np.arange(2560), [800, 1600]):
        # The sharper filter rings, and the negative samples are cut off.
        for tag, error in [("gauss", 0.05), ("wiener", 0.15)]:
            assert got[f"frame_{tag}_0"][rows][inner].sum() == pytest.approx(
                event[rows][inner].sum(), rel=error
            )
    assert np.array_equal(gauss, np.abs(np.trunc(gauss)))
    assert not any(own[W_FIRST + 9].any() for key, own in got.items() if key.startswith("frame"))
    assert got["chanmask_bad_0"].tolist() == [[W_FIRST + 9, 0, TICKS]]
    noise = np.median(got["frame_tight_lf_0"][1600:2000].std(axis=1))
    assert np.median(got["summary_wiener_0"][1600:2000]) == pytest.approx(noise, rel=0.25)
    assert set(np.unique(mp2)) == {0, 4000} and not mp2[1600:].any()
    assert np.mean(mp2[mp3 > 0] > 0) > 0.98 and 0 < mp3.sum() < mp2.sum()
    assert np.mean(mp3[:1600][inner][event[:1600][inner] > 1500] > 0) > 0.9


def test_sparse_output_keeps_the_charge_of_the_chosen_planes(cli, event):
    sink = frames_out(tags=["gauss"])
    dense = run(cli, [frames_in(), sigproc(), sink], FILTERS)["frame_gauss_0"][800:1600]
    got = run(cli, [frames_in(), sigproc(sparse=True, process_planes=[1]), sink], FILTERS)
    assert got["channels_gauss_0"].tolist() == list(800 + np.flatnonzero(dense.any(axis=1)))
    assert got["frame_gauss_0"].sum(dtype="f8") == dense.sum(dtype="f8")


def test_sigproc_has_the_recipe_of_the_adaptive_graph(cli):
    recipe = json.loads((ROOT / "crates/signal/src/production/recipe.json").read_text())
    entries = json.loads(cli("eval", "adc-to-spng", "-A", "roi=adaptive"))
    by_node = {"period", "cyclic", "plane", "tag", "device", "remove_negative"}
    for stage, kind in [
        ("finder", "RoiFinder"),
        ("refiner", "RoiRefiner"),
        ("baseline", "RoiBaseline"),
    ]:
        keys = next(own["data"] for own in entries if own["type"] == kind)
        assert {key: value for key, value in keys.items() if key not in by_node} == recipe[stage]


def test_a_network_picks_the_regions_and_each_loses_its_line(cli):
    import torch

    torch.jit.script(torch.nn.Identity()).save("model.ts")
    score = [0] * 4 + [1] * 4 + [0] * 2 + [1] * 4
    charge = [9, 9, 9, 9, 1, 8, 1, 4, 9, 9, 2, 5, 7, 2]
    save_frame("in.npz", score=([W_FIRST], [score]), charge=([W_FIRST], [charge], [6]))
    keys = {
        "intags": ["score"],
        "decon_charge_tag": "charge",
        "summary_tag": "charge",
        "outtag": "dnn",
    }
    node = entry(
        "DNNROIFinding", plane=2, input_scale=1, output_scale=2, tick_per_slice=2, nchunks=7, **keys
    )
    nodes = [frames_in(tags=["score", "charge"]), node, frames_out(tags=["dnn"])]
    got = run(cli, nodes, [entry("TorchService", model="model.ts", concurrency=1)])
    assert got["frame_dnn_0"][480].tolist() == [0, 0, 0, 0, 0, 12, 0, 0, 0, 0, 0, 6, 10, 0]
    assert got["summary_dnn_0"].tolist() == [0] * 480 + [6] + [0] * 479


def filtered(cli, channels, samples, components, bad=(), **lists):
    save_frame("in.npz", untagged=(channels, samples))
    info = [
        {
            "channels": {"first": 0, "last": 2559},
            "min_rms_cut": 2,
            "max_rms_cut": 30,
            "adc_limit": 30,
        }
    ]
    database = entry(
        "OmniChannelNoiseDB", groups=[list(channels)], bad=list(bad), channel_info=info
    )
    lists = {"channel_filters": [], "grouped_filters": [], "channel_status_filters": []} | lists
    node = entry("OmnibusNoiseFilter", noisedb="OmniChannelNoiseDB", intraces="", **lists)
    return run(
        cli, [frames_in(), node, frames_out(tags=["raw"])], [*FILTERS, database, *components]
    )


def test_baselines_go_and_odd_channels_are_masked(cli):
    noise = np.random.default_rng(0).normal(size=(4, 800)) * [[9], [0.5], [60], [9]]
    components = [entry("PDHDOneChannelNoise")]
    got = filtered(
        cli, range(4), noise + 900, components, [3], channel_filters=["PDHDOneChannelNoise"]
    )
    assert np.abs(got["frame_raw_0"][0] - noise[0] + np.median(noise[0])).max() < 0.2
    assert not got["frame_raw_0"][1:].any()
    assert got["chanmask_bad_0"].tolist() == [[channel, 0, 800] for channel in (1, 2, 3)]
    save_frame("in.npz", untagged=([2], [[0, np.nan]]))
    assert "channel 2 holds NaN" in cli.refuses("run", "job.json")


def test_shared_noise_goes_and_a_shared_pulse_stays(cli):
    rng = np.random.default_rng(0)
    own = rng.normal(size=(40, 800))
    own[:, 400:410] += 200
    names = {"lf_tighter_filter": "ROI_tight_lf", "lf_loose_filter": "ROI_loose_lf"}
    components = [entry("PDHDCoherentNoiseSub", time_filters=["Wiener_tight_U"], **names)]
    shared = rng.normal(size=800) * 8
    got = filtered(
        cli, range(40), own + shared, components, grouped_filters=["PDHDCoherentNoiseSub"]
    )
    assert (got["frame_raw_0"] - own)[:, :390].std() < 0.5
    assert got["frame_raw_0"][:, 400:410].mean() == pytest.approx(200, abs=15)


def test_a_dip_of_two_planes_is_masked(cli):
    samples = np.random.default_rng(0).normal(size=(3, 4000))
    samples[:2, 1000:1060] -= 100
    components = [entry("PDHDFEMBNoiseSub", pad_nticks=5)]
    got = filtered(cli, [0, 800, 1600], samples, components, grouped_filters=["PDHDFEMBNoiseSub"])
    assert got["chanmask_femb_noise_0"].tolist() == [[0, 995, 1064], [800, 995, 1064]]
    assert np.array_equal(got["frame_raw_0"], samples.astype("f4"))
