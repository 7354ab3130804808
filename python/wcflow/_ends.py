"""The nodes through which a session's caller feeds a graph, and takes its results.

The caller's own thread runs its iterators. The nodes ask it for items, and wait.
"""

from __future__ import annotations

import json
import queue
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from wcflow_command.errors import Refusal

from ._arrays import is_remote, to_host
from ._errors import GraphError
from ._items import ARRAY, FRAME, TENSOR, Packer, Tensor, wrong_type
from ._nodes import Instance, NodeType, Row

INPUT = "SessionInput"
OUTPUT = "SessionOutput"
# What ends an input, and what lets a node go once the run is stopped.
END = object()
# What an optional array that is not given becomes, as in ArraySource.
ABSENT = Tensor(np.zeros(0, np.float32), {"absent": True})

Entry = dict[str, Any]


@dataclass
class Request:
    """A node waits for an item of the input `name`, or else to have its `result` taken."""

    name: str | None = None
    result: Any = None
    answers: queue.SimpleQueue[Any] = field(default_factory=queue.SimpleQueue)


class Exchange:
    """What one run's ends share with the caller."""

    def __init__(self, feeds: Mapping[str, Iterator[Any]]) -> None:
        self.feeds = feeds
        self.requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self.is_closed = False
        self.has_devices = False
        self._answers: list[queue.SimpleQueue[Any]] = []

    def new_answers(self) -> queue.SimpleQueue[Any]:
        self._answers.append(queue.SimpleQueue())
        return self._answers[-1]

    def ask(self, request: Request) -> Any:
        if self.is_closed:
            return END
        self.requests.put(request)
        return request.answers.get()

    def next_item(self, name: str) -> Any:
        """On the caller's thread, where a GPU's work on the item is waited for."""
        item: Any = next(self.feeds[name], END)
        parts = item.values() if isinstance(item, Mapping) else [item]
        for part in item if isinstance(item, tuple) else parts:
            array = part.array if isinstance(part, Tensor) else part
            if is_remote(array):
                to_host(name, array.reshape(-1)[:1])
        return item

    def close(self) -> None:
        self.is_closed = True
        for answers in self._answers:
            answers.put(END)

    def node_types(self) -> list[NodeType]:
        def kind(name: str, make: Callable[[Exchange, Entry], Instance]) -> NodeType:
            schema = json.dumps({"type": "object", "additionalProperties": {}})
            return NodeType(name, schema, "", False, False, lambda keys: make(self, keys))

        return [kind(INPUT, Input), kind(OUTPUT, Output)]


class Input(Instance):
    only_waits = True

    def __init__(self, exchange: Exchange, keys: Entry) -> None:
        self.exchange = exchange
        self.answers = exchange.new_answers()
        self.name = keys.get("argument", "")
        self.outputs = keys.get("forms", [ARRAY])
        self.arrays: list[str] = keys.get("arrays", [])
        self.optional = keys.get("optional", [])
        self.constant_ports = keys.get("constant_ports", [])
        self.constants: dict[int, Any] = {}
        self.packer = Packer(uses_torch=False)

    def by_port(self, item: Any) -> dict[int, Any]:
        """A mapping by the arrays' names, a tuple in their order, or the first alone."""
        if isinstance(item, Mapping) and self.arrays:
            return {port: item[name] for port, name in enumerate(self.arrays) if name in item}
        if isinstance(item, tuple) and len(item) > len(self.outputs):
            raise wrong_type(item, f"at most {len(self.outputs)}")
        return dict(enumerate(item)) if isinstance(item, tuple) else {0: item}

    def pack(self, port: int, given: dict[int, Any]) -> Any:
        name = self.arrays[port] if self.arrays else self.name
        if port in self.constants:
            if port in given and not is_same(given[port], self.constants[port]):
                raise Refusal(f'"{name}" has changed, but the graph takes one for the whole stream')
            return None
        if port not in given and name not in self.optional:
            raise Refusal(f'it lacks "{name}"')
        value = given.get(port, ABSENT)
        array = value.array if isinstance(value, Tensor) else value
        self.packer.device = "gpu" if self.exchange.has_devices and is_remote(array) else "cpu"
        packed = self.packer.settle([self.packer.pack(self.outputs[port], value)])[0]
        if port in self.constant_ports:
            self.constants[port] = np.array(to_host(name, array))
        return packed

    def call(self, *lent: Any) -> Row | None:
        item = self.exchange.ask(Request(name=self.name, answers=self.answers))
        if item is END:
            return None
        given = self.by_port(item)
        return [self.pack(port, given) for port in range(len(self.outputs))]


def is_same(value: Any, first: Any) -> bool:
    array = to_host("an array", value.array if isinstance(value, Tensor) else value)
    return bool(array.shape == first.shape and array.tobytes() == first.tobytes())


class Output(Instance):
    only_waits = True
    is_writable = True

    def __init__(self, exchange: Exchange, keys: Entry) -> None:
        self.exchange = exchange
        self.answers = exchange.new_answers()
        self.inputs = keys.get("forms", [ARRAY] * keys.get("multiplicity", 1))
        self.arrays: list[str] = keys.get("arrays", [])
        self.packer = Packer(uses_torch=False)

    def call(self, *lent: Any) -> Row:
        values = tuple(map(self.packer.unpack, self.inputs, lent))
        result: Any = dict(zip(self.arrays, values, strict=True)) if self.arrays else values
        self.exchange.ask(Request(None, values[0] if len(values) == 1 else result, self.answers))
        return []


def id_of(entry: Entry) -> str:
    return f"{entry['type']}:{entry['name']}" if entry.get("name") else str(entry["type"])


def placeholder(argument: str) -> str:
    """The file name that a Jsonnet graph is given for an argument that the caller serves."""
    return f"<{argument}>.npz"


def connect(entries: list[Entry], job: Any, replaced: Mapping[str, str]) -> list[Entry]:
    """The graph with its ends fitted to their neighbours.

    `replaced` gives the type of end for each argument that was given a `placeholder`. That takes
    the place of the source or sink that names it.
    """
    edges = [edge for own in entries for edge in (own.get("data") or {}).get("edges", []) if edge]
    by_id = {id_of(entry): entry for entry in entries}

    def ports(entry: Entry) -> Any:
        return job.ports(entry["type"], json.dumps(entry.get("data") or {})) or ([], [])

    def far_ports(node: str, port: int, side: str) -> list[tuple[str, bool]]:
        """The kind of each port that is joined to this one, and whether it is constant."""
        far, index = ("head", 0) if side == "tail" else ("tail", 1)
        own = [e[far] for e in edges if (e[side]["node"], e[side].get("port", 0)) == (node, port)]
        known = [end for end in own if end["node"] in by_id]
        found = [(ports(by_id[end["node"]])[index], end.get("port", 0)) for end in known]
        return [tuple(facts[at]) for facts, at in found if at < len(facts)]

    def form(kind: str) -> str:
        return ARRAY if kind in (TENSOR, "item") else kind

    for entry in entries:
        if entry["type"] in (INPUT, OUTPUT):
            side = "tail" if entry["type"] == INPUT else "head"
            count = entry["data"].get("multiplicity", 1)
            far = [far_ports(id_of(entry), port, side) for port in range(count)]
            forms = [form(own[0][0]) if own else ARRAY for own in far]
            entry["data"] |= {"argument": entry["name"], "forms": forms}

    for argument, kind in replaced.items():
        file = placeholder(argument)
        users = [own for own in entries if file in (own.get("data") or {}).values()]
        sides: Any = ports(users[0]) if len({id_of(own) for own in users}) == 1 else ([], [])
        own_ports, others = reversed(sides) if kind == INPUT else sides
        if others or not own_ports:
            role = "source" if kind == INPUT else "sink"
            raise GraphError(f"argument {argument} must name the file of one {role}, and no more")
        forms = [form(own) for own, _ in own_ports]
        names = {key: users[0]["data"].get(key) or [] for key in ("arrays", "optional")}
        data = {"argument": argument, "forms": forms, **({} if FRAME in forms else names)}
        old = id_of(users[0])
        writer = {**users[0], "type": "SessionFrames", "name": argument}
        is_frame_sink = users[0]["type"] in ("FrameSink", "FrameFileSink")
        for entry in users:
            entry.update(type=kind, name=argument, data=data)
        new = id_of(writer if is_frame_sink else users[0])
        for end in (edge[side] for edge in edges for side in ("tail", "head")):
            end["node"] = new if end["node"] == old else end["node"]
        if is_frame_sink:
            # It joins the traces of each tag, as the sink would have.
            entries.append(writer)
            app = next(own for own in entries if f'"{new}"' in json.dumps(own.get("data")))
            app["data"]["edges"].append({"tail": {"node": new}, "head": {"node": id_of(users[0])}})

    for entry in entries:
        if entry["type"] == INPUT:
            count = len(entry["data"]["forms"])
            far = [far_ports(id_of(entry), port, "tail") for port in range(count)]
            constant = [port for port in range(count) if far[port] and all(c for _, c in far[port])]
            # An input that is constant on every port would otherwise never be read to its end.
            entry["data"]["constant_ports"] = constant if len(constant) < count else []
    return entries
