"""Fusion changes only rounding, and only where every neighbour agrees."""

import json
from pathlib import Path

import numpy as np
import pytest
from samples import job


def fused(cli, *words):
    cli("run", *words, "--report", "r.json")
    return {
        node["name"] for node in json.loads(Path("r.json").read_text())["nodes"] if "fused" in node
    }


# The transforms of these have an even and an odd length.
@pytest.mark.parametrize("nticks", [400, 1001])
def test_shared_spectra_give_the_same_images(nticks, cli):
    words = job("adc-to-spng", input="", nticks=nticks)
    words += ["--tap", "u_gauss=u.npz", "--tap", "w_gauss=w.npz"]
    assert fused(cli, *words) == {f"{v}_decon" for v in ("u", "v", "w0", "w1")} | {"w_faces"} | {
        f"{v}_gauss" for v in "uvw"
    }
    got = [np.load(f"{view}.npz")["out0"] for view in "uw"]
    assert fused(cli, *words, "--no-fuse") == set()
    for image, view in zip(got, "uw", strict=True):
        want = np.load(f"{view}.npz")["out0"]
        # In electrons; the noise is about a hundred.
        np.testing.assert_allclose(image, want, 0, 2)


@pytest.mark.parametrize(
    "words",
    [
        ["--tap", "w0_decon=x.npz"],
        ["--tap", "w_faces=x.npz"],
        ["--set", 'KernelConvolve:w_gauss.axis=[{"dft":false,"padding":"none"},{"crop":400}]'],
    ],
)
def test_one_neighbour_that_needs_samples_undoes_its_group_alone(words, cli):
    assert fused(cli, *job("adc-to-spng"), *words) == {"u_decon", "u_gauss", "v_decon", "v_gauss"}
