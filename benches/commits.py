"""Builds another commit of this checkout, once, for timing beside the present build."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from workloads import ROOT

PROGRAMS = ["wcflow", "wcflow-torch"]


@dataclass
class Build:
    label: str
    """The start of the commit's hash."""
    wcflow: str


def resolve(commit: str) -> str:
    """The whole hash, since a branch or `HEAD~1` names another commit tomorrow."""
    words = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{commit}^{{commit}}"]
    found = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if found.returncode:
        sys.exit(f"--against is {commit!r}, which is not a commit of {ROOT}")
    return found.stdout.strip()


def compile_programs(commit: str, work: Path) -> Path:
    """The folder of the programs. An interrupted build goes on from `work/target`."""
    source = work / "source"
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    # With the commit's own dates, cargo would take whatever `target` holds for up to date.
    subprocess.run(["tar", "-xm"], input=archive, cwd=source, check=True)
    env = {
        **os.environ,
        "LIBTORCH": os.environ.get("LIBTORCH", str(ROOT / ".venv" / "libtorch")),
        "PATH": f"{os.environ['PATH']}:{ROOT}/.venv/bin",
    }
    target = work / "target"
    words = ["cargo", "build", "--release", "--locked", "--workspace", "--bins"]
    if subprocess.run([*words, "--target-dir", str(target)], cwd=source, env=env).returncode:
        sys.exit(f"{commit} does not build in {source}")
    return target / "release"


def build(commit: str, parent: Path) -> Build:
    """Keeps the programs in `parent/commits/<hash>/bin`, and nothing else of the build."""
    commit = resolve(commit)
    folder = parent / "commits" / commit
    programs = folder / "bin"
    if not programs.exists():
        print(f"building {commit} in {folder}", file=sys.stderr)
        work = folder / "work"
        built = compile_programs(commit, work)
        # `bin` appears only when it is complete.
        staged = work / "bin"
        staged.mkdir(exist_ok=True)
        for name in PROGRAMS:
            shutil.copy(built / name, staged)
        staged.rename(programs)
        shutil.rmtree(work)
    return Build(commit[:7], str(programs / "wcflow"))
