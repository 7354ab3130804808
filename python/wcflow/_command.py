"""Runs graphs in a process of their own, which keeps its signals, memory and libtorch apart."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from wcflow_command import COMMAND

Path = str | os.PathLike[str]


class GraphError(RuntimeError):
    """A run failed. Its text is the command's message."""


class WcflowWarning(UserWarning):
    """A warning of a run that went on."""


class Report(TypedDict):
    """The timers of a run, as `--report` writes them."""

    version: int
    wall_s: float
    core_s: float
    peak_rss_bytes: int
    threads: int
    startup_wall_s: float
    startup_core_s: float
    nodes: list[dict[str, Any]]
    edges: list[dict[str, Any]]
    components: list[dict[str, Any]]
    transfers: list[dict[str, Any]]


def to_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, complex):
            return [other.real, other.imag]
        return other.tolist() if hasattr(other, "tolist") else os.fspath(other)

    return json.dumps(value, default=plain, allow_nan=False)


def words_for(graph: Path, flags: Iterable[Path], arguments: Mapping[str, Any]) -> list[str]:
    if isinstance(flags, str):
        raise TypeError(f"flags is {flags!r}; expected a list of words")
    words = [f"--config={os.fspath(graph)}", *map(str, flags)]
    for name, value in arguments.items():
        try:
            words += ["--tla-code", f"{name}={to_json(value)}"]
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} is {value!r}, which JSON cannot hold") from error
    return words


class Progress:
    """One line that is rewritten, on a terminal or in a notebook."""

    def __init__(self, wanted: bool | None) -> None:
        interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.wanted = interactive if wanted is None else wanted
        self.shown = False

    def show(self, text: str) -> None:
        if self.wanted:
            print(f"\rwcflow: {text}", end="", file=sys.stderr, flush=True)
            self.shown = True

    def close(self) -> None:
        if self.shown:
            print(file=sys.stderr)
        self.shown = False


@dataclass
class Outcome:
    """What the command said besides its progress."""

    warnings: list[str] = field(default_factory=list)
    other_lines: list[str] = field(default_factory=list)
    shards: str = ""

    def tell(self) -> None:
        for line in self.other_lines:
            print(line, file=sys.stderr)
        for warning in self.warnings:
            warnings.warn(warning, WcflowWarning, stacklevel=3)


def execute(
    words: Sequence[str],
    progress: Progress,
    folder: str | None = None,
    variables: Mapping[str, str] | None = None,
) -> Outcome:
    """Runs the command. Any exception here, Ctrl-C above all, stops it first."""
    outcome = Outcome()
    failure: list[str] = []
    options: dict[str, Any] = {"cwd": folder, "env": {**os.environ, **(variables or {})}}
    with subprocess.Popen(
        [*COMMAND, *words], stderr=subprocess.PIPE, errors="replace", **options
    ) as child:
        assert child.stderr is not None
        try:
            for line in child.stderr:
                kind, _, text = line.rstrip("\n").partition(": ")
                if failure or kind == "error":
                    failure.append(line.removeprefix("error: "))
                elif kind == "progress":
                    progress.show(text)
                elif kind == "warning":
                    outcome.warnings.append(text)
                elif kind == "shards":
                    outcome.shards = json.loads(text)
                else:
                    outcome.other_lines.append(line.rstrip("\n"))
        except BaseException:
            child.terminate()
            child.communicate()
            raise
        finally:
            progress.close()
    if child.returncode:
        outcome.tell()
        raise GraphError("".join(failure).strip() or f"wcflow ended with status {child.returncode}")
    return outcome


def execute_for_report(words: Sequence[str], progress: Progress) -> tuple[Outcome, Report]:
    if any(word.split("=")[0] == "--report" for word in words):
        raise ValueError("the report is returned; save it with json.dump, not with --report")
    with tempfile.TemporaryDirectory() as scratch:
        path = os.path.join(scratch, "report.json")
        outcome = execute([*words, "--quiet", "--report", path], progress)
        with open(path, encoding="utf-8") as file:
            return outcome, json.load(file)


def run(
    graph: Path, /, *, flags: Iterable[Path] = (), progress: bool | None = None, **arguments: Any
) -> Report:
    """Runs a graph with these top-level arguments, and returns its timers.

    `flags` are further words for `wcflow run`, such as `["-t", "2", "--device", "gpu"]`. Progress
    shows on a terminal and in a notebook, unless `progress` says otherwise.
    """
    words = ["run", "--child", *words_for(graph, flags, arguments)]
    outcome, report = execute_for_report(words, Progress(progress))
    outcome.tell()
    return report
