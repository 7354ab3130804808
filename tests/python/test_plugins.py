"""Python nodes under the package's command."""

import json
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import wcflow
import wcflow.dask
from distributed import Client, LocalCluster

REBASELINER = Path(__file__).parent / "plugins" / "numpy_rebaseliner.py"
SPNG = ["adc-to-spng", "-A", "input=adc.npz", "-A", "detname=generated", "-A", "roi=threshold"]

NODES = '''
from pathlib import Path
from typing import Annotated

import numpy as np
import wcflow

@wcflow.node(works_along=())
def Clip(image, *, low: Annotated[float, "The least value."] = 0.0):
    """Raises every sample to at least `low`."""
    return np.maximum(image, low)

@wcflow.node
def Fail(image):
    return 1 / 0

@wcflow.node
def Spin(image):
    Path("spinning").touch()
    while True:
        pass

@wcflow.node
class Count:
    def __len__(self):
        return 5

    def __getitem__(self, index) -> wcflow.Frame:
        return wcflow.Frame(index, [wcflow.Block(np.full((1, 2), index), [7])])

@wcflow.node(torch=True)
def Peek(image):
    return image + sum(x.item() for x in image.flatten()[:100])
'''


@pytest.fixture
def command(package):
    Path("my_nodes.py").write_text(NODES)
    np.savez("x.npz", in0=np.linspace(-1, 1, 200, dtype="f4"))
    return package


def one_node(kind, plugin="my_nodes.py", **keys):
    node = json.dumps({"type": kind, "data": keys})
    words = ["one-node", "-A", "input=x.npz", "-A", "output=y.npz", "--tla-code", f"node={node}"]
    return words + ["--plugin", plugin] * bool(plugin)


def frames(path):
    return [frame.blocks[0].samples for frame in wcflow.read_frames(path)]


def test_a_numpy_node_takes_rebaseliners_place(package):
    package("run", *SPNG, "-A", "output=want.npz")
    package("run", *SPNG, "-A", "output=got.npz", "--plugin", REBASELINER, "--report", "r.json")
    nodes = json.loads(Path("r.json").read_text())["nodes"]
    assert {node["type"] for node in nodes if "gil_wait_s" in node} == {"Rebaseliner"}
    want = frames("want.npz")
    assert np.any(want)
    np.testing.assert_array_equal(frames("got.npz"), want)

    session = wcflow.Session(nodes=[], plugins=[REBASELINER])
    events = wcflow.read_frames("adc.npz")
    stream = session.stream("adc-to-spng", input=events, detname="generated", roi="threshold")
    np.testing.assert_array_equal([frame.blocks[0].samples for frame in stream], want)
    assert any(n["type"] == "Rebaseliner" and "gil_wait_s" in n for n in stream.report["nodes"])


def test_it_works_in_shards_and_on_dask_and_an_edit_redoes_a_shard(package):
    plugin = Path("mine.py")
    plugin.write_text(REBASELINER.read_text())
    package("run", *SPNG, "-A", "output=want.npz")
    with (
        LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        job = {"input": "adc.npz", "detname": "generated", "roi": "threshold", "output": "o.npz"}
        wcflow.dask.run(client, "adc-to-spng", shards=2, flags=["--plugin", plugin], **job)
    np.testing.assert_array_equal(frames("o.npz"), frames("want.npz"))

    shard = ["run", *SPNG, "-A", "output=s.npz", "--plugin", plugin, "--shard", "0/1"]
    package(*shard)
    plugin.write_text(plugin.read_text().replace("image - line)", "image - line) * 0"))
    package(*shard)
    package("merge", "s.npz")
    assert not np.any(frames("s.npz"))


def test_a_source_with_a_length_is_split_among_shards(command):
    graph = wcflow.Graph()
    graph.add("FrameSink", graph.add("Count"), outname="c.npz", tags=["*"])
    graph.save("count.json")
    for index in range(2):
        command("run", "count.json", "-p", "my_nodes.py", "--shard", f"{index}/2")
    command("merge", "c.npz")
    assert [frame.ident for frame in wcflow.read_frames("c.npz")] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("plugin", ["my_nodes.py", "my_nodes", "clipping", ""])
def test_a_plugin_is_a_file_a_module_or_an_entry_point(plugin, command, tmp_path):
    if plugin in ("clipping", ""):
        about = tmp_path / "site" / "clipping-1.0.dist-info"
        about.mkdir(parents=True)
        (about / "METADATA").write_text("Name: clipping\nVersion: 1.0\n")
        (about / "entry_points.txt").write_text("[wcflow.nodes]\nclipping = installed_nodes\n")
        Path("my_nodes.py").rename(about.parent / "installed_nodes.py")
        command.env["PYTHONPATH"] += f":{about.parent}"
    words = one_node("Clip", plugin, low=0.5)
    assert "no fault" in command("check", *words)
    assert "Clip" in command("graph", *words)
    command("run", *words, "-p", "WireCellGen")
    np.testing.assert_array_equal(np.load("y.npz")["out0"], np.load("x.npz")["in0"].clip(0.5))
    about = command("nodes", "Clip", *["--plugin", plugin] * bool(plugin))
    assert "Raises every sample" in about and "The least value." in about and "0.0" in about


def test_keys_and_plugins_are_checked(command, cli):
    said = command.refuses("check", *one_node("Clip", low="x"))
    assert 'Clip: key "low" is "x"; expected a number' in said
    said = command.refuses("check", "--strict", *one_node("Clip", lo=1))
    assert 'unknown key "lo" (did you mean "low"?)' in said
    assert "no such file" in command.refuses("run", *one_node("Clip", "absent.py"))
    Path("broken.py").write_text("import wcflow\ndef f(:\n")
    said = command.refuses("run", *one_node("Clip", "broken.py"))
    assert 'plugin "broken.py": SyntaxError' in said and "line 2" in said
    assert "pip install" in cli.refuses("run", *one_node("Clip"))
    cli("check", *one_node("Threshold", "WireCellGen"))


def test_an_exception_gives_the_node_the_item_and_the_traceback(command):
    said = command.refuses("run", *one_node("Fail"))
    assert said.startswith("error: Fail: item 0: ZeroDivisionError: division by zero\n"), said
    assert (
        "my_nodes.py" in said
        and "return 1 / 0" in said
        and '_nodes.py",' not in said.replace("my_nodes", "")
    )


def test_ctrl_c_stops_a_node_that_never_returns(command):
    before = command.files()
    process = command.start("run", *one_node("Spin"))
    while not Path("spinning").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    _, said = process.communicate(timeout=30)
    Path("spinning").unlink()
    assert process.returncode == 130 and "interrupted" in said
    assert command.files() == before


def test_a_node_on_a_device_has_transfers_and_its_reads_are_named(command):
    pytest.importorskip("torch")
    table = command("run", *one_node("Peek"), "--device", "torch-cpu", "--trace", "t.json")
    assert "Peek reads from its device 100 times a call" in table
    assert "cpu -> torch-cpu" in table and "Peek" in Path("t.json").read_text()
    x = np.load("x.npz")["in0"]
    np.testing.assert_allclose(np.load("y.npz")["out0"], x + x[:100].sum(), rtol=1e-5)
