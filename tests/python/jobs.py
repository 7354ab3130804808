"""Small Wire-Cell jobs on the generated detector, and their files."""

import itertools
import json

import numpy as np

RESPONSE = -3430.0
REGION = {"anode": -3520.0, "response": RESPONSE, "cathode": -2.0}
# The collection wires of face 0.
W_FIRST = 2080
W_PITCH = 2300 / 480


def entry(kind, /, name="", **data):
    return {"type": kind, "name": name, "data": data}


def label(own):
    return own["type"] + (":" + own["name"] if own["name"] else "")


DETECTOR = [
    entry("GeneratedWires"),
    entry("AnodePlane", wire_schema="GeneratedWires", faces=[REGION, None]),
    entry("AnalyticResponse"),
    entry("ColdElecResponse", shaping=2200),
]


def write_job(nodes, components=(), edges=None):
    """`edges` are (tail, its port, head, its port); by default the nodes make a pipeline."""
    edges = edges or [(a, 0, b, 0) for a, b in itertools.pairwise(nodes)]
    edges = [
        {"tail": {"node": label(a), "port": i}, "head": {"node": label(b), "port": j}}
        for a, i, b, j in edges
    ]
    app = [entry("wire-cell", apps=["Pgrapher"]), entry("Pgrapher", edges=edges)]
    with open("job.json", "w") as file:
        json.dump([*DETECTOR, *components, *nodes, *app], file)
    return "job.json"


def run(cli, nodes, components=(), edges=None, flags=()):
    """The arrays of out.npz."""
    cli("run", "-q", write_job(nodes, components, edges), *flags)
    return dict(np.load("out.npz"))


def save_depos(*sets):
    arrays = {}
    for ident, rows in enumerate(sets):
        arrays[f"depo_data_{ident}"] = np.array(rows, "f4").reshape(-1, 7)
        arrays[f"depo_info_{ident}"] = np.zeros((len(rows), 4), "i4")
    np.savez("depos.npz", **arrays)


def save_frame(name, tick=500.0, masks=None, **blocks):
    """Each block is (channels, samples), and perhaps a summary; `untagged` has no tag."""
    arrays = {f"chanmask_{key}_0": np.array(own, "i4") for key, own in (masks or {}).items()}
    for tag, (channels, samples, *summary) in blocks.items():
        tag = "*" if tag == "untagged" else tag
        arrays[f"frame_{tag}_0"] = np.array(samples, "f4")
        arrays[f"channels_{tag}_0"] = np.array(channels, "i4")
        arrays[f"tickinfo_{tag}_0"] = np.array([0, tick, 0])
        arrays |= {f"summary_{tag}_0": np.array(own, "f8") for own in summary}
    np.savez(name, **arrays)


def frames_in(name="in.npz", **keys):
    return entry("FrameFileSource", name, inname=name, **keys)


def frames_out(**keys):
    return entry("FrameFileSink", outname="out.npz", **keys)


DEPOS_IN = entry("DepoFileSource", inname="depos.npz")
DEPOS_OUT = entry("DepoFileSink", outname="out.npz")
