"""Past each limit there is one clear error, within 2 GiB; below it, large jobs work."""

import bz2
import io
import json
import os
import random
import resource
import tarfile
import time
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from samples import job

# Of the numeric keys of each graph's nodes, how many get each extreme value.
KEYS = int(os.environ.get("WCFLOW_TEST_KEYS", "6"))

# What opens and closes a level of Jsonnet, its tokens, and what is wrong with the result. That is
# reached only if the parser has not crashed just under its limit.
NESTS = [
    ("[", "]", 1, "127 levels"),
    ("{a:", "}", 3, "127 levels"),
    ("(", ")", 1, "expected an array of {type, name, data}, not 1"),
    ("- ", "", 1, "expected an array of {type, name, data}, not 1"),
    ("1 + ", "", 2, "expected an array of {type, name, data}, not 49951"),
    ("local a = 1, b = 2; ", "", 9, "expected an array of {type, name, data}, not 1"),
    ("error ", "", 1, "g.jsonnet:1:599395: 1\n"),
    ("if true then ", "", 3, "expected an array of {type, name, data}, not 1"),
]
TIME = "takes over 2 s; WCFLOW_JSONNET_SECONDS"


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


@pytest.mark.parametrize(
    "text, cause",
    [
        pytest.param("local f(n) = 1 + f(n + 1); f(0)", "limit, 100000 deep", id="recursion"),
        pytest.param(
            "local f(n) = if n < 0 then 0 else f(n + 1) tailstrict; f(0)", TIME, id="loop"
        ),
        pytest.param("local f(n) = if n == 0 then 1 else f(n-1) + f(n-1); f(99)", TIME, id="time"),
        pytest.param("std.range(0, 2e9)", "1 GiB", id="range"),
        pytest.param("std.foldl(function(s, _) s + s, std.range(0, 60), 'x')", "1 GiB", id="text"),
        *(
            pytest.param(start * count + "1" + end * count, cause, id=f"{count} of {start}")
            for start, end, tokens, outcome in NESTS
            for count, cause in [(99_900 // tokens, outcome), (300_000, "limit, 100000 tokens")]
        ),
        pytest.param(
            "std.foldl(function(a, _) [a], std.range(0, 9999), 0)", "limit, 127 levels", id="nested"
        ),
        pytest.param(
            "std.repeat([{ type: 'X' }], 100001)",
            "100001 entries are more than the limit, 100000",
            id="entries",
        ),
    ],
)
def test_jsonnet_that_runs_away(text, cause, cli):
    Path("g.jsonnet").write_text(text)
    cli.env["WCFLOW_JSONNET_SECONDS"] = "2" if cause == TIME else "100"
    error = cli.refuses("run", "g.jsonnet", preexec_fn=cap)
    assert "g.jsonnet" in error and cause in error


def test_the_limits_of_a_configuration_hold_for_json_and_for_several_files(cli):
    for levels, cause in [(127, "element 0 has no"), (128, "limit, 127 levels")]:
        Path("g.json").write_text("[" * levels + "]" * levels)
        assert cause in cli.refuses("run", "g.json")
    Path("g.json").write_text(json.dumps([{"type": "X"}] * 50_001))
    assert "100002 entries are more than the limit" in cli.refuses("run", "g.json", "g.json")


def test_too_many_ports_or_shards_are_refused(cli):
    for kind, data in [
        ("FanoutTensors", {"multiplicity": 100_001}),
        ("ArraySource", {"filename": "in.npz", "arrays": ["in0"] * 100_001}),
    ]:
        Path("g.json").write_text(json.dumps([{"type": kind, "data": data}]))
        error = cli.refuses("run", "g.json", preexec_fn=cap)
        assert f"{kind}: 100001 ports" in error and "100000" in error
    assert "100000 shards" in cli.refuses("run", *job("das"), "--shard", "0/100001")
    assert "100000" in cli.refuses("merge", "out/o.npz", "--shards", 100_001)


def test_a_bzip2_file_cannot_fill_the_memory(cli):
    Path("g.json").write_bytes(bz2.compress(b" " * (1 << 24)) * 65)
    assert "1 GiB" in cli.refuses("run", "g.json", preexec_fn=cap)
    assert "more than the limit, 1 GiB" in cli.refuses("report", "g.json", preexec_fn=cap)


def header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def test_a_header_cannot_claim_what_its_file_lacks(cli):
    def refuses(words, cause):
        assert cause in cli.refuses("run", *words, preexec_fn=cap)

    for shape, cause in [
        ((2**18, 2**18), "cut short"),
        ((1,) * 33, "limit"),
        ((2**62, 8), "too large"),
    ]:
        with zipfile.ZipFile("rf.npz", "w") as archive:
            archive.writestr("rf.npy", header(shape))
        refuses(job("plane-wave"), cause)
    member = tarfile.TarInfo("frame_*_0.npy")
    member.size = 2**40
    Path("big.tar").write_bytes(member.tobuf() + bytes(4096))
    refuses(job("adc-to-spng", input="big.tar"), "cut short or damaged: it ends inside")
    Path("range.hdr").write_text("ENVI\nsamples = 900000\nlines = 900000\ndata type = 5\n")
    refuses(job("insar-mask"), "cut short")
    with h5py.File("ref.h5", "r+") as file:
        del file[name := "science/LSAR/RSLC/swaths/zeroDopplerTime"]
        file.create_dataset(name, (2**31 - 2,), "f8", chunks=(1024,))
    refuses(job("insar-mask"), "more than the file holds")
    for shape in [(18, 2**31, 17), (18, 23, 2**31)]:
        with h5py.File("inputs/ifgramStack.h5", "r+") as file:
            file.attrs["LENGTH"], file.attrs["WIDTH"] = shape[1:]
            for name in ("unwrapPhase", "coherence"):
                del file[name]
                file.create_dataset(name, shape, "f4", chunks=(1, 8, 8))
        refuses(job("inversion"), "more than the file holds")


def numeric_keys(value, path=()):
    if isinstance(value, (dict, list)):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from numeric_keys(inner, (*path, key))
    elif isinstance(value, (int, float)) and not isinstance(value, bool):
        yield path


def names(entry, error):
    """Whether there is one error, and it is about this entry or the shape of what it gives."""
    label = f"{entry['type']}:{entry['name']}".rstrip(":")
    # A sound key of these may give a shape that only a later node can know to be wrong.
    is_misfit = entry["type"] in ("Rebinner", "CellViews") and "shape" in error
    is_named = f"error: {label}: " in error or is_misfit
    return error.count("error: ") == 1 and "panic" not in error and is_named


@pytest.mark.parametrize(
    "name, more",
    [
        ("adc-to-spng", {"input": "one.npz", "roi": "threshold"}),
        ("adc-to-spng", {"input": "one.npz", "remove_coherent": "true"}),
        ("simulate", {"events": 1, "nticks": 100, "tracks": 1, "coherent": 1}),
        ("insar-mask", {"block_rows": 5}),
        ("inversion", {"block_rows": 5, "mask_threshold": 0.1, "min_redundancy": 1}),
        ("overlap", {}),
        ("das", {}),
        ("plane-wave", {"bandwidth": 50, "clutter": 1}),
    ],
)
def test_an_extreme_key_works_or_is_named(name, more, cli):
    cli("run", *job("simulate", output="one.npz", events=1, nticks=100, tracks=1))
    text, faults = cli("eval", *job(name, **more)), []
    Path("g.json").write_text(text)
    cli("run", "g.json", preexec_fn=cap)
    entries = json.loads(text)
    paths = [path for path in numeric_keys(entries) if "edges" not in path]
    kinds = {(entries[p[0]]["type"], *(k for k in p if isinstance(k, str))): p for p in paths}
    for *path, key in random.Random(name).sample(sorted(kinds.values()), min(KEYS, len(kinds))):
        for value in (0, -1, 1e-30, 2**31 - 1, -(2**62), 1e300):
            place = changed = json.loads(text)
            for step in path:
                place = place[step]
            place[key] = value
            Path("g.json").write_text(json.dumps(changed))
            process = cli.start("run", "-q", "g.json", preexec_fn=cap)
            try:
                err = process.communicate(timeout=30)[1]
            except Exception:
                process.kill()
                err = "it hangs"
            entry = changed[path[0]]
            if process.returncode != 0 and not (process.returncode == 1 and names(entry, err)):
                faults.append((entry["type"], *path[2:], key, value, err[-250:]))
    assert not faults, "\n".join(map(str, faults))


LARGE = """
local wc = import 'wcflow.libsonnet';
local add(name) = wc.node('Transform', name, { operations: [{ operation: 'offset', scalar: 1 }] });
function(fan, depth) wc.main(wc.pipeline([
  wc.source('ArraySource', '', { filename: 'in.npz', arrays: ['in0'] }),
  wc.fanout('', fan),
  wc.beside([
    wc.pipeline([add('%d-%d' % [i, j]) for j in std.range(1, depth)]) for i in std.range(1, fan)
  ]),
  wc.fanin('Reduce', '', fan, { operation: 'max' }),
  wc.sink('ArraySink', '', { filename: 'o.npz', arrays: ['x'] }),
]))
"""


@pytest.mark.parametrize("fan, depth", [(320, 16), (1, 5000)])
def test_a_graph_of_5000_nodes_runs_and_is_reported(fan, depth, cli):
    Path("g.jsonnet").write_text(LARGE)
    sizes = ["--tla-code", f"fan={fan}", "--tla-code", f"depth={depth}"]
    cli("run", "g.jsonnet", *sizes, "--report", "r.json", preexec_fn=cap)
    np.testing.assert_allclose(np.load("o.npz")["x"], np.load("in.npz")["in0"] + depth, 1e-5)
    cli("report", "r.json", "--html", "r.html", preexec_fn=cap)


def test_drawings_grow_linearly_with_long_edges(cli):
    def page(count):
        """Of a chain whose nodes all read its first one too."""
        nodes = [{"type": "T", "name": str(i), "wall_s": 1} for i in range(count)]
        ends = [(tail, i) for i in range(1, count) for tail in (0, i - 1)]
        edges = [{"tail": t, "tail_port": 0, "head": h, "head_port": 0} for t, h in ends]
        report = {"version": 1, "wall_s": 1, "nodes": nodes, "edges": edges}
        Path("r.json").write_text(json.dumps(report))
        cli("report", "r.json", "--html", "r.html", preexec_fn=cap)
        text = Path("r.html").read_text()
        assert text.count('fill="none"') == len(edges)
        return text

    assert len(page(8000)) < 4.4 * len(page(2000))


def test_threads_and_open_files_do_not_grow_over_500_events(cli):
    cli("run", *job("simulate", output="one.npz", events=1, nticks=40))
    event = np.load("one.npz")
    np.savez("many.npz", **{name[:-1] + str(i): event[name] for i in range(500) for name in event})
    process, seen = cli.start("run", "-q", "--child", *job("adc-to-spng", input="many.npz")), set()
    for line in process.stderr:
        if line.startswith("progress") and 50 < int(line.split()[1].split("/")[0]) < 400:
            try:
                seen.add(
                    tuple(len(os.listdir(f"/proc/{process.pid}/{part}")) for part in ("task", "fd"))
                )
            except OSError:
                time.sleep(0.01)
    assert process.wait() == 0 and len(np.load("out/o.npz").files) == 1500
    assert len(seen - {(1, 0)}) == 1


@pytest.mark.skipif("WCFLOW_TEST_LARGE" not in os.environ, reason="WCFLOW_TEST_LARGE is not set")
def test_arrays_over_4_gib_pass_through_each_format(cli):
    def copy(source, sink, steps=()):
        ends = [{"filename": name, "arrays": ["mask"]} for name in (source, sink)]
        ends[1]["compression"] = 1
        Path("g.jsonnet").write_text(
            f"local wc = import 'wcflow.libsonnet'; local e = {json.dumps(ends)};"
            "wc.main(wc.pipeline([wc.source('ArraySource', '', e[0]),"
            f"wc.node('Transform', '', {{ operations: {json.dumps(steps)} }}),"
            "wc.sink('ArraySink', '', e[1])]))"
        )
        cli("run", "g.jsonnet")
        os.remove(source)

    # Nearly all outside the image, and so quick to deflate.
    indices = [-1] * 32_990 + list(range(10, 20))
    cli(
        "run",
        *job(
            "insar-mask",
            output="corner.npz",
            azimuth_indices=indices[-10:],
            range_indices=indices[-10:],
        ),
    )
    lists = {f"{axis}_indices": str(indices).replace(" ", "") for axis in ("azimuth", "range")}
    cli("run", *job("insar-mask", output="stored.npz", **lists))
    assert os.path.getsize("stored.npz") > 2**32 and zipfile.ZipFile("stored.npz").testzip() is None
    copy("stored.npz", "big.h5")
    copy("big.h5", "deflated.npz")
    assert zipfile.ZipFile("deflated.npz").testzip() is None
    corner = [{"operation": "slice", "dims": [axis, 32_990, 33_000]} for axis in (0, 1)]
    copy("deflated.npz", "back.npz", corner)
    np.testing.assert_array_equal(np.load("back.npz")["mask"], np.load("corner.npz")["mask"])
