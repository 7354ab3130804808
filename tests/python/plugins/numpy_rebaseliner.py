"""Rebaseliner with its default keys, in NumPy."""

import numpy as np
import wcflow


@wcflow.node(works_along=-1)
def Rebaseliner(image):
    """Subtracts the line through the two ends of each region."""
    # One zero alone is inside a region, as it is at a line's end.
    is_zero = np.pad(image == 0, [(0, 0)] * (image.ndim - 1) + [(1, 1)])
    is_gap = is_zero[..., 1:-1] & (is_zero[..., :-2] | is_zero[..., 2:])
    ticks = np.arange(image.shape[-1])
    first = np.maximum.accumulate(np.where(is_gap, ticks + 1, 0), -1).clip(max=ticks[-1])
    last = np.minimum.accumulate(np.where(is_gap, ticks - 1, ticks[-1])[..., ::-1], -1)[..., ::-1]
    start = np.take_along_axis(image, first, -1)
    slope = (np.take_along_axis(image, last, -1) - start) / np.float32((last - first).clip(1))
    line = start + slope * np.float32(ticks - first)
    return np.where(is_gap | (last == first), image, image - line)
