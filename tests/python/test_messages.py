"""One mistake gives one fault, and users' text stays text."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest


def chain():
    """A sound graph, by the entries' short names."""
    nodes = ["ArraySource", "Reduce:a", "Reduce:b", "ArraySink"]
    ends = [(0, 1, 0), (0, 1, 1), (1, 2, 0), (1, 2, 1), (2, 3, 0)]
    edges = [
        {"tail": {"node": nodes[t]}, "head": {"node": nodes[h], "port": p}} for t, h, p in ends
    ]
    return {
        "source": {"type": "ArraySource", "data": {"filename": "in.npz", "arrays": ["in0"]}},
        "a": {"type": "Reduce", "name": "a", "data": {"operation": "max"}},
        "b": {"type": "Reduce", "name": "b", "data": {"operation": "max"}},
        "sink": {"type": "ArraySink", "data": {"filename": "o.npz", "arrays": ["x"]}},
        "app": {"type": "Pgrapher", "data": {"edges": edges}},
        "main": {"type": "wire-cell", "data": {"apps": ["Pgrapher"]}},
    }


def write_chain(change=lambda graph: None, replace=("", "")):
    graph = chain()
    change(graph)
    Path("g.json").write_text(json.dumps(list(graph.values())).replace(*replace))


def faults(said):
    return [line for line in said.splitlines() if not line.startswith(("note: ", "warning: "))]


def edges(graph):
    return graph["app"]["data"]["edges"]


MISTAKES = {
    'unknown type "Reduse"': lambda graph: graph["a"].update(type="Reduse"),
    'unknown type "Pgraphr"': lambda graph: graph["app"].update(type="Pgraphr"),
    'unknown type "wire-cel"': lambda graph: graph["main"].update(type="wire-cel"),
    'key "apps" is 5': lambda graph: graph["main"]["data"].update(apps=5),
    '"Reduce:a" (did': lambda graph: graph.pop("a"),
    'unknown key "filenam"': lambda graph: graph["sink"].update(
        data={"filenam": "o", "arrays": []}
    ),
    'key "edges[1].head" is required': lambda graph: edges(graph)[1].pop("head"),
    "Reduce:b: output port 0 has no edge": lambda graph: edges(graph).pop(),
    "input port 0 has 2 edges": lambda graph: edges(graph)[1]["head"].update(port=0),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_one_mistake_gives_one_fault(cause, cli):
    write_chain(MISTAKES[cause])
    error = cli.refuses("check", "--strict", "g.json")
    assert error.count(cause) == 1 and error.count("\n") == 1, error


@pytest.mark.parametrize(
    "kind, cause", [("Mystery", "unknown type"), ("Semaphore", "is not a node")]
)
def test_a_wrong_type_on_many_edges_gives_one_fault(kind, cause, cli):
    write_chain(lambda graph: graph["a"].update(type=kind), ("Reduce:a", f"{kind}:a"))
    error = cli.refuses("check", "g.json")
    assert cause in error and len(faults(error)) == 1, error


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--set", "FieldResponse.filename=absent.json"], '"absent.json"'),
        (["--set", "ColdElecResponse.gain=x"], 'key "gain"'),
        (["--set", "ResponseKernel.field_response=Absent"], '"Absent"'),
    ],
)
def test_what_many_entries_share_gives_one_fault(flags, cause, cli):
    entries = json.loads(cli("eval", "adc-to-spng.jsonnet"))
    if "FieldResponse" in flags[1]:
        kernels = [entry for entry in entries if entry["type"] == "ResponseKernel"]
        for name, kernel in enumerate(kernels):
            kernel["data"]["field_response"] = f"FieldResponse:{name}"
            entries.append({"type": "FieldResponse", "name": str(name)})
    Path("g.json").write_text(json.dumps(entries))
    error = cli.refuses("check", "g.json", *flags)
    assert error.count(cause) == 1 and len(faults(error)) == 1, error


def test_two_mistakes_give_two_faults(cli):
    def change(graph):
        graph["a"]["type"] = "Reduse"
        graph["source"]["data"]["filename"] = "absent.npz"

    write_chain(change)
    assert "2 faults" in cli.refuses("check", "g.json")


ODD = "\x1b[1m\r\n\x07\x9b\u202e\uffff"
SHOWN = r"\u{1b}[1m\r\n\u{7}\u{9b}\u{202e}\u{ffff}"


def is_plain(text):
    return all(c.isprintable() or c == "\n" for c in text)


def test_control_characters_stay_text(cli):
    def change(graph):
        graph["a"]["name"] = ODD
        graph["a"]["data"]["typo"] = 1

    write_chain(change, ('"Reduce:a"', json.dumps(f"Reduce:{ODD}")))
    np.savez("odd.npz", **{ODD: np.ones(2)})
    Path("fails.jsonnet").write_text(f"error {json.dumps(ODD)}")
    process = cli.start("run", "g.json", "--report", "r.json", "-l", "run.log")
    table, warning = process.communicate()
    cli("report", "r.json", "--html", "r.html")
    svg = cli("graph", "g.json", "--format", "svg")
    texts = {
        "table": table,
        "warning": warning,
        "check": cli.start("check", "g.json").communicate()[1],
        "log": Path("run.log").read_text(),
        "html": Path("r.html").read_text(),
        "svg": "".join(ElementTree.fromstring(svg).itertext()),
        "dot": cli("graph", "g.json").replace("\\\\", "\\"),
        "csv": cli("report", "r.json", "--csv"),
        "comparison": cli("report", "r.json", "r.json", "--csv"),
        "info": cli("info", "odd.npz"),
        "fault": cli.refuses("run", "g.json", "--set", "Reduce.operation=x"),
        "graph's name": cli.refuses("run", "g.json", "--place", f"{ODD}x=cpu"),
        "jsonnet": cli.refuses("run", "fails.jsonnet"),
        "flag": cli.refuses("run", "g.json", "--threads", ODD),
    }
    for name, text in texts.items():
        assert SHOWN in text and is_plain(text), name
    evaluated = cli("eval", "g.json")
    assert json.loads(evaluated)[1]["name"] == ODD and not re.search("[\x1b\x9b]", evaluated)


@pytest.mark.parametrize(
    "call, cause",
    [
        ("fanout('FanoutTensors', 'f', 2)", 'fanout(name, n, type): n is "f"'),
        ("fanout('f', 1e9)", "up to the limit, 100000"),
        ("fanin('f', 2)", 'call param not bound: "n"'),
        ("fanin('Reduce', 2, 'f')", "name is 2; expected a string"),
        ("node('T', { a: 1 })", "name is an object"),
        ("node('T', inputs=1.5)", "inputs is 1.5"),
        ("source('T', '', [])", "data is a list"),
        ("sink('T', '', {}, wc.component('C'))", "uses is an object"),
        ("component('T', '', {}, ['C'])", 'one of uses is "C"'),
        ("pipeline(wc.node('A'), wc.node('B'))", "too many"),
        ("pipeline([wc.node('A'), wc.component('C')])", "expected a part"),
        ("pipeline([wc.sink('A'), wc.node('B')])", "cannot join"),
        ("pipeline([])", "no part"),
        ("beside(wc.node('A'))", "parts is a part; expected a list"),
        ("output(wc.node('A'), 1)", "index is 1"),
        ("port(0, wc.node('A'))", "part is 0"),
        ("main([wc.node('A')])", "part is a list"),
        ("number(5, 'x')", "name is 5"),
        ("integers([1], 'x')", "name is a list"),
        ("flag(true, 'x')", "name is true"),
        ("choice('x', ['a'], 'a')", 'choices is "a"'),
        ("within('x', '1', 0, 2, 'mm')", 'value is "1"'),
        ("values([])", "data is a list"),
    ],
)
def test_the_library_names_the_function_that_is_called_wrongly(call, cause, cli):
    Path("g.jsonnet").write_text(f"local wc = import 'wcflow.libsonnet'; wc.{call}")
    line = cli.refuses("eval", "g.jsonnet").splitlines()[0]
    assert f"wc.{call.split('(')[0]}" in line and cause in line


def test_an_unknown_argument_of_the_library_is_named(cli):
    Path("g.jsonnet").write_text("local wc = import 'wcflow.libsonnet'; wc.node('T', input=2)")
    assert 'unknown call param: "input"' in cli.refuses("eval", "g.jsonnet")


def test_a_number_must_be_one(cli):
    text = """local wc = import 'wcflow.libsonnet';
        function(x) [{ type: 'T', data: { x: wc.number('x', x) } }]"""
    Path("g.jsonnet").write_text(text)
    for word in ("5e6", "-.5", "+2", " 3 ", "1.", "007"):
        assert json.loads(cli("eval", "g.jsonnet", "-A", f"x={word}"))[0]["data"]["x"] == float(
            word
        )
    assert 'argument x is "1-2"' in cli.refuses("eval", "g.jsonnet", "-A", "x=1-2")


def test_a_broken_link_is_named_by_plot_and_info(cli):
    with h5py.File("near.h5", "w") as file:
        file["x"] = h5py.ExternalLink("gone.h5", "y")
    for flags in ([], ["--array", "x"]):
        error = cli.refuses("plot", "near.h5", "-o", "x.png", *flags)
        assert '"x" is a link to "y" in "gone.h5"' in error
    assert "broken link" in cli("info", "near.h5")
