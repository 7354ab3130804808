"""The kernels that are one node on plain arrays."""

from __future__ import annotations

import enum
from typing import Any

from ._arrays import Array, Call


class Algorithm(enum.Enum):
    """Which kernel `das` runs, by ffdas's names. 3 is reserved there too."""

    DEFAULT = 0
    ALG1 = 1
    ALG2 = 2
    ALG3 = 3
    ALG4 = 4


def call_node(
    kind: str, inputs: dict[str, Array], device: object, out: Array = None, **keys: Any
) -> Array:
    """`inputs` are in the order of the node's ports."""
    first_name, first = next(iter(inputs.items()))
    call = Call(first_name, first, device)
    how = call.how(**keys)
    lent = [call.lend(name, array) for name, array in inputs.items()]
    is_spare = out is first and not getattr(out, "requires_grad", False)
    if is_spare and len(inputs) == 1 and call.device == "cpu":
        [result] = call.run("node_in_place", how, kind, *lent)
    else:
        [result] = call.run("tensor_node", how, kind, lent)
    return call.result(result, out)


def rebaseline(
    tensor: Array,
    dim: int = -1,
    consequtive_zeros: int = 2,
    min_roi_size: int = 1,
    shrink_size: int = 0,
    remove_small: bool = False,
    remove_negative: bool = False,
    *,
    out: Array = None,
    device: object = None,
) -> Array:
    """Subtracts from each region along `dim` the line through its ends.

    It is the node Rebaseliner, and Wire-Cell's `rebaseline_zero`. With `out=tensor` it works in
    place, as the node does.
    """
    return call_node(
        "Rebaseliner",
        {"tensor": tensor},
        device,
        out,
        dim=dim,
        consequtive_zeros=consequtive_zeros,
        min_roi_size=min_roi_size,
        shrink_size=shrink_size,
        remove_small=remove_small,
        remove_negative=remove_negative,
    )


def das(
    x: Array,
    srcpos: Array,
    dstpos: Array,
    offsets: Array,
    weights: Array,
    *,
    srcdir: Array = None,
    wavenum: float = 0.0,
    algorithm: object = "DEFAULT",
    use_fp16: bool = False,
    channels_trailing: bool = False,
    out: Array = None,
    device: object = None,
) -> Array:
    """Delay-and-sum beamforming of `([batch,] channels, events, samples)`, as `ffdas.das`."""
    return das_sparse(
        *(x, srcpos, dstpos, offsets, weights, None),
        srcdir=srcdir,
        wavenum=wavenum,
        algorithm=algorithm,
        use_fp16=use_fp16,
        channels_trailing=channels_trailing,
        out=out,
        device=device,
    )


def das_sparse(
    x: Array,
    srcpos: Array,
    dstpos: Array,
    offsets: Array,
    weights: Array,
    sparse_indices: Array,
    *,
    srcdir: Array = None,
    wavenum: float = 0.0,
    algorithm: object = "DEFAULT",
    use_fp16: bool = False,
    channels_trailing: bool = False,
    out: Array = None,
    device: object = None,
) -> Array:
    """Like `das`, with each target's own list of events, as `ffdas.das_sparse`."""
    optional = {"srcdir": srcdir, "sparse_indices": sparse_indices}
    extra = {name: array for name, array in optional.items() if array is not None}
    return call_node(
        "DAS",
        dict(x=x, srcpos=srcpos, dstpos=dstpos, offsets=offsets, weights=weights, **extra),
        device,
        out,
        extra=list(extra),
        wavenum=wavenum,
        algorithm=getattr(algorithm, "name", algorithm),
        use_fp16=use_fp16,
        channels_trailing=channels_trailing,
    )


def truncate_rank(
    x: Array, start: int, stop: int | None = None, *, out: Array = None, device: object = None
) -> Array:
    """Keeps singular components `start` to `stop - 1` of the first axis by the rest, as ffdas."""
    return call_node("TruncateRank", {"x": x}, device, out, start=start, stop=stop)
