"""The inversion's norms, names and messages, and the mask in a product."""

import shutil
import signal
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import wcflow
from projects import EVERY, REFERENCE, WAVELENGTH, read, write_project
from samples import JOBS, arguments, arrays, assert_same, job
from scipy.optimize import linprog

STACK = "site/inputs/ifgramStack.h5"
RADIANS = -4 * np.pi / WAVELENGTH
GROUP = "science/LSAR/RIFG/swaths/frequencyA/interferogram"


@pytest.fixture
def truth(cli):
    truth = write_project("site", shape=(6, 7), chunks=True)
    with h5py.File(STACK, "a") as file:
        file.attrs.update(REF_Y=str(REFERENCE[0]), REF_X=str(REFERENCE[1]))
    return truth


def invert(cli, output="out", input=STACK, **more):
    """What the run says."""
    process = cli.start("run", *arguments("inversion.jsonnet", input=input, output=output, **more))
    said = process.communicate()[1]
    assert process.returncode == 0, said
    return said


def change(how):
    with h5py.File(STACK, "a") as file:
        file["unwrapPhase"][...] = how(file["unwrapPhase"][()])


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_l1_sees_through_an_unwrapping_error(device, cli, truth):
    invert(cli, "clean")

    def one_pair_off(phase):
        for pair in range(len(phase)):
            phase[pair].flat[pair] += 2 * np.pi * (divmod(pair, 7) != REFERENCE)
        return phase

    change(one_pair_off)
    invert(cli, "l1", norm="L1", weight_func="no", device=device)
    invert(cli, "l2", weight_func="no", date_residuals="true")
    clean, l1, l2 = (read(f"{own}/timeseries.h5", "timeseries") for own in ("clean", "l1", "l2"))
    assert abs(l1 - clean).max() < 1e-6 and abs(l2 - clean).max() > 5e-3
    misfit = read("l2/timeseriesMisfit.h5", "timeseries")
    assert misfit[:, 1, 3].argmax() in truth.pairs[10]


@pytest.mark.parametrize("weights", ["no", "coh"])
def test_l1_is_as_good_as_a_linear_program(weights, cli, truth):
    rng = np.random.default_rng(1)
    change(lambda phase: phase + rng.standard_t(2, phase.shape))
    gaps = rng.random(read(STACK, "coherence").shape) < 0.3
    gaps[(EVERY, *REFERENCE)] = False
    change(lambda phase: np.where(gaps, np.nan, phase))
    invert(cli, norm="L1", weight_func=weights, min_redundancy=0)
    phase, coherence = read(STACK, "unwrapPhase"), read(STACK, "coherence")
    series = RADIANS * read("out/timeseries.h5", "timeseries").astype(float)
    dates = np.eye(len(series))
    for pixel in set(np.ndindex(6, 7)) - {REFERENCE}:
        used = ~gaps[(EVERY, *pixel)]
        y = (phase[(EVERY, *pixel)] - phase[(EVERY, *REFERENCE)])[used]
        sizes = np.sqrt(coherence[(used, *pixel)]) if weights == "coh" else np.ones(len(y))
        design = (dates[truth.pairs[:, 1]] - dates[truth.pairs[:, 0]])[used]
        # The dual: the best flow round the network within the weights.
        best = linprog(-y, A_eq=design.T, b_eq=0 * dates[0], bounds=np.c_[-sizes, sizes])
        assert sizes @ abs(y - design @ series[(EVERY, *pixel)]) == pytest.approx(
            -best.fun, abs=1e-3
        )


def test_a_run_says_how_many_pixels_it_solved_or_why_none(cli, truth):
    assert "solved 41 of 42 pixels" in invert(cli)
    said = invert(cli, min_redundancy=4)
    assert "none of 42 pixels" in said and truth.names[-1] in said


def test_a_stack_that_is_referenced_already_gives_no_warning(cli, truth):
    change(lambda phase: phase - phase[(EVERY, *REFERENCE, None, None)])
    assert "warning" not in invert(cli)


def test_other_stacks_and_named_outputs_leave_the_displacement(cli, truth):
    for name in ("tropoStack.h5", "setStack.h5"):
        invert(cli, input=shutil.copy(STACK, name))
    invert(cli, names="a.h5,b.h5,c.h5")
    names = {path.name for path in Path("out").iterdir()}
    assert {"tropo.h5", "tides.h5", "c.h5"} <= names and len(names) == 9
    assert "timeseries.h5" not in names


def test_the_projects_water_mask_is_found_from_another_folder(cli, truth):
    Path("t.cfg").write_text(
        "mintpy.networkInversion.waterMaskFile = auto\nmintpy.networkInversion.maskDataset = none"
    )
    assert "no waterMask.h5" in invert(cli, template="t.cfg")
    with h5py.File("site/waterMask.h5", "w") as file:
        file["waterMask"] = np.arange(42).reshape(6, 7) > 9
    assert "solved 31 of 42" in invert(cli, template="t.cfg")
    assert arrays("out")["timeseries.h5", "@mintpy.networkInversion.maskDataset"] == "None"


def write_product(dtype=np.uint32):
    """An RIFG of 3 by 5 looks, in a folder of its own."""
    Path("product").mkdir()
    with h5py.File("product/RIFG.h5", "w") as file:
        file.attrs["mission_name"] = "NISAR"
        group = file.create_group(GROUP)
        group["zeroDopplerTime"] = (1 + 3 * np.arange(30)) / 1520
        group["slantRange"] = 9e5 + 3.0 * (2 + 5 * np.arange(14))
        group["HH/wrappedInterferogram"] = np.arange(420, dtype="c8").reshape(30, 14)
        if dtype:
            mask = group.create_dataset("mask", (30, 14), dtype, chunks=(8, 8), compression="gzip")
            mask.attrs["_FillValue"] = 255
    values = JOBS["insar-mask"][0] | {"product": "product/RIFG.h5", "block_rows": 3}
    return ["run", *arguments("insar-mask.jsonnet", **values)]


@pytest.mark.parametrize("dtype", [np.uint32, None])
def test_the_mask_goes_into_a_product_and_leaves_the_rest(dtype, cli):
    words = write_product(dtype)
    want = arrays("product")
    cli("run", *job("insar-mask", azimuth_looks=3, range_looks=5))
    want["RIFG.h5", f"{GROUP}/mask"] = read("out/o.h5", "mask")
    cli(*words)
    assert_same(dict(sorted(arrays("product").items())), dict(sorted(want.items())))
    with h5py.File("product/RIFG.h5") as file:
        assert dict(file[GROUP]["mask"].attrs) == ({"_FillValue": 255} if dtype else {})


def test_a_mask_too_narrow_for_the_exceptions_is_not_clipped(cli):
    assert "cannot hold" in cli.refuses(*write_product(np.uint8))


def test_a_killed_run_leaves_the_product_as_it_was(cli):
    words = write_product()
    with h5py.File("product/RIFG.h5", "a") as file:
        file["bulk"] = np.ones(1 << 25)
    before = Path("product/RIFG.h5").stat()
    process = cli.start(*words)
    while len(list(Path("product").iterdir())) == 1 and process.poll() is None:
        time.sleep(0.001)
    process.kill()
    process.communicate()
    after = Path("product/RIFG.h5").stat()
    if process.returncode != -signal.SIGKILL or after.st_ino != before.st_ino:
        pytest.skip("the run was done before it could be killed")
    assert after.st_mtime_ns == before.st_mtime_ns
    assert not read("product/RIFG.h5", f"{GROUP}/mask").any()


def test_tiles_give_what_whole_rows_give_in_one_run_and_in_shards(cli):
    write_project("site", shape=(100, 43))
    with h5py.File(STACK, "a") as file:
        file.attrs["WIDTH"] = "4300"
        for name in ("unwrapPhase", "coherence"):
            wide = np.tile(file.pop(name), 100)
            file.create_dataset(name, data=wide, chunks=(5, 100, 110))
    values = {"input": STACK, "skip_reference": "true", "date_residuals": "true"}
    report = wcflow.run("inversion.jsonnet", output="tiles", **values)
    assert max(node["calls"] for node in report["nodes"] if node["type"] == "Inversion") > 1
    invert(cli, "rows", block_rows=100, **values)
    words = arguments("inversion.jsonnet", output="shards", **values)
    for shard in ("0/2", "1/2"):
        cli("run", *words, "--shard", shard)
    cli("merge", "shards")
    for output in ("tiles", "shards"):
        assert_same(arrays(output), arrays("rows"))
