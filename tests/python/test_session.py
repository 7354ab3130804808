"""Graphs in this process, with nodes written in Python."""

import ctypes
import enum
import itertools
import json
import os
import pickle
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
import wcflow
from samples import JOBS

DOUBLE = {"operations": [{"operation": "scale", "scalar": 2}]}


def through(node, items, session=None, **keys):
    graph = wcflow.Graph()
    graph.output(graph.add(node, graph.input(), **keys))
    return (session or wcflow.Session(nodes=[])).stream(graph, input=items)


def numbers(count, size=3):
    return (np.full(size, index, "f4") for index in range(count))


def address(array):
    return array.__array_interface__["data"][0]


def test_every_kind_of_node(cli):
    @wcflow.node
    def Count(*, to: int) -> Iterator[np.ndarray]:
        yield from numbers(to)

    @wcflow.node
    def Signs(x) -> tuple[np.ndarray, np.ndarray]:
        return x, -x

    @wcflow.node
    def Spread(*xs):
        return np.ptp(xs, axis=0)

    @wcflow.node
    def Odd(x):
        if x[0] % 4:
            yield x

    @wcflow.node
    class Total:
        def __init__(self, start: float):
            self.total = start

        def __call__(self, x):
            self.total = self.total + x

        def finish(self):
            return self.total

    @wcflow.node
    def Save(x, *, file: wcflow.OutputFile) -> None:
        np.save(file, x)

    graph = wcflow.Graph()
    signs = graph.add(Signs, graph.add(Count, to=6))
    odd = graph.add(Odd, graph.add(Spread, signs[0], signs[1], signs[0]))
    graph.add(Save, graph.add(Total, odd, start=100), file="total.npy")
    report = wcflow.Session(nodes=[]).run(graph)
    assert np.load("total.npy").tolist() == [100 + 2 * (1 + 3 + 5)] * 3
    calls = {node["type"]: node["calls"] for node in report["nodes"]}
    assert calls == {"Count": 6, "Signs": 6, "Spread": 6, "Odd": 6, "Total": 3, "Save": 1}


def test_metadata_is_read_set_and_passed_on():
    @wcflow.node
    def Label(x: wcflow.Tensor) -> wcflow.Tensor:
        return wcflow.Tensor(x.array, x.metadata | {"peak": x.array.max()})

    @wcflow.node
    def Negate(x):
        return -x

    @wcflow.node
    def Read(tensors: wcflow.TensorSet) -> np.ndarray:
        seen.append(tensors.tensors[0].metadata)
        return tensors.tensors[0].array

    seen = []
    graph = wcflow.Graph()
    negated = graph.add(Negate, graph.add(Label, graph.input()), tag="minus")
    graph.output(graph.add(Read, graph.add("TensorPacker", negated, multiplicity=1)))
    given = wcflow.Tensor(np.arange(3), {"unit": "mV"})
    assert [x.tolist() for x in wcflow.Session().stream(graph, input=given)] == [[0, -1, -2]]
    assert seen == [{"unit": "mV", "peak": 2, "tag": "minus"}]


class Side(enum.Enum):
    LEFT = "left"


@pytest.mark.parametrize(
    "hint, good, value, bad, expected",
    [
        (float, 1, 1.0, True, "a number"),
        (int, 2.0, 2, 2.5, "a whole number"),
        (Path, "a", Path("a"), 1, "a string"),
        (Side, "left", Side.LEFT, "up", 'one of "left"'),
        (Literal[1, 2], 2, 2, 3, "one of 1, 2"),
        (list[float] | None, [1], [1.0], ["1"], "a list, each item a number or null"),
        (tuple[int, str], [1, "a"], (1, "a"), [1], "a list of a whole number, a string"),
        (dict[str, bool], {"a": True}, {"a": True}, {"a": 1}, "an object, each value true or"),
    ],
)
def test_keys_follow_their_annotations(hint, good, value, bad, expected):
    @wcflow.node
    def Keyed(x, *, key: hint):
        assert repr(key) == repr(value)
        return x

    assert len(list(through(Keyed, numbers(1), key=good))) == 1
    with pytest.raises(wcflow.GraphError, match=f'Keyed: key "key" is .*; expected {expected}'):
        list(through(Keyed, numbers(1), key=bad))
    with pytest.raises(wcflow.GraphError, match='key "key" is required'):
        list(through(Keyed, numbers(1)))


@pytest.mark.parametrize("in_place", [False, True])
def test_no_array_is_copied(in_place):
    seen = []

    @wcflow.node(in_place=in_place)
    def Note(x):
        seen.append(address(x))
        return x

    def fresh():
        array = np.ones(1000, "f4")
        seen.append(address(array))
        return array

    graph = wcflow.Graph()
    graph.output(graph.add(Note, graph.add(Note, graph.input())))
    (result,) = wcflow.Session().stream(graph, input=(fresh() for _ in range(1)))
    assert len(seen) == 3 and len(set(seen)) == 1
    assert result.flags.writeable and (address(result) == seen[0] or not in_place)


def beside_doubling(node, device=None):
    """Runs a node on the same items as a later one. Gives both results."""

    @wcflow.node
    def Late(x):
        time.sleep(0.01)
        return x

    graph = wcflow.Graph()
    shared = graph.add("Transform", graph.input(), **DOUBLE)
    graph.output(graph.add(node, shared), graph.add("Transform", graph.add(Late, shared), **DOUBLE))
    results = list(wcflow.Session(threads=2, device=device).stream(graph, input=numbers(5)))
    assert [other[0] for _, other in results] == [0, 4, 8, 12, 16]
    return [own[0] for own, _ in results]


def test_writing_to_a_shared_input_changes_no_other_node():
    def Add(x):
        x += 1
        return x

    with pytest.raises(wcflow.GraphError, match=r"Add: item 0: ValueError.*in_place=True"):
        beside_doubling(wcflow.node(Add))
    assert beside_doubling(wcflow.node(in_place=True)(Add)) == [1, 3, 5, 7, 9]

    @wcflow.node
    def Force(x):
        x.flags.writeable = True

    with pytest.raises(wcflow.GraphError, match="WRITEABLE"):
        beside_doubling(Force)


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_nor_does_a_node_of_pytorch(device):
    torch = pytest.importorskip("torch")

    @wcflow.node
    def Add(x: torch.Tensor):
        return x.add_(1)

    @wcflow.node(torch=True)
    class Reuse:
        buffer = torch.zeros(3)

        def __call__(self, x):
            return self.buffer.copy_(x)[:]

    assert beside_doubling(Add, device) == [1, 3, 5, 7, 9]
    assert beside_doubling(Reuse, device) == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_node_may_keep_its_input_and_its_result(in_place):
    kept = []

    @wcflow.node(in_place=in_place)
    def Keep(x):
        kept.append(x)
        return x

    graph = wcflow.Graph()
    graph.output(graph.add("Transform", graph.add(Keep, graph.input()), **DOUBLE))
    results = list(wcflow.Session().stream(graph, input=numbers(9, 1 << 19)))
    assert [x.mean() for x in results] == list(range(0, 18, 2))
    assert [x.mean() for x in kept] == list(range(9))


def test_a_buffer_that_is_filled_again_spoils_no_earlier_item():
    def refilled(count):
        buffer = np.zeros((2, 1 << 19), "f4")
        for index in range(count):
            buffer[:] = index
            yield buffer[0]

    @wcflow.node
    def Thrice(_):
        yield from refilled(3)

    assert [x.mean() for x in list(through("Transform", refilled(9), operations=[]))] == [*range(9)]
    assert [x.mean() for x in list(through(Thrice, numbers(2)))] == [0, 1, 2] * 2


@pytest.mark.parametrize(
    "result, said",
    [
        (None, "it gave None; expected an array"),
        ("text", "it gave 'text', a str; expected an array"),
        ((np.ones(1), np.ones(1)), "a tuple; expected an array"),
        (np.array(["a"]), "expected numbers"),
        (np.ma.masked_equal([1, 2], 1), "masked"),
        (wcflow.Tensor(np.ones(1), {"a": np.nan}), "metadata that JSON cannot hold"),
    ],
)
def test_a_result_of_the_wrong_type_is_refused(result, said):
    @wcflow.node
    def Wrong(_):
        return result

    with pytest.raises(wcflow.GraphError, match=f"^Wrong: item 0: .*{said}"):
        list(through(Wrong, numbers(1)))


@pytest.mark.parametrize("kind", [KeyError, SystemExit, MemoryError])
def test_an_exception_is_the_cause_and_leaves_no_output(kind, cli):
    @wcflow.node
    def Fail(x):
        if x[0] == 2:
            raise kind("two")
        return x

    graph = wcflow.Graph()
    graph.add("ArraySink", graph.add(Fail, graph.input()), filename="o.npz", arrays=["x"])
    before = cli.files()
    session = wcflow.Session()
    with pytest.raises(wcflow.GraphError, match=f"^Fail: item 2: {kind.__name__}") as caught:
        session.run(graph, input=numbers(5))
    assert 'raise kind("two")' in str(caught.value) and isinstance(caught.value.__cause__, kind)
    assert isinstance(caught.value, MemoryError) == (kind is MemoryError)
    assert cli.files() == before
    session.run(graph, input=numbers(2))


def test_an_exception_of_the_callers_iterator_is_its_own(cli):
    graph = wcflow.Graph()
    graph.add("ArraySink", graph.input(), filename="o.npz", arrays=["x"])
    before = cli.files()
    with pytest.raises(ZeroDivisionError):
        wcflow.Session().run(graph, input=(np.ones(6 // n) for n in (2, 1, 0)))
    assert cli.files() == before


def test_running_out_of_memory_is_a_memory_error():
    with pytest.raises(MemoryError, match="Rebinner: .*out of memory"):
        list(through("Rebinner", numbers(1), factor=-1e15, norm="maximum"))
    x = np.zeros((1 << 20, 1, 1, 2), "f4")
    points = np.zeros((1 << 24, 3), "f4")
    with pytest.raises(MemoryError):
        wcflow.das(x, points[:1], points, points[None, :, 0], points[None, :, 0])


@pytest.mark.parametrize("does", ["spin", "sleep"])
def test_ctrl_c_stops_a_node_that_never_returns(does, cli):
    release = threading.Event()
    ended = threading.Event()

    @wcflow.node
    def Stuck(x):
        try:
            os.kill(os.getpid(), signal.SIGINT)
            while does == "spin":
                pass
            release.wait(60)
        finally:
            ended.set()

    graph = wcflow.Graph()
    graph.add("ArraySink", graph.add(Stuck, graph.input()), filename="o.npz", arrays=["x"])
    before = cli.files()
    session = wcflow.Session()
    with pytest.raises(KeyboardInterrupt):
        session.run(graph, input=numbers(3))
    assert cli.files() == before and not release.is_set()
    release.set()
    assert ended.wait(30)
    assert len(list(through("Transform", numbers(2), session, **DOUBLE))) == 2


def test_an_endless_input_is_read_only_a_little_ahead_and_on_the_callers_thread():
    threads = []

    def endless():
        while True:
            threads.append(threading.get_ident())
            yield np.ones(3, "f4")

    with through("Transform", endless(), wcflow.Session(threads=1), **DOUBLE) as stream:
        assert len(list(itertools.islice(stream, 50))) == 50
    assert len(threads) < 60 and set(threads) == {threading.get_ident()}


def test_native_nodes_run_while_one_node_holds_the_gil_and_another_waits_for_it(cli):
    has_gil = threading.Event()

    @wcflow.node
    def Hold() -> Iterator[np.ndarray]:
        has_gil.set()
        # Unlike time.sleep, this keeps the GIL.
        ctypes.PyDLL(None).usleep(1_500_000)
        yield np.ones(1)

    @wcflow.node
    def Drop(_) -> None:
        pass

    graph = wcflow.Graph()
    graph.add(Drop, graph.add(Hold))
    graph.add(Drop, graph.add("ArraySource", filename="das.npz", arrays=["x"]))
    events = graph.add("FrameSource", inname="adc.npz", all_tags=True)
    graph.add("FrameSink", events, outname="copy.npz", tags=["*"], compression=0)
    report = wcflow.Session(threads=2).run(graph)
    spans = {node["type"]: node["spans"] for node in report["nodes"]}
    held = max(spans["Hold"], key=lambda span: span["end_us"] - span["start_us"])
    assert spans["FrameSink"][-1]["end_us"] < held["end_us"]
    assert sum(node.get("gil_wait_s", 0) for node in report["nodes"]) > 1
    text = wcflow.table(report)
    assert "GIL wait s" in text and "Hold, a Python node, holds the others up" in text


def test_das_takes_blocks_with_its_geometry_once_or_always(cli):
    arrays = dict(np.load("das.npz"))
    want = wcflow.das(**arrays, wavenum=1)
    session = wcflow.Session()
    for later in [arrays["x"], arrays, {"x": arrays["x"]}]:
        images = list(session.stream("das", input=[arrays, later, later], wavenum=1))
        np.testing.assert_array_equal(images, [want] * 3)
    moved = arrays | {"dstpos": arrays["dstpos"] + 1}
    with pytest.raises(wcflow.GraphError, match='item 1: "dstpos" has changed'):
        list(session.stream("das", input=[arrays, moved]))
    with pytest.raises(wcflow.GraphError, match='item 0: it lacks "srcpos"'):
        list(session.stream("das", input=arrays["x"]))


def test_a_session_runs_a_model_twice_and_warns_in_python(cli):
    torch = pytest.importorskip("torch")
    torch.jit.trace(torch.nn.Conv2d(3, 1, 1).eval(), torch.zeros(1, 3, 8, 8)).save("roi.ts")
    session = wcflow.Session()
    job = {"input": "adc.npz", "detname": "generated", "model": "roi.ts", "output": "o.npz"}
    session.run("adc-to-spng", **job)
    session.run("adc-to-spng", **job)
    wcflow.run("adc-to-spng", **job | {"output": "want.npz"})
    for got, want in zip(*map(wcflow.read_frames, ["o.npz", "want.npz"]), strict=True):
        np.testing.assert_allclose(got.blocks[0].samples, want.blocks[0].samples, atol=1)
    with pytest.warns(wcflow.WcflowWarning, match='unknown key "scalar"'):
        list(through("Transform", numbers(1), session, operations=[], scalar=1))


def test_blocks_are_joined_for_a_node_unless_it_names_its_axes(cli):
    def shapes(**options):
        seen = []

        @wcflow.node(**options)
        def Note(x):
            seen.append(x.shape)
            return x

        graph = wcflow.Graph.load(
            "insar-mask", **JOBS["insar-mask"][0], output="m.h5", block_rows=9
        )
        mask = graph["InsarMask"]
        graph.add("ArraySink", graph.add(Note, mask), name="copy", filename="c.npz", arrays=["m"])
        wcflow.Session().run(graph)
        return seen, np.load("c.npz")["m"]

    (whole,), want = shapes()
    blocks, got = shapes(works_along=-1)
    assert whole == want.shape and len(blocks) > 1
    np.testing.assert_array_equal(got, want)
    assert shapes(works_along=0)[0] == [whole]


def test_a_graph_is_saved_as_json_and_shown_in_a_notebook(cli):
    graph = wcflow.Graph()
    doubled = graph.add("Transform", graph.input("x"), name="<b>", **DOUBLE)
    graph.output(doubled)
    assert graph._repr_svg_().startswith("<svg") and "<b>" not in graph._repr_svg_()
    graph.save("g.json")
    stream = wcflow.Session().stream("g.json", x=numbers(2))
    assert [x[0] for x in stream] == [0, 2]
    report = stream.report
    assert "Transform:&#60;b&#62;" in report._repr_html_()
    assert json.loads(json.dumps(report)) == pickle.loads(pickle.dumps(report)) == report
    with pytest.raises(TypeError, match=r"inputs are \['x'\]"):
        wcflow.Session().stream(graph, y=numbers(1))
