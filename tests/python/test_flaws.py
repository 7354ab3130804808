"""The flaws of recorded data make no charge, and the run names them."""

import events
import numpy as np
import pytest
from events import BOARD, FLAWS, FRAME, NOISE, process, quality, simulate


def spoiled(arrays, flaw):
    adc = arrays[FRAME].copy()
    flaw(adc, np.random.default_rng(1))
    return {**arrays, FRAME: np.rint(adc)}


def test_each_flaw_is_named_and_leaves_the_charge_alone(cli):
    arrays = simulate(cli, seed=3)
    out, said = process(cli, arrays)
    assert said == "" and set(out) == set(arrays)
    clean = quality(cli, "shape")
    for flaw, message in FLAWS.items():
        _, said = process(cli, spoiled(arrays, flaw))
        assert (message or "") in said, flaw
        # A wandering baseline adds 0 to 2.2% in eight events.
        assert quality(cli, "fake").max() < (0.025 if flaw is events.wander else 0.005), flaw
        # A lost board loses its charge.
        allowed = {events.board_of_zeros: 0.15, events.wander: 0.04}.get(flaw, 0.02)
        assert (quality(cli, "shape") - clean).max() < allowed, flaw


def test_no_flaw_makes_charge_of_noise(cli):
    arrays = simulate(cli, tracks=0)
    assert not process(cli, arrays)[0][FRAME].any()
    for flaw in FLAWS:
        # A track leaves 20,000 electrons on each wire.
        assert process(cli, spoiled(arrays, flaw))[0][FRAME].sum() < 20_000, flaw


def test_a_step_masks_only_its_own_samples(cli):
    out, said = process(cli, spoiled(simulate(cli, tracks=0), events.steps))
    assert "3 stepping (20, 1000, 2300)" in said
    channels, first, last = out["chanmask_bad_0"].T
    assert list(channels) == events.CHANNELS
    assert (first <= 400).all() and (last >= 400).all() and (last - first < 20).all()


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
@pytest.mark.parametrize("channels", [BOARD, np.arange(2560)], ids=["board", "all"])
def test_masks_over_most_of_the_readout_make_no_charge(channels, device, cli):
    arrays = simulate(cli, tracks=0, nticks=2000)
    arrays[FRAME][channels, 700:] = np.nan
    arrays["chanmask_bad_0"] = np.array([[channel, 700, 2000] for channel in channels])
    assert process(cli, arrays, device=device)[0][FRAME].sum() < 20_000


def test_a_sample_that_is_not_finite_is_named(cli):
    arrays = simulate(cli, nticks=500)
    arrays[FRAME][77, 490] = np.inf
    assert "inf on channel 77 at tick 490" in cli.refuses(*events.job(arrays))


def test_absent_boards_are_masked(cli):
    arrays = simulate(cli, seed=3)
    present = np.setdiff1d(np.arange(2560), BOARD)[::-1]
    arrays.update({FRAME: arrays[FRAME][present], "channels_*_0": present})
    out, said = process(cli, arrays)
    assert "128 channels are absent, and masked: 100 to 139, 900 to 939, 2200 to 2247" in said
    assert out["chanmask_bad_0"].tolist() == [[channel, 0, 3000] for channel in BOARD]
    assert out[FRAME].shape == (2560, 3000) and not out[FRAME][BOARD].any()
    assert quality(cli, "fake").max() < 0.005


def test_saturated_pulses_leave_no_streak(cli):
    data = np.zeros((1, 7), "f4")
    data[0, 1:5] = [-5e6, -2800, 3000, 1000]
    np.savez("depos.npz", depo_data_0=data, depo_info_0=np.zeros((1, 4), "i4"))
    arrays = simulate(cli, depos="depos.npz")
    assert all((view == 16383).any() for view in np.split(arrays[FRAME], [800, 1600]))
    _, said = process(cli, arrays)
    assert "saturate" in said and "masked" not in said
    assert quality(cli, "fake").max() < 0.02
    # W's pulse is several times the digitiser's range, and has no other half to tell its area.
    assert (abs(quality(cli, "bias")) < [0.2, 0.2, 0.5]).all()


@pytest.mark.parametrize(("tpcid", "shift"), [(0, 37), (1, 31)])
def test_strong_noise_of_the_real_boards_is_removed(tpcid, shift, cli):
    arrays = simulate(cli, tpcid=tpcid, seed=3)
    rng = np.random.default_rng(2)
    wrapped = [
        view + (shift + 40 * i + np.arange(40)) % 800 for view in (0, 800) for i in range(20)
    ]
    for rows in wrapped + np.split(np.arange(1600, 2560), 20):
        arrays[FRAME][rows] += 3 * NOISE * events.smooth_noise(rng, (3000,), 3)
    process(cli, arrays, "--tap", "RemoveCoherent=clean.npz", tpcid=tpcid, remove_coherent=True)
    # The first 600 ticks hold no charge.
    assert np.load("clean.npz")[FRAME][:, :500].std(axis=1).max() < 1.3 * NOISE
    assert quality(cli, "fake").max() < 0.05


def test_tracks_near_the_drift_direction_keep_their_charge(cli):
    process(cli, simulate(cli, angle=85, tracks=8, nticks=6000, events=2))
    assert abs(quality(cli, "bias")).max() < 0.08


def test_a_simulation_without_noise_masks_nothing(cli):
    cli("run", "simulate.jsonnet", "-A", "nticks=3000", "--tap", "WireSignal=volts.npz")
    arrays = dict(np.load("volts.npz"))
    arrays[FRAME] = np.rint(arrays[FRAME] * 16384 / 1.4e-6)
    out, _ = process(cli, arrays)
    assert "chanmask_bad_0" not in out and abs(quality(cli, "bias")).max() < 0.05
