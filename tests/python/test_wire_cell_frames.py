"""Wire-Cell's frame plumbing, its tensor files, and its ways of writing a job."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from jobs import W_FIRST, entry, frames_in, frames_out, run, save_frame, write_job


def test_a_trace_with_several_tags_counts_once_and_two_ports_count_twice(cli):
    save_frame("in.npz", a=([3], [[1, 2]], [9]), masks={"bad": [[3, 0, 1], [3, 1, 2]]})
    source, fanout, sink = (
        frames_in(tags=["a"]),
        entry("FrameSplitter"),
        frames_out(tags=["*", "x", "y", "left"]),
    )
    fanin = entry("FrameFanin", tags=["left", ""], tag_rules=[{"trace": {"a|b": ["x", "y"]}}])
    edges = [
        (source, 0, fanout, 0),
        (fanout, 0, fanin, 0),
        (fanout, 1, fanin, 1),
        (fanin, 0, sink, 0),
    ]
    got = run(cli, [source, fanout, fanin, sink], edges=edges)
    assert [got[f"frame_{tag}_0"].tolist() for tag in ("*", "y", "left")] == [
        [[2, 4]],
        [[2, 4]],
        [[1, 2]],
    ]
    assert got["summary_x_0"].tolist() == [9] and "summary_left_0" not in got
    assert got["chanmask_bad_0"].tolist() == [[3, 0, 2]]


def joined(cli, node, **sink):
    first, second, sink = frames_in("a.npz"), frames_in("b.npz"), frames_out(**sink)
    edges = [(first, 0, node, 0), (second, 0, node, 1), (node, 0, sink, 0)]
    return run(cli, [first, second, node, sink], edges=edges)["frame_*_0"].tolist()


def test_two_frames_are_merged_or_summed(cli):
    save_frame("a.npz", untagged=([1], [[1, 2]]))
    save_frame("b.npz", untagged=([1, 2], [[10, 20], [30, 40]]))
    assert joined(cli, entry("FrameMerger")) == [[1, 2], [30, 40]]
    assert joined(cli, entry("FrameMerger", rule="include")) == [[11, 22], [30, 40]]
    assert joined(cli, entry("FrameSummer", offset=500)) == [[1, 12, 20], [0, 30, 40]]
    save_frame("b.npz", tick=512, untagged=([1], [[1]]))
    assert "500 and 512" in cli.refuses("run", "job.json")


def test_selectors_keep_their_channels_with_the_summaries(cli):
    save_frame("in.npz", a=([5, 900, 7, W_FIRST], np.eye(4), [1, 2, 3, 4]))
    source, sink = frames_in(tags=["a"]), frames_out(tags=["a"])
    got = run(cli, [source, entry("PlaneSelector", plane=0), sink])
    assert got["summary_a_0"].tolist() == [1, 3] and got["frame_a_0"].argmax(1).tolist() == [0, 2]
    selector = entry("ChannelSelector", channels={"first": 7, "last": 900}, tags=["a"])
    assert run(cli, [source, selector, sink])["channels_a_0"].tolist() == [7, 900]


@pytest.mark.parametrize("channels", [2560, 2000])
def test_the_reframer_cuts_to_every_channel_of_the_anode(cli, channels):
    samples = np.random.default_rng(0).normal(size=(channels, 12)).astype("f4")
    save_frame("in.npz", untagged=(range(channels), samples))
    reframer = entry("Reframer", anode="AnodePlane", tbin=3, nticks=7, toffset=1)
    got = run(cli, [frames_in(), reframer, frames_out()])
    assert np.array_equal(
        got["frame_*_0"], np.pad(samples[:, 3:10], [(0, 2560 - channels), (0, 0)])
    )
    assert got["tickinfo_*_0"].tolist() == [1501, 500, 0]


def test_a_resampler_with_a_period_takes_frames(cli):
    wave = lambda times: np.sin(2 * np.pi * times / 32000)  # noqa: E731
    save_frame(
        "in.npz",
        tick=512,
        untagged=([0], [wave(512 * np.arange(250))]),
        masks={"bad": [[0, 125, 250]]},
    )
    got = run(cli, [frames_in(), entry("Resampler", period=500), frames_out()])
    np.testing.assert_allclose(got["frame_*_0"][0], wave(500 * np.arange(256)), atol=1e-5)
    assert got["chanmask_bad_0"].tolist() == [[0, 128, 256]]


def test_stand_ins_are_said_once_recorded_and_refused_by_strict(cli):
    save_frame("in.npz", a=([1], [[1, 2]]), b=([2], [[3, 4]]))
    sinks = [entry("MagnifySink", tag, output_filename="out.root", frames=[tag]) for tag in "ab"]
    job = write_job([frames_in(tags=["a", "b"]), *sinks, entry("DumpFrames")])
    _, said = cli.start("run", job, "--report", "report.json").communicate()
    assert said.count("MagnifySink is a stand-in") == 1
    nodes = json.loads(Path("report.json").read_text())["nodes"]
    assert [node["name"] for node in nodes if "stand_in" in node] == ["a", "b"]
    assert [np.load("out.npz")[f"frame_{tag}_0"].tolist() for tag in "ab"] == [[[1, 2]], [[3, 4]]]
    assert "stand-in" in cli.refuses("run", job, "--strict")


def test_a_default_that_names_an_unlisted_component_is_an_error(cli):
    job = write_job(
        [
            entry("DepoFileSource", inname="d.npz"),
            entry("DepoSetDrifter"),
            entry("DepoFileSink", outname="o.npz"),
        ]
    )
    assert 'key "drifter" names "Drifter"' in cli.refuses("run", job)


def test_jsonnet_as_wire_cell_takes_it(cli):
    Path("job.jsonnet").write_text(
        "local f(a, b, a=null) = a + b; [{type: 'DumpFrames', name: f(1, 2)}]"
    )
    assert json.loads(cli("eval", "job.jsonnet"))[0]["name"] == "3"
    assert "edges" in json.loads(cli("eval", "adc-to-spng"))[-1]["data"]


def unbound(cli, sink):
    """Writes the second slice of an array, as a set that has been filtered."""
    np.savez("in.npz", in0=(array := np.arange(24.0).reshape(2, 3, 4)))
    source = entry("ArraySource", filename="in.npz", arrays=["in0"])
    expand = entry("SPNGExpand", operation="unbind", dim="_fodder")
    tags = [entry("SPNGTransform", tag, tag=tag, datapath_format="/by/{tag}") for tag in "ab"]
    packer = entry("TensorPacker")
    keep = entry("SPNGTdmToTensorSet", include_rules=[{"tag": "b|a"}], exclude_rules=[{"tag": "a"}])
    edges = [(source, 0, expand, 0), (packer, 0, keep, 0), (keep, 0, sink, 0)]
    edges += [edge for i in (0, 1) for edge in [(expand, i, tags[i], 0), (tags[i], 0, packer, i)]]
    cli("run", "-q", write_job([source, expand, *tags, packer, keep, sink], edges=edges))
    return array[1]


def test_a_tensor_file_has_arrays_and_metadata(cli):
    want = unbound(cli, entry("TensorFileSink", outname="out.npz", prefix="p_"))
    got = np.load("out.npz")
    assert len(got) == 3 and np.array_equal(got["p_tensor_0_0_array"], want)
    assert json.loads(got["p_tensor_0_0_metadata.json"])["tag"] == "b"
    assert got["p_tensorset_0_metadata.json"] == b"null"


def test_an_hdf5_tensor_file_has_attributes_and_links(cli):
    want = unbound(cli, entry("HioTensorSink", filename="out.h5", gzip=1))
    with h5py.File("out.h5") as file:
        assert (
            np.array_equal(file["tensorsets/0/0"], want) and file["by/b"] == file["tensorsets/0/0"]
        )
        assert file["by/b"].attrs["tag"] == b"b" and file["tensorsets/0"].attrs["ident"] == 0
