"""Python's exceptions as the command's messages."""

from __future__ import annotations

import os
import traceback

_PACKAGES = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# Frames that say nothing of the user's code.
_OWN_FILES = (
    os.path.join(_PACKAGES, "wcflow", ""),
    os.path.join(_PACKAGES, "wcflow_command", ""),
    "<frozen ",
)


class Refusal(ValueError):
    """Something that wcflow itself refuses. Its text says it all."""


def explain(error: BaseException) -> str:
    """What went wrong, and on further lines where. Those are indented, as messages must be."""
    if isinstance(error, Refusal):
        return str(error)
    *details, summary = "".join(traceback.format_exception_only(error)).strip("\n").split("\n")
    if not isinstance(error, SyntaxError):
        summary, *details = [*details, summary]
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_OWN_FILES)]
    where = "".join(traceback.format_list(own)).splitlines()
    if "read-only" in summary:
        summary += " (to change its input, a node needs @wcflow.node(in_place=True))"
    heading = ["Traceback (most recent call last):"] if where else []
    return "\n  ".join([summary, *details, *heading, *where])
