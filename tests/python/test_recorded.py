"""adc-to-spng takes files as detectors record them, and detectors as users describe them."""

import json
import shutil
from pathlib import Path

import events
import numpy as np
import pytest
from events import FRAME, description, job, process, quality, simulate, write_response


def retagged(arrays, tag):
    return {name.replace("*", tag): array for name, array in arrays.items()}


def mean_tick(frame):
    """Of the highest pulse."""
    charge = frame.sum(axis=0, dtype="f8")
    ticks = charge.argmax() + np.arange(-8, 9)
    return np.average(ticks, weights=charge[ticks])


@pytest.mark.parametrize("tick", [512, 400])
def test_another_tick_is_resampled(tick, cli):
    out, said = process(cli, simulate(cli, tick=tick, seed=3))
    assert f"tick of {tick} ns" in said
    assert out["tickinfo_*_0"][1] == 500 and out[FRAME].shape == (2560, 3000 * tick // 500)
    assert abs(quality(cli, "bias")).max() < 0.03 and quality(cli, "shape").max() < 0.13


@pytest.mark.parametrize("roi", ["adaptive", "threshold"])
def test_a_tick_that_cannot_be_is_refused(roi, cli):
    arrays = simulate(cli, nticks=300)
    for tick, shown in [(0, "0"), (-500, "-500"), (np.nan, "NaN"), (np.inf, "inf"), (0.5, "0.5")]:
        arrays["tickinfo_*_0"] = np.array([0, tick, 0])
        assert f"has the tick {shown}" in cli.refuses(*job(arrays, roi=roi))


def test_tags_choose_the_input(cli):
    arrays = simulate(cli, nticks=1200)
    want = process(cli, arrays)[0][FRAME]
    other = retagged({**arrays, FRAME: arrays[FRAME][::-1]}, "raw")
    halves = {}
    for tag, rows in [("orig0", slice(1000)), ("orig1", slice(1000, None))]:
        part = {name: array if "tick" in name else array[rows] for name, array in arrays.items()}
        halves.update(retagged(part, tag))
    for members, arguments in [
        (retagged(arrays, "orig"), {}),
        ({**other, **arrays}, {}),
        ({**other, **retagged(arrays, "orig")}, {"tag": "orig"}),
        ({**retagged(other, "*"), **retagged(arrays, "orig")}, {"tag": "orig"}),
        (halves, {"tag": "orig0,orig1"}),
    ]:
        np.testing.assert_array_equal(process(cli, members, **arguments)[0][FRAME], want)

    both = {**other, **retagged(arrays, "orig")}
    assert "has the tags orig, raw" in cli.refuses(*job(both))
    assert "both the tags" in cli.refuses(*job(both, tag="orig,raw"))
    assert 'is ["orig"], but event 0 has only *' in cli.refuses(*job(arrays, tag="orig"))


def test_several_anodes_give_one_output(cli):
    arrays = simulate(cli, tpcid="all", nticks=1500, tag="orig")
    arrays["chanmask_other_0"] = np.array([[7, 1, 2], [6000, 3, 4]], "i4")
    whole, said = process(cli, arrays, tpcid="all")
    assert said == "" and abs(quality(cli, "bias")).max() < 0.04
    np.testing.assert_array_equal(whole["channels_*_0"], np.arange(10240))
    np.testing.assert_array_equal(whole["chanmask_other_0"], arrays["chanmask_other_0"])
    anodes = np.split(whole[FRAME], 4)
    assert not np.array_equal(anodes[0] > 0, anodes[2] > 0)

    for tpcid in ["3,1", [1, 3]]:
        out, said = process(cli, arrays, tpcid=tpcid)
        assert "5120 channels are left out" in said and "0 to 2559, 5120 to 7679" in said
        np.testing.assert_array_equal(out[FRAME], np.vstack([anodes[1], anodes[3]]))


def test_a_file_of_another_anode_is_refused(cli):
    error = cli.refuses(*job(simulate(cli, nticks=300, tpcid=2)))
    assert "no trace on channels 0 to 2559; its channels are 5120 to 7679" in error


def test_an_event_without_rows_is_skipped(cli):
    arrays = simulate(cli, nticks=300, events=3)
    arrays.update({name: arrays[name][:0] for name in ("frame_*_1", "channels_*_1")})
    out, said = process(cli, arrays)
    assert "skipping event 1" in said
    assert [name for name in out if "frame" in name] == ["frame_*_0", "frame_*_2"]


def write_wires(name, idents):
    """Anodes of one face, each with 60 wires in each of three planes."""
    store = {key: [] for key in ("anodes", "faces", "planes", "wires", "points")}

    def add(key, **fields):
        store[key].append({key[:-1].title(): fields})
        return len(store[key]) - 1

    def wire(angle, index):
        across, along = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        ends = [across * 5 * (index - 30) + along * 150 * side for side in (-1, 1)]
        tail, head = (add("points", y=y, z=z) for z, y in ends)
        return add("wires", channel=len(store["wires"]), segment=0, tail=tail, head=head)

    for ident in idents:
        planes = [add("planes", wires=[wire(a, i) for i in range(60)]) for a in (0.6, -0.6, 0)]
        add("anodes", ident=ident, faces=[add("faces", planes=planes)])
    Path(name).write_text(json.dumps({"Store": store}))


def test_tpcid_is_an_ident_of_the_wires_file(cli):
    write_wires("wires.json", [110, 120])
    detname = description(
        "wires: d.wires('wires.json'), images: d.one_face, "
        "anodes: [[{ anode: 0, response: x / 10, cathode: x }] for x in [-1000, 1000]]"
    )
    arrays = simulate(cli, detname=detname, tpcid="all", tracks=3)
    whole = process(cli, arrays, detname=detname, tpcid="all")[0][FRAME]
    assert all(anode.sum() > 1e6 for anode in np.split(whole, 2))
    out, _ = process(cli, arrays, detname=detname, tpcid=120)
    np.testing.assert_array_equal(out["channels_*_0"], np.arange(180, 360))
    np.testing.assert_array_equal(out[FRAME], whole[180:])
    assert "has the anodes 110, 120" in cli.refuses(*job(arrays, detname=detname, tpcid=0))


def test_gain_and_shaping_are_arguments(cli):
    arrays = simulate(cli, gain=25, shaping=3, seed=3)
    process(cli, arrays, gain="25", shaping="3")
    assert abs(quality(cli, "bias")).max() < 0.03
    process(cli, arrays)
    assert quality(cli, "bias").min() > 1


@pytest.mark.parametrize("roi", ["adaptive", "threshold"])
def test_bad_channels_are_a_list_or_a_file(roi, cli):
    arrays = simulate(cli, nticks=1500)
    hit = np.flatnonzero(process(cli, arrays, roi=roi)[0][FRAME].any(axis=1))[:3].tolist()
    Path("bad list.txt").write_text(f"# hot\n{hit[0]}\n{hit[1]}, {hit[2]}\n9000-9010\n")
    for bad in [hit, ",".join(map(str, hit)), "bad list.txt"]:
        out, _ = process(cli, arrays, roi=roi, bad=bad)
        assert out["chanmask_bad_0"].tolist() == [[channel, 0, 1500] for channel in hit]
        assert not out[FRAME][hit].any() and out[FRAME].any()
    assert "absent.txt" in cli.refuses(*job(arrays, bad="absent.txt"))


def test_values_in_the_wrong_unit_are_named(cli):
    arrays = simulate(cli, nticks=300)
    for setting, want in [
        ("ColdElecResponse.gain=7.8", '"gain" is 7.8, which means 4.9e13 mV/fC'),
        ("ColdElecResponse.shaping=2.2", '"shaping" is 2.2'),
        ("RoiBaseline.window=6", '"window" is 6'),
    ]:
        assert want in process(cli, arrays, "--set", setting)[1]
    assert "argument shaping is 2200 µs" in cli.refuses(*job(arrays, shaping="2200"))
    for fields, want in [
        ("tick: 0.5", "tick is 0.5 ns"),
        ("adc+: { fullscale: [0.2, 1.6] }", "adc.fullscale is"),
        ("adc: { resolution: 12 }", "lacks adc.fullscale"),
    ]:
        assert want in cli.refuses(*job(arrays, detname=description(fields)))


def test_a_field_that_descriptions_do_not_have_is_named(cli):
    arrays = simulate(cli, nticks=300)
    detname = description("electronic: {}, adc+: { resolutoin: 12 }, electronics+: { gian: 1 }")
    said = process(cli, arrays, detname=detname)[1]
    assert all(name in said for name in ("electronic (", "adc.resolutoin", '"gian"'))


@pytest.mark.parametrize(("origin", "ctoffset", "roll"), [(100, 1, 127), (190.2, -8, 221)])
def test_the_time_and_the_collecting_view_follow_the_response(origin, ctoffset, roll, cli):
    write_response("field.json", collecting=1, origin=origin)
    detname = description(f"field: d.field('field.json'), ctoffset: {ctoffset} * wc.us")
    data = np.zeros((1, 7), "f4")
    data[0, 1:5] = [-2e5, -3430.465, 3000, 1000]
    np.savez("depos.npz", depo_data_0=data, depo_info_0=np.zeros((1, 4), "i4"))
    out, _ = process(cli, simulate(cli, detname=detname, depos="depos.npz"), detname=detname)
    # The depo starts on the response plane, at the time 0.
    start = -out["tickinfo_*_0"][0] / 500
    for view in np.split(out[FRAME], [800, 1600]):
        assert abs(mean_tick(view) - (start + roll - 1)) < 0.5

    arrays = simulate(cli, detname=detname, seed=3)
    process(cli, arrays, detname=detname)
    assert abs(quality(cli, "bias")).max() < 0.05 and quality(cli, "shape").max() < 0.15
    assert "but not so for plane 1" in process(cli, arrays, detname=detname, roi="threshold")[1]


def test_an_anode_may_have_its_own_response(cli):
    write_response("field.json", collecting=1)
    detname = description("anode_fields: { '1': d.field('field.json', 'own') }")
    arrays = simulate(cli, detname=detname, tpcid="0,1")
    v_sums = [(v - np.median(v)).sum() for v in (arrays[FRAME][800:1600], arrays[FRAME][3360:4160])]
    assert v_sums[1] > 5 * abs(v_sums[0])
    process(cli, arrays, detname=detname, tpcid="0,1")
    assert abs(quality(cli, "bias")).max() < 0.05


def test_an_rc_undershoot_is_simulated_and_undone(cli):
    detname = description("rc: 0.1 * wc.ms")
    arrays = simulate(cli, detname=detname, showers=2, seed=3)
    process(cli, arrays, detname=detname)
    assert abs(quality(cli, "bias")).max() < 0.03
    process(cli, arrays)
    assert abs(quality(cli, "bias")[2]) > 0.05


def test_depos_that_miss_every_anode_are_named(cli):
    data = np.zeros((1, 7), "f4")
    data[0, 1:5] = [-5000, 2000, 3000, 3500]
    np.savez("depos.npz", depo_data_0=data, depo_info_0=np.zeros((1, 4), "i4"))

    def said(tpcid):
        arguments = events.words({"depos": "depos.npz", "nticks": 200, "tpcid": tpcid})
        return cli.start("run", "simulate.jsonnet", *arguments).communicate()[1]

    assert "all 1 depos are dropped" in said(0)
    assert said("all") == ""


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_gauss_and_wiener_are_written_on_request(device, cli):
    arrays = simulate(cli, nticks=2000, tracks=6, seed=3)
    plain = process(cli, arrays, device=device)[0][FRAME]
    flags = ["--tap", "u_tight_lf=tight.npz"]
    out, _ = process(cli, arrays, *flags, device=device, output_tags="gauss0,wiener0")
    blocks = [
        f"{kind}_{tag}0_0"
        for tag in ("gauss", "wiener")
        for kind in ("frame", "channels", "tickinfo")
    ]
    assert list(out) == [*blocks, "summary_wiener0_0"]
    np.testing.assert_array_equal(out["frame_gauss0_0"], np.trunc(plain))
    wiener = out["frame_wiener0_0"]
    assert abs(wiener.sum() / plain.sum() - 1) < 0.06 and wiener.max() > plain.max()

    # The rows of that tap are not in the order of the channels.
    quiet = np.load("tight.npz")["out0"][:, 50:550].std(axis=1)
    assert abs(np.median(out["summary_wiener0_0"][:800]) / np.median(quiet) - 1) < 0.1
    assert 'output_tags is "raw"' in cli.refuses(*job(arrays, output_tags="raw"))


def test_hybrid_has_the_models_u_and_v_and_the_adaptive_w(cli):
    torch = pytest.importorskip("torch")

    class Everywhere(torch.nn.Module):
        def forward(self, images):
            return (images[:, :1] > 0.1).float()

    torch.jit.trace(Everywhere(), torch.zeros(1, 3, 8, 8)).save("roi.ts")
    arrays = simulate(cli, nticks=2000, seed=3)
    model = process(cli, arrays, model="roi.ts")[0][FRAME]
    assert quality(cli, "bias")[2] < -0.5
    hybrid = process(cli, arrays, model="roi.ts", roi="hybrid")[0][FRAME]
    assert abs(quality(cli, "bias")[2]) < 0.03
    assert abs(hybrid[:1600].sum() / model[:1600].sum() - 1) < 0.1

    hit = [
        int(view.sum(axis=1).argmax()) + first
        for first, view in zip((0, 800, 1600), np.split(hybrid, [800, 1600]), strict=True)
    ]
    arrays["chanmask_bad_0"] = np.array([[channel, 0, 2000] for channel in hit])
    assert not process(cli, arrays, model="roi.ts", roi="hybrid")[0][FRAME][hit].any()


def test_a_device_gets_each_image_once_and_gives_the_hosts_charge(cli):
    arrays = simulate(cli, nticks=1500, seed=3)
    events.glitches(arrays[FRAME], None)
    want = process(cli, arrays)[0][FRAME]
    got = process(cli, arrays, "--report", "r.json", device="torch-cpu")[0][FRAME]
    assert abs(got - want).sum() < 0.005 * want.sum()
    transfers = json.loads(Path("r.json").read_text())["transfers"]
    assert sum(t["count"] for t in transfers if t["from"] == "cpu") == 4
    assert sum(t["count"] for t in transfers if t["to"] == "cpu") == 3


def test_copies_of_the_released_graphs_still_run(cli):
    shutil.copytree(Path(__file__).parent / "released-graphs", ".", dirs_exist_ok=True)
    cli("run", "simulate-one.jsonnet", "--strict", "-A", "nticks=2500", "-A", "coherent=0.3")
    arrays = dict(np.load("adc.npz"))
    process(cli, arrays, "--strict", graph="process.jsonnet", remove_coherent=True)
    assert abs(quality(cli, "bias")).max() < 0.04
    old = process(cli, arrays, graph="process.jsonnet", roi="threshold")[0][FRAME]
    np.testing.assert_array_equal(old, process(cli, arrays, roi="threshold")[0][FRAME])
