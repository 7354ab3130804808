"""The manual is run: each page's `sh` and `python` blocks, in order, beside the samples.

`console` blocks set a machine up; `.ci/run` runs them.
"""

import re
import subprocess
import sys

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|jsonnet|python)\n(.*?)^```", page.read_text(), re.M | re.S)


def without_detector_files(script):
    script = re.sub(r"detname=pdhd(-data)?", "detname=generated", script)
    return script.replace("input=adc.npz", "input=adc.npz -A detname=generated")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_every_command_works(page, cli, package):
    cli = package if "--plugin" in page.read_text() and "python" in page.name else cli
    for language, text in blocks(page):
        if language == "jsonnet" or re.match(r"# \w+\.py\n", text):
            (cli.folder / text.split()[1]).write_text(text)
        elif language == "sh":
            script = without_detector_files(text)
            subprocess.run(["bash", "-euxc", script], env=cli.env, check=True)
        else:
            (cli.folder / "page.py").write_text(text.replace('"pdhd"', '"generated"'))
            subprocess.run([sys.executable, "page.py"], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_command_has_help_with_an_example(cli):
    listed = cli("--help").split("Commands:")[1].split("Options:")[0]
    commands = set(re.findall(r"^  (\w+)", listed, re.M)) - {"help"}
    assert len(commands) >= 12
    manual = "".join(page.read_text() for page in PAGES)
    for command in commands:
        assert re.search(rf"Examples?:\n  wcflow {command}\b", cli(command, "--help"))
        assert f"wcflow {command}" in manual


def test_generated_pages_are_current(cli):
    assert (ROOT / "docs/node-reference.md").read_text() == cli("nodes", "--markdown")


@pytest.mark.parametrize("page", [p for p in PAGES if "```rust" in p.read_text()], ids=str)
def test_rust_blocks_are_examples_that_build(page):
    examples = [path.read_text().split("\n", 2)[2] for path in (ROOT / "examples").rglob("*.rs")]
    for block in re.findall(r"^```rust\n(.*?)^```", page.read_text(), re.M | re.S):
        assert block in examples
