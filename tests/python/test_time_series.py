"""time-series.jsonnet, on a project whose answers are known."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import wcflow
from PIL import Image
from projects import REFERENCE, read, write_project
from samples import arguments, arrays, assert_same


@pytest.fixture
def truth(cli):
    return write_project("site")


def job(settings="", output="site", **more):
    lines = [f"mintpy.{line.strip()}\n" for line in settings.split(";") if line]
    Path("site.cfg").write_text("".join(lines) or "mintpy.deramp = auto\n")
    values = {"input": "site", "output": output, "template": "site.cfg", **more}
    return ["run", *arguments("time-series.jsonnet", **values)]


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_the_velocity_and_the_dem_error_come_back(device, cli, truth):
    before = arrays("site/inputs")
    cli(*job(device=device))
    assert tuple(read("site/summary.h5", "referencePixel")) == REFERENCE
    np.testing.assert_allclose(read("site/velocity.h5", "velocity"), truth.velocity, atol=1e-3)
    np.testing.assert_allclose(read("site/demErr.h5", "dem"), truth.dem, atol=1)
    assert_same(arrays("site/inputs"), before)


def test_no_bit_depends_on_threads_blocks_or_an_earlier_run(cli, truth):
    settings = "deramp = quadratic; network.coherenceBased = yes; timeFunc.periodic = 0.5"

    def results(output, *flags, **more):
        cli(*job(settings, output, **more), *flags)
        texts = [path.read_text() for path in sorted(Path(output).glob("*.txt"))]
        for path in Path(output).glob("*.txt"):
            path.unlink()
        return arrays(output), texts

    want, texts = results("a", "-t", 1)
    for rows in (1, 5):
        got, own_texts = results("b", "-t", 3, block_rows=rows)
        assert_same(got, want)
        assert own_texts == texts
    for _ in range(2):
        cli(*job(settings))
        got = read("site/velocity.h5", "velocity")
        np.testing.assert_array_equal(got, want["velocity.h5", "velocity"])


def test_tiles_of_a_wide_stack_give_what_whole_rows_give(cli):
    write_project("site", shape=(50, 1300), chunks=(5, 50, 110))
    report = wcflow.time_series("site", "tiles", settings={"topographicResidual": False})
    calls = {node["type"]: node["calls"] for node in report["nodes"]}
    assert calls["ReadStack"] > 1
    cli(*job("topographicResidual = no", "rows", block_rows=50))
    assert_same(arrays("tiles"), arrays("rows"))


def test_a_ramp_that_one_row_cannot_fix_has_the_smallest_coefficients(cli, truth):
    mask = np.zeros(truth.dem.shape, bool)
    mask[10] = True
    with h5py.File("site/row.h5", "w") as file:
        file["mask"] = mask
    cli(*job("deramp = linear; deramp.maskFile = row.h5; reference.date = no"))
    before = read("site/timeseries_ERA5.h5", "timeseries")[-1]
    terms = np.stack([np.ones(mask.shape), *np.indices(mask.shape)], axis=-1)
    ramp = terms @ np.linalg.pinv(terms[mask]) @ before[mask]
    got = read("site/timeseries_ERA5_ramp.h5", "timeseries")[-1]
    np.testing.assert_allclose(got, before - ramp + ramp[REFERENCE], atol=1e-7)


def test_a_point_in_degrees_finds_its_pixel_and_a_misspelt_key_is_named(cli, truth):
    process = cli.start(*job("reference.lalo = 35.008, -116.988; derampp = linear"))
    assert "mintpy.derampp" in process.communicate()[1]
    assert tuple(read("site/summary.h5", "referencePixel")) == (10, 12)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("ionosphericDelay.method = split_spectrum", "correct_ionosphere"),
        ("troposphericDelay.method = height-correlation", "height_correlation"),
        ("unwrapError.method = bridging", "unwrapPhase_bridging"),
        ("solidEarthTides = on", "SET.h5"),
        ("deramp = cubic", "cubic"),
        ("deramp = linear; deramp.maskFile = mine.h5", "mine.h5"),
        ("reference.yx = 24,0", "outside the image"),
        ("reference.minCoherence = 0.999", "0.99"),
        ("reference.date = 20190101", "20190101"),
        ("network.coherenceBased = yes; network.aoiYX = 40:50,0:5", "aoiYX"),
        ("network.startDate = 20300101", "keep no pair"),
        ("network.excludeDate = May", "May"),
        ("networkInversion.minNumPixel = 9000", "minNumPixel"),
        ("topographicResidual.polyOrder = 12; network.endDate = 20200601", "polyOrder"),
        ("timeFunc.stepDate = 20200105", "stepDate"),
        ("timeFunc.periodic = 1,1", "apart"),
        ("timeFunc.exp = 20200301,0.5", "timeFunc.exp"),
    ],
)
def test_a_setting_that_cannot_be_met_is_named(settings, named, cli, truth):
    assert named in cli.refuses(*job(settings))


def test_shards_are_refused_by_their_setting(cli, truth):
    assert "mintpy.deramp" in cli.refuses(*job("deramp = linear"), "--shard", "1/2")


def test_a_gap_in_the_weather_at_the_reference_pixel_is_an_error(cli, truth):
    with h5py.File("site/inputs/ERA5.h5", "a") as file:
        file["timeseries"][(2, *REFERENCE)] = np.nan
    assert truth.names[2] in cli.refuses(*job())
    cli(*job("troposphericDelay.method = no"))
    assert not Path("site/velocityERA5.h5").exists()


def test_mintpy_goes_on_from_geocode(cli, truth):
    cli(*job("plot = no; save.kmz = no; geocode.laloStep = -0.001,0.001"))
    command = "from mintpy.cli.smallbaselineApp import main; import sys; main(sys.argv[1:])"
    words = ["site.cfg", "--dir", "site", "--start", "geocode"]
    environment = os.environ | {"MPLBACKEND": "Agg"}
    subprocess.run([sys.executable, "-c", command, *words], env=environment, check=True)
    mapped = read("site/geo/geo_velocity.h5", "velocity")
    mapped = mapped[np.isfinite(mapped)]
    assert mapped.size > 300 and np.isin(mapped, read("site/velocity.h5", "velocity")).all()


def test_python_takes_settings_as_values(cli, truth):
    settings = {"reference.yx": (5, 6), "topographicResidual": False, "timeFunc.periodic": [0.5]}
    wcflow.time_series("site", "out", settings=settings)
    assert not Path("out/demErr.h5").exists()
    with h5py.File("out/velocity.h5") as file:
        assert (file.attrs["REF_Y"], file.attrs["mintpy.timeFunc.periodic"]) == ("5", "[0.5]")
        assert file["semiAnnualPhase"].attrs["UNIT"] == "radian"


def test_plots_show_the_fit_and_the_dropped_pairs(cli, truth):
    def has_second_colour(*words):
        cli("plot", *words, "-o", "figure.png")
        pixels = np.array(Image.open("figure.png").convert("RGB"))
        return (pixels == (220, 110, 20)).all(axis=-1).sum() > 300

    cli(*job("network.connNumMax = 2"))
    assert has_second_colour("site/summary.h5", "--network")
    assert not has_second_colour("site/inputs/ifgramStack.h5", "--network")
    assert has_second_colour("site/timeseries_ERA5_demErr.h5", "--pixel", "9,9")
    assert "outside" in cli.refuses("plot", "site/timeseries.h5", "--pixel", "9,99", "-o", "a.png")
    cli("plot", "site/velocity.h5", "-o", "default.png")
    cli("plot", "site/velocity.h5", "--array", "velocity", "--unit", "m/year", "-o", "named.png")
    assert Path("default.png").read_bytes() == Path("named.png").read_bytes()
