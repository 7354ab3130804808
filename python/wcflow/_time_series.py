"""A MintPy project, from its stack to its velocity map."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path as FilePath
from typing import Any

from ._command import Path, run
from ._reports import Report


def _spelt(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(_spelt, value))
    return str(value)


def _line(key: str, value: Any) -> str:
    line = f"mintpy.{key.removeprefix('mintpy.')} = {_spelt(value) or 'no'}"
    if any(sign in line for sign in "\n\r#"):
        raise ValueError(f"settings has {key!r}: {value!r}; a template cannot hold # or a new line")
    return line


def time_series(
    input: Path,
    output: Path | None = None,
    *,
    template: Path | None = None,
    settings: Mapping[str, Any] | None = None,
    norm: str | None = None,
    device: str = "cpu",
    flags: Iterable[Path] = (),
    progress: bool | None = None,
) -> Report:
    """Runs MintPy's steps from `modify_network` to `velocity`, and returns the timers.

    `input` is the folder that holds `inputs/`. The files go to `output`, or else there. In place of
    a `template`, `settings` gives its keys, as in `{"deramp": "linear", "reference.yx": (4, 8)}`.
    """
    if template is not None and settings:
        raise ValueError("give template or settings, not both")
    with tempfile.TemporaryDirectory() as folder:
        if settings:
            template = FilePath(folder) / "settings"
            template.write_text("\n".join(_line(*item) for item in settings.items()), "utf-8")
        return run(
            "time-series.jsonnet",
            flags=flags,
            progress=progress,
            input=input,
            output=input if output is None else output,
            template=template,
            norm=norm,
            device=device,
        )
