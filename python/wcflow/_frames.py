"""Wire-Cell's frame files."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import cast, threads, to_host
from ._command import Path, to_json


@dataclass
class Block:
    """Traces of one length, start and tag."""

    samples: NDArray[Any]
    """(channels, ticks); float32 when read."""
    channels: NDArray[Any]
    tbin: int = 0
    """The tick of the first column."""
    tag: str = ""
    summary: NDArray[Any] | None = None


@dataclass
class Frame:
    """One event. Times are in ns."""

    ident: int
    blocks: list[Block]
    time: float = 0.0
    tick: float = 500.0
    masks: dict[str, NDArray[Any]] = field(default_factory=dict)
    """By label, rows of a channel, its first masked tick and one past its last."""


def read_frames(path: Path, tags: Sequence[str] | None = None) -> Iterator[Frame]:
    """The events of a frame file, one at a time: their untagged blocks, and `tags` or else all."""
    keys = {"inname": path, "tags": tags, "all_tags": tags is None}
    reader = _native.FrameReader(to_json(keys), threads())

    def block(samples: Any, channels: Any, tbin: int, tag: str, summary: Any) -> Block:
        summary = None if summary is None else np.array(summary)
        return Block(np.asarray(samples), np.array(channels, np.int32), tbin, tag, summary)

    def frame(ident: int, time: float, tick: float, blocks: Any, masks: Any) -> Frame:
        masks = {label: np.array(rows, np.int32).reshape(-1, 3) for label, rows in masks.items()}
        return Frame(ident, list(itertools.starmap(block, blocks)), time, tick, masks)

    return itertools.starmap(frame, iter(reader.read, None))


def _lend(block: Block) -> tuple[Any, ...]:
    summary = None if block.summary is None else to_host(block.summary).tolist()
    samples = cast(to_host(block.samples), "float32")
    return samples, to_host(block.channels).tolist(), block.tbin, block.tag, summary


def write_frames(
    path: Path, frames: Iterable[Frame], *, digitize: bool = False, compression: int = 1
) -> None:
    """Writes a frame file, which appears only once it is whole. `digitize` stores int16.

    Every frame must keep to the tags of the first.
    """
    frames = iter(frames)
    first = list(itertools.islice(frames, 1))
    tags = list(dict.fromkeys(block.tag for frame in first for block in frame.blocks))
    # Wire-Cell's readers expect untagged traces under `*`.
    keys = {"outname": path, "tags": ["*"] if tags == [""] else tags}
    options = {"digitize": digitize, "compression": compression}
    writer, complete = _native.FrameWriter(to_json(keys | options), threads()), False
    try:
        for frame in itertools.chain(first, frames):
            if new := {block.tag for block in frame.blocks} - set(tags):
                raise ValueError(f"event {frame.ident} has the tags {new}, which the first lacks")
            masks = {label: to_host(rows).tolist() for label, rows in frame.masks.items()}
            blocks = list(map(_lend, frame.blocks))
            writer.write((frame.ident, frame.time, frame.tick, blocks, masks))
        complete = True
    finally:
        writer.close(complete)
