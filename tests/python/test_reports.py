"""Reports in each form, and the page in a browser."""

import csv
import io
import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from samples import job

NAMES = ["<script>alert(1)</script>", 'a"b', "=1+1", "back\\slash & 'quote'"]
GRAPH = f"""
local wc = import 'wcflow.libsonnet';
wc.main(wc.pipeline(
  [wc.source('ArraySource', '', {{ filename: 'in.npz', arrays: ['in0'] }})]
  + [wc.node('Transform', name, {{ operations: [] }}) for name in {json.dumps(NAMES)}]
  + [wc.sink('ArraySink', '', {{ filename: 'out.npz', arrays: ['x'] }})]))
"""


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def odd(cli):
    """The command, beside the report of a graph whose nodes have awkward names."""
    Path("odd.jsonnet").write_text(GRAPH)
    cli("run", "odd.jsonnet", "--report", "odd.json")
    return cli


def test_names_stay_text_in_csv_svg_and_dot(odd):
    names = {row["name"] for row in rows(odd("report", "odd.json", "--csv"))}
    assert names == {"", NAMES[0], NAMES[1], "'=1+1", NAMES[3]}
    svg = ElementTree.fromstring(odd("graph", "odd.jsonnet", "--format", "svg"))
    assert not [element for element in svg.iter() if element.tag.endswith("script")]
    assert all(name in "".join(svg.itertext()) for name in NAMES)
    dot = odd("graph", "odd.jsonnet")
    assert 'a\\"b' in dot and "back\\\\slash" in dot and 'a"b' not in dot


def test_the_page_sorts_and_needs_nothing_else(odd):
    chromium = shutil.which("chromium")
    if chromium is None:
        assert "CI" not in os.environ
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    odd("report", "odd.json", "--html", "odd.html")
    address, complaints, requests = Path("odd.html").resolve().as_uri(), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: complaints.append(what))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)

        def sorted_by(column):
            page.locator("th button").nth(column).click()
            return page.locator(f"tbody td:nth-child({column + 1})")

        names = sorted_by(1).all_text_contents()
        assert set(names) == {"", *NAMES} and names.index(NAMES[1]) < names.index(NAMES[3])
        assert sorted_by(1).all_text_contents() == names[::-1]
        for descending in (True, False):
            walls = sorted_by(3).evaluate_all("cells => cells.map(c => +c.dataset.value)")
            assert walls == sorted(walls, reverse=descending) and len(set(walls)) > 1
        assert page.locator("script").count() == 1
    assert (complaints, requests) == ([], [address])


def test_a_wire_cell_log_pairs_with_a_report(cli):
    cli("run", *job("adc-to-spng", roi="threshold"), "--report", "r.json", "-l", "own.log")
    pairs = {row["node"]: row for row in rows(cli("report", "wire-cell.log", "r.json", "--csv"))}
    source = pairs["FrameSource:adc.npz"]
    assert (source["A wall s"], source["A core s"]) == ("2", "1.5")
    assert float(source["A / B"]) == pytest.approx(2 / float(source["B wall s"]))
    assert (pairs["CellViews"]["A core s"], pairs["CellViews"]["B core s"]) == ("70.25", "")
    for row in rows(cli("report", "own.log", "r.json", "--csv")):
        assert float(row["A wall s"]) == pytest.approx(float(row["B wall s"]), abs=6e-4)
    assert "in.npz" in cli.refuses("report", "in.npz")


def test_the_trace_and_the_tables_come_from_one_record(cli):
    cli("run", *job("adc-to-spng"), "--report", "r.json", "--trace", "t.json")
    nodes = json.loads(Path("r.json").read_text())["nodes"]
    events = [e for e in json.loads(Path("t.json").read_text())["traceEvents"] if e["ph"] == "X"]
    table = {(row["type"], row["name"]): row for row in rows(cli("report", "r.json", "--csv"))}
    for node in nodes:
        label = f"{node['type']}:{node['name']}".rstrip(":")
        traced = sum(event["dur"] for event in events if event["name"] == label)
        assert traced == pytest.approx(1e6 * node["wall_s"], abs=10)
        assert node["calls"] == 4 and node["slowest_s"] <= node["wall_s"]
        assert float(table[node["type"], node["name"]]["wall s"]) == node["wall_s"]
    assert nodes[0]["bytes_out"] >= 4 * 2560 * 400 * 2 and nodes[-1]["starved_s"] > 0
