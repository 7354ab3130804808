"""Graphs that are built in Python."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from . import _native
from ._command import Invocation, Path, to_json
from ._ends import INPUT, OUTPUT, Exchange, connect, id_of
from ._nodes import MARKED, NodeType, type_of

Entry = dict[str, Any]


@dataclass(frozen=True)
class Port:
    """One output of a node. As the value of a key, it names the node or component."""

    node: str
    port: int = 0

    def __getitem__(self, port: int) -> Port:
        """Another output of the same node."""
        return Port(self.node, port)

    # Which also stops it from being unpacked without end.
    __iter__ = None

    def __fspath__(self) -> str:
        return self.node


class Graph:
    """Nodes and their edges. A notebook shows it as its picture."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries: list[Entry] = [dict(entry) for entry in entries if entry]
        self._edges: list[Entry] = []
        self.node_types: dict[str, NodeType] = {}
        """The Python nodes that were added as functions or classes."""

    @classmethod
    def load(cls, graph: Path, /, *, flags: Iterable[Path] = (), **arguments: Any) -> Graph:
        """A Jsonnet or JSON file, or a built-in graph, evaluated with these arguments."""
        call = Invocation.of(graph, flags, arguments)
        job = _native.Job(_native.Resources(), list(call.words), list(MARKED.values()))
        return cls(json.loads(job.evaluate(dict(call.arguments), "[]")))

    def add(
        self, kind: str | Callable[..., Any], /, *inputs: Port, name: str | None = None, **keys: Any
    ) -> Port:
        """Adds a node that takes these outputs of others, or a component. Gives its first output.

        `kind` is a type's name, or a function or class that is marked as a node.
        """
        if not isinstance(kind, str):
            own = type_of(kind)
            self.node_types[own.name] = own
            if "..." in own.signature:
                keys.setdefault("multiplicity", len(inputs))
            kind = own.name
        names = [entry.get("name", "") for entry in self._entries if entry["type"] == kind]
        if name is None:
            numbers = map(str, range(1, len(names) + 1))
            name = next(own for own in ["", *numbers] if own not in names)
        if name in names:
            raise ValueError(f"the graph already has a {kind} named {name!r}")
        if wrong := [tail for tail in inputs if not isinstance(tail, Port)]:
            raise TypeError(f"{kind}: an input is {wrong[0]!r}; expected what Graph.add gives")
        entry = {"type": kind, "name": name, "data": json.loads(to_json(keys))}
        self._entries.append(entry)
        for port, tail in enumerate(inputs):
            self._edges.append({"tail": vars(tail), "head": {"node": id_of(entry), "port": port}})
        return Port(id_of(entry))

    def __getitem__(self, node: str) -> Port:
        """The first output of the node `Type:name`."""
        if node not in map(id_of, self._entries):
            raise KeyError(node)
        return Port(node)

    def input(self, name: str = "input") -> Port:
        """Adds a source of the items that a session is given as the argument `name`."""
        return self.add(INPUT, name=name)

    def output(self, *results: Port) -> None:
        """Adds the sink whose items `Session.stream` gives: singly, or several as tuples."""
        self.add(OUTPUT, *results, name="", multiplicity=len(results))

    def entries(self) -> list[Entry]:
        """The whole graph, as the list that a Jsonnet file evaluates to."""
        entries: list[Entry] = json.loads(json.dumps(self._entries))
        apps = [entry for entry in entries if entry["type"] in ("Pgrapher", "TbbFlow")]
        if apps:
            apps[-1]["data"]["edges"] += self._edges
            return entries
        app = {"type": "Pgrapher", "data": {"edges": self._edges}}
        return [*entries, {"type": "wire-cell", "data": {"apps": ["Pgrapher"]}}, app]

    def save(self, path: Path) -> None:
        """Writes it as JSON, which the command and a session run."""
        text = json.dumps(self.entries(), indent=1)
        with open(os.fspath(path), "w", encoding="utf-8") as file:
            file.write(text + "\n")

    def _repr_svg_(self) -> str:
        types = [*(MARKED | self.node_types).values(), *Exchange({}).node_types()]
        job = _native.Job(_native.Resources(), [], types)
        return job.svg(json.dumps(connect(self.entries(), job, {})))
