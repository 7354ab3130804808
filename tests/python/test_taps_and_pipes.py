"""A tap saves what its edge carries, and a graph from a pipe is the graph from a file."""

import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from samples import arrays, assert_same, job

COPY = """
local wc = import 'wcflow.libsonnet';
wc.main(wc.pipeline([
  wc.source('FrameSource', 'a=b', { inname: 'tags.npz', all_tags: true }),
  wc.sink('FrameSink', '', { outname: 'out/o.npz' }),
]))
"""


@pytest.mark.parametrize("file, shards", [("t.npz", 0), ("t.npz", 2), ("t.h5", 0)])
def test_a_tap_keeps_every_tag_and_trace(file, shards, cli):
    rng = np.random.default_rng(0)
    want = {}
    for event in (0, 1):
        for tag, channels, first_tick in [("a", [0, 1, 2], 0), ("b", [1, 1, 4], 3)]:
            want[f"frame_{tag}_{event}"] = np.float32(rng.normal(size=(3, 5)))
            want[f"channels_{tag}_{event}"] = np.int32(channels)
            want[f"tickinfo_{tag}_{event}"] = np.array([0, 500.0, first_tick])
        want[f"summary_b_{event}"] = rng.normal(size=3)
        want[f"chanmask_bad_{event}"] = np.int32([[1, 0, 2]])
    np.savez("tags.npz", **want)
    Path("copy.jsonnet").write_text(COPY)
    words = ["run", "copy.jsonnet", "--tap", f"a=b=seed=1/{file}"]
    for index in range(shards):
        cli(*words, "--shard", f"{index}/{shards}")
    cli(*(["merge", "out/o.npz"] if shards else words))
    got = {name: array for (_, name), array in arrays("seed=1").items()}
    assert_same(dict(sorted(got.items())), dict(sorted(want.items())))


def test_a_tap_keeps_the_frames_of_a_node_with_several_outputs(cli):
    Path("g.jsonnet").write_text("""
        local wc = import 'wcflow.libsonnet';
        local d = import 'detectors.libsonnet';
        local anodes = [d.tpc("generated", ident).anode for ident in [0, 1]];
        wc.main(wc.pipeline([
          wc.source('FrameSource', '', { inname: 'adc.npz' }),
          wc.node('SplitAnodes', '', { anodes: [a.id for a in anodes] }, anodes, outputs=2),
          wc.beside([wc.sink('FrameSink', n, { outname: n + '.npz' }) for n in ['a', 'b']]),
        ]))""")
    cli("run", *job("simulate", output="adc.npz", tpcid="0,1", events=1, nticks=50))
    cli("run", "g.jsonnet", "--tap", "SplitAnodes=t.npz")
    for name, file in [("frame_*_0", "a.npz"), ("frame_*_0_1", "b.npz")]:
        np.testing.assert_array_equal(np.load("t.npz")[name], np.load(file)["frame_*_0"])


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize("piped", ["graph", "import", "argument", "named pipe"])
def test_a_pipe_is_read_once(piped, command, device, cli):
    text = cli("eval", *job("das"))
    words = ["/dev/stdin"]
    if piped == "import":
        Path("g.jsonnet").write_text("if (importstr '/dev/stdin') != '' then import '/dev/stdin'")
        words = ["g.jsonnet"]
    elif piped == "argument":
        text = json.dumps("das.npz")
        words = [*job("das"), "--tla-code", "input=import '/dev/stdin'"]
    elif piped == "named pipe":
        os.mkfifo("g.json")
        threading.Thread(target=Path("g.json").write_text, args=[text], daemon=True).start()
        words = ["g.json"]
    out = cli(command, *words, "--device", device, input=text)
    if command == "check":
        assert "no fault in 3 nodes" in out
    else:
        cli("run", *job("das", "want"), "--device", device)
        assert_same(arrays("out"), arrays("want"))
