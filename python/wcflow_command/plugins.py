"""Finds the nodes of `--plugin`. It imports nothing for a name that is Wire-Cell's."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from .errors import Refusal, explain

ENTRY_POINTS = "wcflow.nodes"
# The attribute in which `@wcflow.node` leaves its description.
MARK = "__wcflow_node__"


def nodes_in(loaded: object) -> list[Any]:
    """The descriptions of a module's nodes, or of the one node that this is."""
    members = vars(loaded).values() if isinstance(loaded, ModuleType) else [loaded]
    attributes = (getattr(member, "__dict__", {}) for member in list(members) if callable(member))
    return [own[MARK] for own in attributes if MARK in own]


def import_file(path: str) -> ModuleType:
    if not os.path.isfile(path):
        raise Refusal("there is no such file")
    path = os.path.abspath(path)
    name = os.path.basename(path).removesuffix(".py")
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != path:
        name = f"wcflow_plugin_{name}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    look_in(os.path.dirname(path))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def look_in(folder: str) -> None:
    """After all other folders, so that a file there hides no library."""
    if folder not in sys.path:
        sys.path.append(folder)


def is_module(name: str) -> bool:
    if not all(part.isidentifier() for part in name.split(".")):
        return False
    top = name.partition(".")[0]
    if os.path.isfile(f"{top}.py") or os.path.isdir(top):
        look_in(os.getcwd())
    spec = importlib.util.find_spec(top)
    # Any folder counts as a package, such as one that holds a plugin of Wire-Cell's.
    return spec is not None and (spec.origin is not None or top != name)


def find(name: str) -> list[object]:
    """The modules and nodes that a name stands for."""
    if name.endswith(".py"):
        return [import_file(name)]
    entries = importlib.metadata.entry_points(group=ENTRY_POINTS, name=name)
    if entries:
        return [entry.load() for entry in entries]
    return [importlib.import_module(name)] if is_module(name) else []


def load(names: Iterable[str], installed: bool) -> list[Any]:
    """The node types of these plugins. Of two with one name, the later wins."""
    entries = importlib.metadata.entry_points(group=ENTRY_POINTS) if installed else []
    types = {}
    for name in dict.fromkeys([*(entry.name for entry in entries), *names]):
        try:
            nodes = [node for loaded in find(name) for node in nodes_in(loaded)]
        except (Exception, SystemExit) as error:
            raise Refusal(f'plugin "{name}": {explain(error)}') from error
        if not nodes and name.endswith(".py"):
            raise Refusal(f'plugin "{name}": it has nothing marked with @wcflow.node')
        types.update({node.name: node for node in nodes})
    return list(types.values())
