"""Reads a node's ports and keys off its function or class."""

from __future__ import annotations

import collections.abc
import inspect
import json
import typing
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from wcflow_command.errors import Refusal

from ._command import to_json
from ._frames import Frame
from ._items import ARRAY, FRAME, TENSOR, TENSOR_SET, Tensor, TensorSet
from ._keys import KeyType, Output, key_type, meaning

_FORMS = {Tensor: TENSOR, TensorSet: TENSOR_SET, Frame: FRAME}
_ITERATORS = (collections.abc.Iterator, collections.abc.Iterable, collections.abc.Generator)
_MAX_PORTS = 100_000


@dataclass
class Key:
    type: KeyType
    schema: dict[str, Any]
    is_required: bool


def _form(hint: Any) -> str:
    return _FORMS.get(hint, ARRAY) if isinstance(hint, type) else ARRAY


def _is_torch(hint: Any) -> bool:
    return getattr(hint, "__module__", "") == "torch" and getattr(hint, "__name__", "") == "Tensor"


def _is_key(parameter: Parameter) -> bool:
    return parameter.kind is Parameter.KEYWORD_ONLY or parameter.default is not Parameter.empty


def _key(parameter: Parameter) -> Key:
    hint = Any if parameter.annotation is Parameter.empty else parameter.annotation
    try:
        kind = key_type(hint)
    except TypeError as error:
        raise TypeError(f"key {parameter.name!r}: {error}") from None
    schema = kind.schema | {"description": meaning(hint)}
    default = getattr(parameter.default, "value", parameter.default)
    if isinstance(default, bool | int | float | str | list | tuple | dict):
        try:
            schema["default"] = json.loads(to_json(default))
        except (TypeError, ValueError):
            # Such as infinity, which JSON lacks.
            schema["default"] = repr(default)
    return Key(kind, schema, parameter.default is Parameter.empty)


def _method(kind: type, name: str) -> inspect.Signature | None:
    """The signature of a method that the class defines, without `self`."""
    if not any(name in vars(base) for base in kind.__mro__[:-1]):
        return None
    signature = inspect.signature(getattr(kind, name), eval_str=True)
    return signature.replace(parameters=list(signature.parameters.values())[1:])


class Signature:
    """The ports and keys of a node."""

    def __init__(self, target: Callable[..., Any], outputs: int | None) -> None:
        own = inspect.signature(target, eval_str=True)
        parameters = list(own.parameters.values())
        # A class whose items can be counted and picked is a source that shards can split.
        self.is_sequence = False
        if isinstance(target, type):
            keys = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            inputs, result = self._read_class(target)
        else:
            keys = list(filter(_is_key, parameters))
            inputs = [p for p in parameters if not _is_key(p) and p.kind is not p.VAR_KEYWORD]
            result = own.return_annotation
        self.keys = {parameter.name: _key(parameter) for parameter in keys}
        self.writes = any(key.type.convert is Output for key in self.keys.values())
        self.takes_any_key = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.inputs = [_form(p.annotation) for p in inputs]
        # With `*images`, the last form stands for all further inputs.
        self.is_variadic = any(p.kind is p.VAR_POSITIONAL for p in inputs)
        if typing.get_origin(result) in _ITERATORS:
            result = typing.get_args(result)[0]
        parts = typing.get_args(result) if typing.get_origin(result) is tuple else (result,)
        self.uses_torch = any(map(_is_torch, [*(p.annotation for p in inputs), *parts]))
        self.outputs = self._read_outputs(parts, outputs)
        if not self.inputs and not self.outputs:
            raise TypeError("it has neither an input nor an output")

    def _read_class(self, kind: type) -> tuple[list[Parameter], Any]:
        if call := _method(kind, "__call__"):
            finish = _method(kind, "finish")
            result = call.return_annotation
            if finish and result in (None, Parameter.empty):
                result = finish.return_annotation
            return [p for p in call.parameters.values() if not _is_key(p)], result
        self.is_sequence = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
        if source := _method(kind, "__getitem__" if self.is_sequence else "__iter__"):
            return [], source.return_annotation
        raise TypeError("a class needs __call__, __iter__, or __len__ and __getitem__")

    def _read_outputs(self, parts: tuple[Any, ...], count: int | None) -> list[str]:
        # Without an annotation, a node gives the kind of item that it takes.
        usual = self.inputs[0] if self.inputs else ARRAY
        forms = [usual if own is Parameter.empty else _form(own) for own in parts if own is not ...]
        if count is None and ... in parts:
            raise TypeError("say how many outputs it has, with outputs=")
        if count is None:
            return [] if parts == (None,) else forms
        return forms if len(forms) == count else forms[:1] * count

    def schema(self, description: str) -> dict[str, Any]:
        properties: dict[str, Any] = {name: key.schema for name, key in self.keys.items()}
        if self.is_variadic:
            count = {"default": 2, "description": "The number of inputs."}
            properties.setdefault("multiplicity", count)
        if {ARRAY, TENSOR} & set(self.outputs):
            properties.setdefault("tag", {"description": "Replaces the metadata's `tag`."})
            properties.setdefault("datapath_format", {"description": "Makes its `datapath`."})
        schema = {"type": "object", "description": description, "properties": properties}
        required = [name for name, key in self.keys.items() if key.is_required]
        others: dict[str, Any] = {"additionalProperties": {}} if self.takes_any_key else {}
        return schema | {"required": required} | others

    def describe(self) -> str:
        inputs, outputs = (
            ", ".join(TENSOR if form == ARRAY else form for form in forms)
            for forms in (self.inputs, self.outputs)
        )
        inputs += ", ..." * self.is_variadic
        if inputs and outputs:
            return f"{inputs} -> {outputs}"
        return f"takes {inputs}" if inputs else f"gives {outputs}"

    def read_keys(self, given: dict[str, Any]) -> dict[str, Any]:
        """The keyword arguments, from a graph's keys."""
        arguments = dict(given) if self.takes_any_key else {}
        for name, key in self.keys.items():
            if name in given:
                arguments[name] = key.type.read(name, given[name])
            elif key.is_required:
                raise Refusal(f'key "{name}" is required')
        return arguments

    def input_forms(self, given: dict[str, Any]) -> list[str]:
        if not self.is_variadic:
            return self.inputs
        count = key_type(int).read("multiplicity", given.get("multiplicity", 2))
        *fixed, further = self.inputs
        least = max(len(fixed), 1)
        if not least <= count <= _MAX_PORTS:
            raise Refusal(f'key "multiplicity" is {count}; expected {least} to {_MAX_PORTS}')
        return fixed + [further] * (count - len(fixed))
