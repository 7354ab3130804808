"""Slips of units and lost samples in plane-wave.jsonnet are named."""

import numpy as np
import pytest
from samples import job


def test_angles_in_degrees_are_refused(cli):
    assert "radians" in cli.refuses("run", *job("plane-wave", angles=[-18, 0, 18]))


@pytest.mark.parametrize(
    ("slip", "cause"), [({}, ""), ({"z": [5, 10, 11]}, "in metres"), ({"t0": 10}, "in seconds")]
)
def test_a_grid_that_reads_no_sample_gives_the_likely_cause(slip, cause, cli):
    said = cli.start("run", "-q", *job("plane-wave", **slip)).communicate()[1]
    assert cause in said and bool(said) == bool(cause)


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_a_sample_that_is_nan_is_named(dtype, device, cli):
    rf = np.load("rf.npz")["rf"].astype(dtype)
    rf[2, 5, 1, 200] = np.nan
    np.savez("rf.npz", rf=rf)
    assert "rf[2, 5, 1, 200] is NaN" in cli.refuses("run", *job("plane-wave"), "--device", device)
