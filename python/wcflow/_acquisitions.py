"""Ultrasound recordings, and their images."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import threads, to_host
from ._command import Path, run, to_json
from ._warnings import warnings_of


@dataclass
class Acquisition:
    """Channel data with their probe and transmits. Units are SI; what a file lacks is None."""

    data: NDArray[Any]
    """(frames, transmits, channels, samples): real RF, or complex IQ."""
    elements: NDArray[Any]
    """(channels, 3)."""
    transmits: list[dict[str, Any]]
    """Each has `wave`, `t0` and `delay`; docs/beamforming.md lists the kinds of wave."""
    fs: float
    fc: float | None = None
    sound_speed: float | None = None
    frame_rate: float | None = None
    bandwidth: float | None = None
    normals: NDArray[Any] | None = None
    """(channels, 3); by default +z."""
    mixing_time: float = 0.0
    """For IQ, the time of sample 0 on the clock that it was mixed down by."""
    format: str | None = None


def read_acquisition(
    path: Path,
    *,
    dataset: str | None = None,
    frames: Sequence[int] | None = None,
    transmits: Sequence[int] | None = None,
    sound_speed: float | None = None,
) -> Acquisition:
    """Reads a UFF, PICMUS, zea, MUST or Verasonics file, or its frames `[first, stop]`.

    `sound_speed` replaces the file's.
    """
    chosen = None if transmits is None else list(transmits)
    choice = to_json({"dataset": dataset, "frames": frames, "transmits": chosen})
    with warnings_of(_native):
        contents = _native.read_acquisition(os.fspath(path), choice, sound_speed, threads())
    fields = json.loads(contents.pop("description"))
    fields |= {name: np.array(fields[name]) for name in ("elements", "normals")}
    fields["sound_speed"] = sound_speed or fields["sound_speed"]
    return Acquisition(**contents, **fields)


def beamform(
    input: Path | Acquisition,
    *,
    device: object = "cpu",
    flags: Iterable[Path] = (),
    progress: bool | None = None,
    **arguments: Any,
) -> dict[str, NDArray[Any]]:
    """Runs `beamform.jsonnet` with these arguments, and returns its arrays by name."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(input, Acquisition):
            description = {key: value for key, value in vars(input).items() if key != "data"}
            if input.normals is None:
                description["normals"] = [[0, 0, 1]] * len(input.elements)
            arguments["description"] = description
            data = to_host("data", input.data)
            input = os.path.join(folder, "data.npy")
            np.save(input, data)
        output = os.path.join(folder, "images.npz")
        words = [f"--device={device}", f"--threads={threads()}", *flags]
        run(
            "beamform.jsonnet",
            flags=words,
            progress=progress,
            input=input,
            output=output,
            **arguments,
        )
        with np.load(output) as arrays:
            return dict(arrays)
