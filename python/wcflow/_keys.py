"""A Python node's keys: their schema, and their values from JSON, both by their annotations."""

from __future__ import annotations

import enum
import json
import pathlib
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, BinaryIO, Literal, Union

from wcflow_command.errors import Refusal

OutputFile = Annotated[BinaryIO, "output"]
"""For a key that names a file to write. The node gets it open, and the run gives it its name."""


@dataclass(frozen=True)
class Output:
    """The value of an `OutputFile` key, until the file is open."""

    path: str


@dataclass(frozen=True)
class KeyType:
    expected: str
    schema: dict[str, Any]
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value

    def read(self, name: str, value: Any) -> Any:
        if not self.accepts(value):
            raise Refusal(f'key "{name}" is {json.dumps(value)[:200]}; expected {self.expected}')
        return self.convert(value)


def _plain(expected: str, name: str, kinds: tuple[type, ...], make: Callable[..., Any]) -> KeyType:
    return KeyType(expected, {"type": name}, lambda value: type(value) in kinds, make)


_PLAIN: dict[Any, KeyType] = {
    Any: KeyType("anything", {}, lambda _: True),
    type(None): KeyType("null", {"type": "null"}, lambda value: value is None),
    bool: _plain("true or false", "boolean", (bool,), bool),
    int: _plain("a whole number", "integer", (int,), int),
    float: _plain("a number", "number", (int, float), float),
    str: _plain("a string", "string", (str,), str),
    pathlib.Path: _plain("a string", "string", (str,), pathlib.Path),
    OutputFile: _plain("a string", "string", (str,), Output),
}


def _one_of(choices: Sequence[Any], convert: Callable[[Any], Any]) -> KeyType:
    expected = "one of " + ", ".join(map(json.dumps, choices))
    return KeyType(expected, {"enum": list(choices)}, lambda value: value in choices, convert)


def _either(choices: list[KeyType]) -> KeyType:
    return KeyType(
        " or ".join(own.expected for own in choices),
        {"anyOf": [own.schema for own in choices]},
        lambda value: any(own.accepts(value) for own in choices),
        lambda value: next(own for own in choices if own.accepts(value)).convert(value),
    )


def _list_of(item: KeyType, container: Callable[[Any], Any]) -> KeyType:
    return KeyType(
        f"a list, each item {item.expected}",
        {"type": "array", "items": item.schema},
        lambda value: isinstance(value, list) and all(map(item.accepts, value)),
        lambda value: container(map(item.convert, value)),
    )


def _tuple_of(items: list[KeyType]) -> KeyType:
    def accepts(value: Any) -> bool:
        fits = isinstance(value, list) and len(value) == len(items)
        return fits and all(own.accepts(x) for own, x in zip(items, value, strict=True))

    return KeyType(
        f"a list of {', '.join(own.expected for own in items)}",
        {"type": "array"},
        accepts,
        lambda value: tuple(own.convert(x) for own, x in zip(items, value, strict=True)),
    )


def _object_of(item: KeyType) -> KeyType:
    return KeyType(
        f"an object, each value {item.expected}",
        {"type": "object", "additionalProperties": item.schema},
        lambda value: isinstance(value, dict) and all(map(item.accepts, value.values())),
        lambda value: {name: item.convert(own) for name, own in value.items()},
    )


def key_type(hint: Any) -> KeyType:
    """Raises `TypeError` for an annotation that JSON cannot give."""
    origin = typing.get_origin(hint) or hint
    parts = typing.get_args(hint)
    if hint in _PLAIN:
        return _PLAIN[hint]
    if origin is Annotated:
        return key_type(parts[0])
    if origin is Literal:
        return _one_of(parts, lambda value: value)
    if isinstance(origin, enum.EnumMeta):
        return _one_of([member.value for member in hint], hint)
    if origin in (Union, types.UnionType):
        return _either([key_type(part) for part in parts])
    if origin is tuple and parts and parts[-1] is not ...:
        return _tuple_of([key_type(part) for part in parts])
    if origin in (list, tuple, Sequence):
        return _list_of(key_type(parts[0] if parts else Any), tuple if origin is tuple else list)
    if origin in (dict, Mapping):
        return _object_of(key_type(parts[1] if parts else Any))
    raise TypeError(f"JSON cannot give a {hint}")


def meaning(hint: Any) -> str:
    """The text in `Annotated[float, "The least value."]`."""
    if hint == OutputFile:
        return "A file to write."
    notes = typing.get_args(hint)[1:] if typing.get_origin(hint) is Annotated else ()
    return " ".join(note for note in notes if isinstance(note, str))
