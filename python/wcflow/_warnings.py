"""Raises the warnings of the command and of the kernels in Python."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

# The frames between a warning and the user's call.
_OWN_FILES = (os.path.dirname(__file__) + os.sep, inspect.getfile(contextmanager))


class WcflowWarning(UserWarning):
    """A warning of a run or a call that went on."""


def warn(texts: Iterable[str]) -> None:
    """Blames the user's line, by which Python filters warnings and leaves out repeats."""
    level = 1
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_OWN_FILES):
        frame = frame.f_back
        level += 1
    for text in texts:
        warnings.warn(text, WcflowWarning, stacklevel=level)


@contextmanager
def warnings_of(native: Any) -> Iterator[None]:
    """Raises what an extension module warns of within the block, even if the block fails."""
    try:
        yield
    finally:
        warn(native.take_warnings())
