"""Nodes written in Python: the decorator, and what the extension modules call."""

from __future__ import annotations

import functools
import inspect
import json
import pathlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar, overload

from wcflow_command.errors import Refusal
from wcflow_command.plugins import MARK

from ._items import ARRAY, Packer, wrong_type
from ._keys import Output
from ._signature import Signature

Target = TypeVar("Target", bound=Callable[..., Any])
# For each output, a packed item or None.
Row = list[Any]


class Instance:
    """A node with its keys. The attributes are described in the bindings' `Traits`."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    works_along: Sequence[int] | None = None
    is_writable = False
    only_waits = False
    reads: Sequence[str | pathlib.Path] = ()
    writes: Sequence[str] = ()

    def open(self, device: str, temporaries: list[pathlib.Path]) -> int | None:
        """Takes a file for each of `writes`. A source that knows its length gives it."""
        return None

    def call(self, *lent: Any) -> Row | Iterator[Row] | None:
        """None ends a source."""
        raise NotImplementedError

    def finish(self) -> Row | Iterator[Row]:
        return []

    def close(self) -> None:
        """Comes once all that `finish` gave has been sent."""


@dataclass
class NodeType:
    """What the registry gets. The attributes are described in the bindings' `NodeType`."""

    name: str
    schema: str
    signature: str
    is_shardable: bool
    uses_torch: bool
    instance: Callable[[dict[str, Any]], Instance]

    def make(self, keys: str) -> Instance:
        return self.instance(json.loads(keys))


@dataclass(frozen=True)
class Options:
    in_place: bool
    uses_torch: bool
    works_along: Sequence[int] | None


class UserNode(Instance):
    def __init__(
        self, target: Callable[..., Any], own: Signature, options: Options, keys: dict[str, Any]
    ) -> None:
        self.target = target
        self.is_sequence = own.is_sequence
        self.arguments = own.read_keys(keys)
        self.inputs = own.input_forms(keys)
        self.outputs = own.outputs
        self.works_along = options.works_along
        # PyTorch has no read-only tensors.
        self.is_writable = options.in_place or options.uses_torch
        self.packer = Packer(options.uses_torch)
        self.takes_plain_arrays = set(self.inputs) == {ARRAY} and not options.uses_torch
        values = self.arguments.values()
        source = getattr(sys.modules.get(target.__module__), "__file__", None)
        self.reads = [value for value in values if isinstance(value, pathlib.Path)]
        self.reads += [source] if source else []
        self.writes = [value.path for value in values if isinstance(value, Output)]
        self.files: list[BinaryIO] = []
        self.sees_whole_stream = isinstance(target, type) and hasattr(target, "finish")

    def open(self, device: str, temporaries: list[pathlib.Path]) -> int | None:
        self.packer.device = device
        self.files = [open(path, "w+b" if path.is_file() else "wb") for path in temporaries]  # noqa: SIM115
        files = iter(self.files)
        arguments = {
            name: next(files) if isinstance(value, Output) else value
            for name, value in self.arguments.items()
        }
        self.work: Any
        if isinstance(self.target, type):
            self.work = self.target(**arguments)
        else:
            self.work = functools.partial(self.target, **arguments)
        self.items: Iterator[Any] | None = None
        if self.is_sequence:
            self.take_share(0, len(self.work))
            return len(self.work)
        return None

    def take_share(self, start: int, end: int) -> None:
        self.items = map(self.pack_row, map(self.work.__getitem__, range(start, end)))

    def pack_row(self, result: Any) -> Row:
        count = len(self.outputs)
        if count == 1:
            return [self.packer.pack(self.outputs[0], result)]
        if count == 0:
            if result is not None:
                raise wrong_type(result, "None, from a sink")
            return []
        if not isinstance(result, tuple | list) or len(result) != count:
            raise wrong_type(result, f"a tuple of {count}, one for each output")
        return list(map(self.packer.pack, self.outputs, result))

    def pack(self, result: Any) -> Row | Iterator[Row]:
        if result is None and self.sees_whole_stream:
            return []
        return map(self.pack_row, result) if isinstance(result, Iterator) else self.pack_row(result)

    def settle(self, rows: Row | Iterator[Row]) -> Row | Iterator[Row]:
        # Each step is a call of its own, so that no variable here keeps an array and has it copied.
        return self.packer.settle(rows) if isinstance(rows, list) else map(self.packer.settle, rows)

    def next_row(self) -> Row | None:
        if self.items is None:
            result = self.work() if callable(self.work) else iter(self.work)
            is_single = not isinstance(result, Iterator | list)
            self.items = map(self.pack_row, [result] if is_single else result)
        row = next(self.items, None)
        if row is None:
            self.close()
        return None if row is None else self.packer.settle(row)

    def call(self, *lent: Any) -> Row | Iterator[Row] | None:
        if not lent:
            return self.next_row()
        values = lent if self.takes_plain_arrays else map(self.packer.unpack, self.inputs, lent)
        return self.settle(self.pack(self.work(*values)))

    def finish(self) -> Row | Iterator[Row]:
        return self.settle(self.pack(self.work.finish())) if self.sees_whole_stream else []

    def close(self) -> None:
        for file in self.files:
            file.close()


# Every node that this process has marked, by name.
MARKED: dict[str, NodeType] = {}


def type_of(target: object) -> NodeType:
    kind = getattr(target, "__dict__", {}).get(MARK)
    if not isinstance(kind, NodeType):
        raise Refusal(f"{target!r} is not marked with @wcflow.node")
    return kind


@overload
def node(target: Target, /) -> Target: ...


@overload
def node(
    *,
    outputs: int | None = None,
    in_place: bool = False,
    torch: bool = False,
    works_along: int | Sequence[int] | None = None,
    stateless: bool | None = None,
) -> Callable[[Target], Target]: ...


def node(
    target: Target | None = None,
    /,
    *,
    outputs: int | None = None,
    in_place: bool = False,
    torch: bool = False,
    works_along: int | Sequence[int] | None = None,
    stateless: bool | None = None,
) -> Target | Callable[[Target], Target]:
    """Makes a function or a class a node type, under its name. It can still be called as before.

    Its positional arguments are its inputs, and its keyword arguments its keys.

    - `outputs`: how many it has; by default as its annotation says, or else 1.
    - `in_place`: it may change its inputs, which are copied if anything else holds them.
    - `torch`: it gets PyTorch tensors on its device, as it does if it is annotated with them.
    - `works_along`: the only axes that it needs whole, so that it can be given blocks.
    - `stateless`: no result depends on an earlier item, so that it can run in shards. By default
      true of a function and false of a class.
    """

    def mark(target: Target) -> Target:
        name = getattr(target, "__name__", "")
        if not (callable(target) and name.isidentifier()):
            raise TypeError(f"@wcflow.node takes a function or a class with a name, not {target!r}")
        if outputs is not None and outputs < 0:
            raise TypeError(f"{name}: outputs is {outputs}; expected 0 or more")
        try:
            own = Signature(target, outputs)
        except (TypeError, NameError) as error:
            raise TypeError(f"{name}: {error}") from None
        axes = [works_along] if isinstance(works_along, int) else works_along
        options = Options(in_place, torch or own.uses_torch, axes)
        is_stateless = not isinstance(target, type) if stateless is None else stateless
        kind = MARKED[name] = NodeType(
            name=name,
            schema=json.dumps(own.schema(inspect.getdoc(target) or "A node written in Python.")),
            signature=own.describe(),
            # What a sink or a node with files writes, `wcflow merge` cannot join.
            is_shardable=(is_stateless or not own.inputs) and bool(own.outputs) and not own.writes,
            uses_torch=options.uses_torch,
            instance=functools.partial(UserNode, target, own, options),
        )
        setattr(target, MARK, kind)
        return target

    return mark if target is None else mark(target)
