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
from ._masks import refuse_masked
from ._warnings import warnings_of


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
    tags: set[str] = field(default_factory=set)
    """Of the whole frame. Files do not keep them."""


def _block(samples: Any, channels: Any, tbin: int, tag: str, summary: Any) -> Block:
    summary = None if summary is None else np.array(summary)
    return Block(samples, np.array(channels, np.int32), tbin, tag, summary)


def unpack_frame(fields: dict[str, Any]) -> Frame:
    """From the form that the extension modules give."""
    fields["blocks"] = [_block(**own) for own in fields["blocks"]]
    for label, rows in fields["masks"].items():
        fields["masks"][label] = np.array(rows, np.int32).reshape(-1, 3)
    return Frame(**fields)


def read_frames(path: Path, tags: Sequence[str] | None = None) -> Iterator[Frame]:
    """The events of a frame file, one at a time: their untagged blocks, and `tags` or else all."""
    keys = {"inname": path, "tags": tags, "all_tags": tags is None}
    with warnings_of(_native):
        reader = _native.FrameReader(to_json(keys), threads())

    def read() -> Any:
        with warnings_of(_native):
            return reader.read()

    return map(unpack_frame, iter(read, None))


def _lend_block(block: Block) -> dict[str, Any]:
    refuse_masked(tbin=block.tbin)
    samples = cast(to_host("samples", block.samples), "float32")
    channels = to_host("channels", block.channels).tolist()
    summary = None if block.summary is None else to_host("summary", block.summary).tolist()
    return dict(samples=samples, channels=channels, tbin=block.tbin, tag=block.tag, summary=summary)


def pack_frame(frame: Frame) -> dict[str, Any]:
    """To the form that the extension modules take."""
    refuse_masked(ident=frame.ident, time=frame.time, tick=frame.tick)
    masks = {
        label: to_host(f"masks[{label!r}]", rows).tolist() for label, rows in frame.masks.items()
    }
    blocks = [_lend_block(block) for block in frame.blocks]
    return vars(frame) | {"blocks": blocks, "masks": masks, "tags": set(frame.tags)}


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
    refuse_masked(**options)
    with warnings_of(_native):
        writer = _native.FrameWriter(to_json(keys | options), threads())
    complete = False
    try:
        for frame in itertools.chain(first, frames):
            if new := {block.tag for block in frame.blocks} - set(tags):
                raise ValueError(f"event {frame.ident} has the tags {new}, which the first lacks")
            with warnings_of(_native):
                writer.write(pack_frame(frame))
        complete = True
    finally:
        with warnings_of(_native):
            writer.close(complete)
