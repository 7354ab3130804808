"""What has been released stays: `released.txt` lists it, one fact a line.

After adding to the interface, add the lines that the failure shows. Never change or remove one.
"""

import inspect
import json
import re
import shutil
from pathlib import Path

import numpy as np
import wcflow
import wcflow.dask
from samples import job

HERE = Path(__file__).parent


def flags(cli):
    for command in re.findall(r"^  (\w+) ", cli("--help").split("Options:")[0], re.M):
        if command != "help":
            options = cli(command, "-h").split("Options:")[1].split("Example")[0]
            for short, long in re.findall(r"^ {2,6}(?:(-\w), )?(--[\w-]+)", options, re.M):
                yield from (f"flag {command} {flag}" for flag in (short, long) if flag)


def node_keys(cli):
    for section in cli("nodes", "--markdown").split("\n## ")[1:]:
        kind = section.split("\n")[0]
        for title, fact in re.findall(r"^- (Ports|Also named): (.*)", section, re.M):
            yield from (
                f"node {kind} {title}: {f}"
                for f in (fact.split(", ") if "named" in title else [fact])
            )
        for key, default in re.findall(r"^\| `(.+?)` \| (.*?) \|", section, re.M):
            yield f"key {kind}.{key} = {default}".strip()


def graph_arguments(cli):
    for line in cli("graphs").splitlines():
        if line.endswith(".jsonnet") and line[0] != " ":
            graph = line
        elif re.match(r"    \w+ [=(]", line):
            yield f"argument {graph} {line.strip()}"


def signatures():
    public = {name: getattr(wcflow, name) for name in wcflow.__all__} | {
        "dask.run": wcflow.dask.run
    }
    for name, member in public.items():
        yield f"python {name}"
        if inspect.isfunction(member) or hasattr(member, "__dataclass_fields__"):
            for index, p in enumerate(inspect.signature(member).parameters.values()):
                place = index if p.kind < p.VAR_POSITIONAL else p.kind.name.lower()
                yield f"python {name} {place} {p.replace(annotation=p.empty)}"


def json_keys(value, path):
    for key, inner in value.items() if isinstance(value, dict) else []:
        yield f"{path}.{key} {type(inner).__name__}"
        for item in inner if isinstance(inner, list) else [inner]:
            yield from json_keys(item, f"{path}.{key}")


def test_the_interface_is_the_released_one(cli):
    cli(
        "run",
        *job("adc-to-spng"),
        "--place",
        "Roi*=torch-cpu",
        "--place",
        "Frame*=torch-cpu",
        "--report",
        "r.json",
    )
    report = json.loads(Path("r.json").read_text())
    parts = (
        flags(cli),
        node_keys(cli),
        graph_arguments(cli),
        signatures(),
        json_keys(report, "report"),
    )
    now, released = set().union(*parts), set((HERE / "released.txt").read_text().splitlines())
    Path("now.txt").write_text("\n".join(sorted(now)) + "\n")
    # A required key may become optional.
    relaxed = {f"{line} required" for line in now if line.startswith("key ") and line.endswith("=")}
    assert released - now - relaxed == set(), "these break users' programs"
    assert now - released == set(), "add these to released.txt"
    assert report["version"] == 1


def test_a_report_and_shards_of_version_1_still_open(cli):
    shutil.copytree(HERE / "version-1", ".", dirs_exist_ok=True)
    assert "DAS" in cli("report", "report.json")
    parts = [np.load(path)["mask"] for path in sorted(Path("old").rglob("*.o.npz"))]
    cli("merge", "old/o.npz")
    np.testing.assert_array_equal(np.load("old/o.npz")["mask"], np.vstack(parts), strict=True)
