"""NumPy's masked arrays. What lies under a mask is not data, and no kernel may read it."""

from __future__ import annotations

from typing import Any

import numpy as np


def has_mask(value: Any) -> bool:
    """Whether any element is masked, also in a list of arrays."""
    if isinstance(value, list | tuple):
        return any(map(has_mask, value))
    # Plain arrays do not pay for the import of `numpy.ma`.
    is_subclass = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return is_subclass and bool(np.ma.is_masked(value))


def refuse_masked(**arguments: Any) -> None:
    for name, value in arguments.items():
        if has_mask(value):
            raise ValueError(f"{name} has masked values; replace them first, as with its filled()")


def masked_as_nan(value: Any) -> Any:
    """The same values, with NaN for the masked ones."""
    if not has_mask(value):
        return value
    if isinstance(value, list | tuple):
        return [masked_as_nan(part) for part in value]
    return np.where(np.ma.getmaskarray(value), np.float32("nan"), np.asarray(value))
