"""Slips of units in plane-wave.jsonnet are named."""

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
