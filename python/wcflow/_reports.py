"""A run's timers, and their table."""

from __future__ import annotations

import json
from typing import Any, TypedDict, cast

from . import _native


class Report(TypedDict):
    """The timers of a run, as `--report` writes them. A notebook shows them as their table."""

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


class _ShownReport(dict[str, Any]):
    def _repr_html_(self) -> str:
        return _native.show_report(json.dumps(self), True)

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(table(cast(Report, self)))


def read_report(text: str) -> Report:
    return cast(Report, _ShownReport(json.loads(text)))


def table(report: Report, other: Report | None = None) -> str:
    """The table that the command prints. With `other`, the two runs side by side."""
    if other is None:
        return _native.show_report(json.dumps(report), False)
    return _native.compare_reports(json.dumps(report), json.dumps(other))
