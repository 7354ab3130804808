"""The functions read their inputs where they lie.

Each call is made in a new process, whose peak of resident memory counts Rust's copies too.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

LARGE = 64 << 20


def status_bytes(key):
    return 1024 * int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def large(dtype, *shape):
    """Made without a temporary, which would raise the peak beforehand."""
    array = np.ones(LARGE // np.dtype(dtype).itemsize, dtype)
    return array.reshape(*shape, -1)


def call_of(name):
    import wcflow

    if name in ("das", "strided das"):
        x = large("complex64", 16, 64, 2)
        x = x[..., ::-1] if name == "strided das" else x
        tables = [np.ones(shape, "f4") for shape in [(64, 3), (9, 3), (2, 9), (2, 9)]]
        return lambda: wcflow.das(x, *tables)
    if name == "rebaseline":
        x = large("float32", 4096)
        return lambda: wcflow.rebaseline(x, out=x)[:0]
    if name == "truncate_rank":
        x = large("float32", 8)
        return lambda: wcflow.truncate_rank(x, 1)
    if name == "invert_network":
        y, design = large("float32", 64), np.ones((64, 1))
        return lambda: wcflow.invert_network(design, design, y, [1.0])[0]
    if name == "insar_mask":
        offsets = large("float64", 2048)
        return lambda: wcflow.insar_mask([], [], None, None, offsets, offsets)
    field = large("complex128", 1, 16, 512)
    grid = {"f": [1.0], "x": np.arange(512.0), "y": np.arange(512.0)}
    return lambda: wcflow.outer_dot(dict.fromkeys(["Ex", "Ey", "Hx", "Hy"], field) | grid)


def extra_memory(name, monkeypatch):
    """What a call takes beside its result, in sizes of its input."""
    monkeypatch.setenv("WCFLOW_THREADS", "1")
    return json.loads(subprocess.check_output([sys.executable, __file__, name])) / LARGE


@pytest.mark.parametrize(
    "name", ["das", "rebaseline", "truncate_rank", "invert_network", "insar_mask", "outer_dot"]
)
def test_a_call_copies_no_input(name, monkeypatch):
    assert extra_memory(name, monkeypatch) < 0.5


def test_the_measure_sees_a_copy(monkeypatch):
    assert extra_memory("strided das", monkeypatch) > 0.9


if __name__ == "__main__":
    call = call_of(sys.argv[1])
    before = status_bytes("VmRSS")
    result = call()
    print(status_bytes("VmHWM") - before - result.nbytes)
