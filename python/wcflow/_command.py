"""Runs graphs in a process of their own, which keeps its signals, memory and libtorch apart."""

from __future__ import annotations

import json
import os
import reprlib
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from wcflow_command import COMMAND

from ._errors import GraphError
from ._masks import has_mask
from ._reports import Report, read_report
from ._warnings import warn

Path = str | os.PathLike[str]

# A longer argument goes through a file. Linux takes 128 KiB in a word, and 2 MiB in all.
MAX_INLINE_ARGUMENT = 4096


def to_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        if has_mask(other):
            raise ValueError("it has masked values")
        if isinstance(other, complex):
            return [other.real, other.imag]
        return other.tolist() if hasattr(other, "tolist") else os.fspath(other)

    return json.dumps(value, default=plain, allow_nan=False)


@dataclass(frozen=True)
class Invocation:
    """What the command is started with. It holds no temporary file, so any worker can start it."""

    words: Sequence[str]
    arguments: Mapping[str, str] = field(default_factory=dict)
    """The graph's top-level arguments, as JSON."""

    @classmethod
    def of(cls, graph: Path, flags: Iterable[Path], arguments: Mapping[str, Any]) -> Invocation:
        if isinstance(flags, str):
            raise TypeError(f"flags is {flags!r}; expected a list of words")
        texts = {}
        for name, value in arguments.items():
            try:
                texts[name] = to_json(value)
            except (TypeError, ValueError) as error:
                shown = reprlib.repr(value)
                raise TypeError(f"{name} is {shown}, which JSON cannot hold: {error}") from error
        return cls([f"--config={os.fspath(graph)}", *map(str, flags)], texts)

    def between(self, before: Sequence[str], after: Sequence[str] = ()) -> Invocation:
        return replace(self, words=[*before, *self.words, *after])

    @contextmanager
    def command_line(self) -> Iterator[list[str]]:
        """All the words. Long arguments are in files, which last as long as the block."""
        words = [*COMMAND, *self.words]
        with ExitStack() as files:
            for name, code in self.arguments.items():
                if len(code) > MAX_INLINE_ARGUMENT:
                    file = files.enter_context(tempfile.NamedTemporaryFile("w", suffix=".json"))
                    file.write(code)
                    file.flush()
                    code = f"std.parseJson(importstr {json.dumps(file.name)})"
                words += ["--tla-code", f"{name}={code}"]
            yield words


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
    failure: str | None = None

    def add(self, other: Outcome) -> None:
        """Takes in what another shard said, without repeats."""
        self.warnings += [text for text in other.warnings if text not in self.warnings]
        self.other_lines += [line for line in other.other_lines if line not in self.other_lines]
        self.shards = other.shards or self.shards
        self.failure = self.failure or other.failure

    def tell(self) -> None:
        """Prints and warns, and then raises any failure."""
        for line in self.other_lines:
            print(line, file=sys.stderr)
        warn(self.warnings)
        if self.failure is not None:
            raise GraphError(self.failure)


def execute(
    invocation: Invocation,
    progress: Progress,
    folder: str | None = None,
    variables: Mapping[str, str] | None = None,
) -> Outcome:
    """Runs the command. Any exception here, Ctrl-C above all, stops it first."""
    outcome = Outcome()
    failure: list[str] = []
    options: dict[str, Any] = {"cwd": folder, "env": {**os.environ, **(variables or {})}}
    with (
        invocation.command_line() as words,
        subprocess.Popen(words, stderr=subprocess.PIPE, errors="replace", **options) as child,
    ):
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
        outcome.failure = "".join(failure).strip() or f"wcflow ended with status {child.returncode}"
    return outcome


def execute_for_report(invocation: Invocation, progress: Progress) -> Report:
    """Runs the command, and tells what it said."""
    if any(word.split("=")[0] == "--report" for word in invocation.words):
        raise ValueError("the report is returned; save it with json.dump, not with --report")
    with tempfile.TemporaryDirectory() as scratch:
        path = os.path.join(scratch, "report.json")
        execute(invocation.between([], ["--quiet", "--report", path]), progress).tell()
        with open(path, encoding="utf-8") as file:
            return read_report(file.read())


def run(
    graph: Path, /, *, flags: Iterable[Path] = (), progress: bool | None = None, **arguments: Any
) -> Report:
    """Runs a graph with these top-level arguments, and returns its timers.

    `flags` are further words for `wcflow run`, such as `["-t", "2", "--device", "gpu"]`. Progress
    shows on a terminal and in a notebook, unless `progress` says otherwise.
    """
    invocation = Invocation.of(graph, flags, arguments).between(["run", "--child"])
    return execute_for_report(invocation, Progress(progress))
