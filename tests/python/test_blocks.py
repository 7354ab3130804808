"""Blocks and shards through the command: the mask's rows, DAS's frames, models and devices."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from samples import OFFSETS

DEVICES = ["cpu", "torch-cpu"]
GRAPH = """
local wc = import 'wcflow.libsonnet';
local arrays = ['x', 'srcpos', 'dstpos', 'offsets', 'weights'];
local batch = { arrays: ['x'], rank: 4 };
local sources = {
  mask(rows): [wc.source('OffsetSource', '', FILES + { block_rows: rows }), wc.node('InsarMask')],
  das(rows): [
    wc.node('ArraySource', '', { filename: 'das.npz', arrays: arrays, batch: batch }, [], 0, 5),
    wc.node('DAS', inputs=5),
  ],
};
function(source, rows, nodes, sink, uses) uses + wc.main(wc.pipeline(
  sources[source](rows)
  + std.mapWithIndex(function(i, node) wc.node(node[0], std.toString(i), node[1]), nodes)
  + [wc.sink(sink[0], '', sink[1])]
))
""".replace("FILES", json.dumps({"reference": "ref.h5", "secondary": "sec.h5", **OFFSETS}))


def words(source, *nodes, rows=7, sink=None, uses=()):
    Path("g.jsonnet").write_text(GRAPH)
    sink = sink or ["ArraySink", {"filename": "y.npz", "arrays": ["y"]}]
    values = {"source": source, "rows": rows, "nodes": nodes, "sink": sink, "uses": uses}
    codes = [f"--tla-code={key}={json.dumps(value)}" for key, value in values.items()]
    return ["run", "-q", "g.jsonnet", *codes]


def transform(operation, *dims, **more):
    return ["Transform", {"operations": [{"operation": operation, "dims": dims, **more}]}]


def result():
    with np.load("y.npz") as file:
        assert file.files == ["y"]
        return file["y"]


def run_shards(cli, job, count, output="y.npz"):
    Path(output).unlink(missing_ok=True)
    for index in range(count):
        cli(*job, "--shard", f"{index}/{count}")
    cli("merge", "-q", output)


def calls():
    nodes = json.loads(Path("r.json").read_text())["nodes"]
    return {node["name"]: node["calls"] for node in nodes if node["name"]}


@pytest.fixture
def mask(cli):
    cli(*words("mask", rows=90))
    return result()


@pytest.mark.parametrize("device", DEVICES)
def test_blocks_are_gathered_only_for_the_node_that_needs_them(device, cli, mask):
    nodes = [transform("transpose", 0, 1), transform("normalize"), transform("scale", scalar=2)]
    cli(*words("mask", *nodes), "--device", device, "--report", "r.json")
    want = 2 * (mask.T - mask.min()) / (mask.max() - mask.min())
    np.testing.assert_allclose(result(), want, atol=1e-6)
    assert calls() == {"0": 13, "1": 1, "2": 1}


@pytest.mark.parametrize("device", DEVICES)
def test_a_block_of_one_row_is_not_squeezed(device, cli, mask):
    job = words("mask", transform("squeeze", 0), transform("view", 90, 7, 10), rows=1)
    run_shards(cli, [*job, "--device", device], 4)
    np.testing.assert_array_equal(result(), mask.reshape(90, 7, 10))


def test_the_mask_sink_and_a_tap_take_a_transposed_mask(cli, mask):
    job = words("mask", transform("transpose", 0, 1), sink=["MaskSink", {"output": "m.h5"}])
    cli(*job, "--tap", "Transform=tap.npz")
    np.testing.assert_array_equal(np.load("tap.npz")["out0"], mask.T)
    for shards in (0, 3):
        if shards:
            run_shards(cli, job, shards, "m.h5")
        with h5py.File("m.h5") as file:
            np.testing.assert_array_equal(file["mask"], mask.T)


@pytest.mark.parametrize("device", DEVICES)
def test_a_clutter_filter_is_refused_in_shards_unless_one_has_every_frame(device, cli):
    job = [*words("das", ["TruncateRank", {"start": 1}]), "--device", device]
    assert "TruncateRank:0: needs the whole of axis 0" in cli.refuses(*job, "--shard", "1/2")
    cli(*job)
    want = result()
    run_shards(cli, job, 1)
    np.testing.assert_array_equal(result(), want)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
def test_a_model_gets_blocks_only_if_its_batch_is_said_to_be_independent(cli, mask):
    torch = pytest.importorskip("torch", reason="PyTorch cannot be imported", exc_type=ImportError)
    images = [transform("to", dtype="float32"), transform("view", 90, 1, 7, 10)]
    uses = [{"type": "TensorForwardTS", "data": {"ts_filename": "m.ts"}}]

    def job(model, **keys):
        torch.jit.script(model.eval()).save("m.ts")
        forward = ["TensorForward", {"forward": "TensorForwardTS", "nbatch": 1, **keys}]
        return words("mask", *images, forward, uses=uses)

    x = torch.tensor(np.float32(mask).reshape(90, 1, 7, 10))
    mixing = torch.nn.Softmax(dim=0)
    cli(*job(mixing))
    np.testing.assert_allclose(result(), mixing(x), atol=1e-6)
    assert "TensorForward:2: needs the whole" in cli.refuses(*job(mixing), "--shard", "0/2")

    pooling = torch.nn.MaxPool2d(2)
    run_shards(cli, job(pooling, independent_batch=True), 3)
    np.testing.assert_array_equal(result(), pooling(x))
