"""Graphs that run in this process."""

from __future__ import annotations

import importlib
import json
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from wcflow_command import plugins as plugin_loader
from wcflow_command import torch_folder
from wcflow_command.errors import Refusal

from . import _native
from ._arrays import torch
from ._command import Invocation, Path
from ._ends import INPUT, OUTPUT, Exchange, Request, connect, placeholder
from ._errors import GraphError
from ._frames import Frame
from ._graph import Graph
from ._items import Tensor, TensorSet
from ._nodes import MARKED, NodeType, type_of
from ._reports import Report, read_report
from ._warnings import warn

# How often the caller's thread looks for Ctrl-C and for warnings, in seconds.
POLL = 0.05
# How long a cancelled run gets to end, before it is left to end by itself.
GRACE = 0.6


def _is_item(value: Any) -> bool:
    return isinstance(value, Frame | Tensor | TensorSet | Mapping) or hasattr(value, "shape")


def _is_feed(name: str, value: Any) -> bool:
    """Whether the argument of a Jsonnet graph stands for items, in place of their file."""
    if isinstance(value, Iterator | Frame):
        return True
    is_names = isinstance(value, str | os.PathLike) or (
        isinstance(value, list | tuple) and value and not _is_item(value[0])
    )
    return name == "input" and not is_names and (_is_item(value) or isinstance(value, Iterable))


def _load_plugins(names: list[str], installed: bool) -> dict[str, NodeType]:
    try:
        return {kind.name: kind for kind in plugin_loader.load(names, installed)}
    except Refusal as refusal:
        raise GraphError(str(refusal)) from refusal.__cause__


class Stream(Iterator[Any]):
    """The results of a graph, as it gives them. Closing it, or dropping it, cancels the run."""

    def __init__(self, results: Generator[Any, None, Report]) -> None:
        self._results = results
        self.report: Report | None = None
        """The timers, once the stream has ended."""

    def __next__(self) -> Any:
        try:
            return next(self._results)
        except StopIteration as end:
            self.report = self.report or end.value
            raise StopIteration from None

    def close(self) -> None:
        self._results.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Run:
    """Serves a job's ends on the caller's thread, while the job runs on others."""

    def __init__(self, job: Any, exchange: Exchange) -> None:
        self.job = job
        self.exchange = exchange

    def serve(self, work: Callable[[], str]) -> Generator[Any, None, str]:
        """Gives the results that come while `work` runs, and returns what that does."""
        outcome: list[Any] = []

        def call() -> None:
            try:
                outcome.append(work())
            except BaseException as error:
                outcome.append(error)
            self.exchange.requests.put(None)

        thread = threading.Thread(target=call, name="wcflow-job", daemon=True)
        thread.start()
        try:
            yield from self.answer_requests()
        except BaseException:
            self.job.cancel()
            self.exchange.close()
            thread.join(GRACE)
            self.job.discard()
            raise
        if isinstance(outcome[0], BaseException):
            raise outcome.pop()
        return str(outcome[0])

    def answer_requests(self) -> Iterator[Any]:
        while True:
            try:
                request = self.exchange.requests.get(timeout=POLL)
            except queue.Empty:
                continue
            finally:
                warn(self.job.take_warnings())
            if request is None:
                return
            yield from self.answer(request)

    def answer(self, request: Request) -> Iterator[Any]:
        if request.name is not None:
            request.answers.put(self.exchange.next_item(request.name))
        else:
            # The graph goes on while the caller uses the result.
            request.answers.put(None)
            yield request.result


class Session:
    """Runs graphs in this process, and keeps threads, detector data and models between them.

    `nodes` are the Python nodes that its graphs can name; by default all that have been marked.
    `plugins`, `threads` and `device` are as the command's flags.
    """

    def __init__(
        self,
        *,
        threads: int | None = None,
        device: object = None,
        nodes: Iterable[Callable[..., Any]] | None = None,
        plugins: Iterable[Path] = (),
    ) -> None:
        flags = {"threads": threads, "device": device}
        self._flags = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        self._types = MARKED if nodes is None else {kind.name: kind for kind in map(type_of, nodes)}
        self._installed = _load_plugins([], installed=True)
        self._plugins = _load_plugins([os.fspath(name) for name in plugins], installed=False)
        self._resources: dict[ModuleType, Any] = {}

    def run(
        self, graph: Path | Graph, /, *, flags: Iterable[Path] = (), **arguments: Any
    ) -> Report:
        """Runs a graph to its end, and returns its timers.

        Keywords are its arguments, and `flags` further words of `wcflow run`. An iterator of arrays
        or frames may stand for a file that the graph reads.
        """
        with Stream(self._start(graph, flags, arguments, gives_results=False)) as stream:
            for _ in stream:
                raise GraphError("the graph has an output for a session; run it with stream()")
        assert stream.report is not None
        return stream.report

    def stream(
        self, graph: Path | Graph, /, *, flags: Iterable[Path] = (), **arguments: Any
    ) -> Stream:
        """Like `run`, but gives the arrays or frames that the graph would write to `output`."""
        return Stream(self._start(graph, flags, arguments, gives_results=True))

    def close(self) -> None:
        """Lets go of the threads and of all that was loaded. A later run starts afresh."""
        self._resources.clear()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _job(self, native: ModuleType, words: list[str], types: list[NodeType]) -> Any:
        if native not in self._resources:
            self._resources[native] = native.Resources()
        return native.Job(self._resources[native], words, types)

    def _start(
        self,
        graph: Path | Graph,
        flags: Iterable[Path],
        arguments: dict[str, Any],
        gives_results: bool,
    ) -> Generator[Any, None, Report]:
        if not isinstance(graph, Graph) and os.fspath(graph).endswith(".json"):
            graph = Graph.load(graph)
        ends = {}
        if isinstance(graph, Graph):
            feeds = arguments
            _check_ends(graph, feeds, gives_results)
            call = Invocation.of("", flags, {})
            words = [*self._flags, *call.words[1:]]
        else:
            feeds = {name: value for name, value in arguments.items() if _is_feed(name, value)}
            ends = dict.fromkeys(feeds, INPUT) | ({"output": OUTPUT} if gives_results else {})
            if gives_results and "output" in arguments:
                raise TypeError("stream() gives the output itself; to write a file, call run()")
            call = Invocation.of(graph, flags, arguments | {end: placeholder(end) for end in ends})
            words = [*self._flags, *call.words]
        exchange = Exchange({n: iter([v] if _is_item(v) else v) for n, v in feeds.items()})
        named = _load_plugins(_native.plugins_named(words), installed=False)
        own = graph.node_types if isinstance(graph, Graph) else {}
        types = [*(self._installed | self._types | self._plugins | named | own).values()]
        types += exchange.node_types()
        job = self._job(_native, words, types)
        given = json.dumps(graph.entries() if isinstance(graph, Graph) else [])

        def run() -> Generator[Any, None, Report]:
            # On another thread like the run, since Jsonnet may take any time.
            evaluated = yield from _Run(job, exchange).serve(
                lambda: job.evaluate(dict(call.arguments), given)
            )
            entries = json.dumps(connect(json.loads(evaluated), job, ends))
            runner = job
            if reason := job.backend_needed(entries, torch_folder() is not None):
                runner = self._job(_module_with_torch(reason), words, types)
                exchange.has_devices = True
            report = yield from _Run(runner, exchange).serve(
                lambda: runner.run(entries, job.graph_files())
            )
            return read_report(report)

        return run()


def _check_ends(graph: Graph, feeds: Mapping[str, Any], gives_results: bool) -> None:
    entries = graph.entries()
    names = [entry["name"] for entry in entries if entry["type"] == INPUT]
    if sorted(names) != sorted(feeds):
        raise TypeError(f"the graph's inputs are {names}, but the arguments are {list(feeds)}")
    if gives_results and not any(entry["type"] == OUTPUT for entry in entries):
        raise TypeError("the graph has no output to stream; add one with Graph.output")


def _module_with_torch(reason: str) -> ModuleType:
    try:
        torch()
    except ImportError as error:
        raise GraphError(f"{reason}, but {error}") from None
    return importlib.import_module("._native_torch", __package__)
