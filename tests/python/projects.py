"""A MintPy project whose answers are known."""

import datetime
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np

WAVELENGTH = 0.0555
REFERENCE = (3, 4)
EVERY = slice(None)


def save(path, datasets, attributes, chunks=True):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            options = {"chunks": chunks, "compression": "gzip"} if np.ndim(values) == 3 else {}
            file.create_dataset(name, data=values, **options)
        file.attrs.update({name: str(value) for name, value in attributes.items()})


def write_project(folder, shape=(24, 30), dates=14, noise=1e-4, chunks=(5, 7, 8)):
    """Each date is paired with the next three. Gives the truth, relative to the reference pixel."""
    rng = np.random.default_rng(0)
    days = [datetime.date(2020, 1, 5) + datetime.timedelta(24 * k) for k in range(dates)]
    names = [day.strftime("%Y%m%d") for day in days]
    years = np.array([day.year + (day.timetuple().tm_yday - 1) / 365.25 for day in days])
    pairs = np.array([(a, b) for a in range(dates) for b in range(a + 1, min(a + 4, dates))])
    first, second = pairs.T
    y, x = np.indices(shape)
    baselines = rng.normal(0, 80, dates)
    incidence, distance = 33 + 0 * x, 8.3e5 + 0 * x

    def relative(images):
        return images - images[(..., *REFERENCE, None, None)]

    velocity = relative(rng.normal(0, 0.02, shape))
    dem = relative(rng.normal(0, 10, shape))
    weather = -2.4 + rng.normal(0, 0.01, (dates, *shape))
    series = velocity * (years - years[0])[:, None, None] + weather
    series += baselines[:, None, None] * dem / (distance * np.sin(np.radians(incidence)))
    series += rng.normal(0, noise, series.shape)
    phase = -4 * np.pi / WAVELENGTH * (series[second] - series[first]) + 0.5

    attributes = {"LENGTH": shape[0], "WIDTH": shape[1], "WAVELENGTH": WAVELENGTH}
    attributes |= {"ALOOKS": 4, "RLOOKS": 20, "PROCESSOR": "isce", "PLATFORM": "sen"}
    attributes |= {"STARTING_RANGE": 8.3e5, "RANGE_PIXEL_SIZE": 50, "AZIMUTH_PIXEL_SIZE": 100}
    attributes |= {"HEIGHT": 7e5, "EARTH_RADIUS": 6.37e6, "HEADING": -12, "CENTER_LINE_UTC": 0}
    attributes |= {"ORBIT_DIRECTION": "ASCENDING", "ANTENNA_SIDE": -1}
    inputs = Path(folder) / "inputs"
    inputs.mkdir(parents=True, exist_ok=True)
    coherence = rng.uniform(0.6, 0.9, phase.shape)
    coherence[(EVERY, *REFERENCE)] = 0.99
    stack = {
        "date": np.array(names, "S8")[pairs],
        "bperp": np.float32(baselines[second] - baselines[first]),
        "dropIfgram": np.ones(len(pairs), bool),
        "unwrapPhase": np.float32(phase),
        "coherence": np.float32(coherence),
    }
    save(inputs / "ifgramStack.h5", stack, attributes | {"FILE_TYPE": "ifgramStack"}, chunks)
    geometry = {"incidenceAngle": incidence, "slantRangeDistance": distance, "height": 100 + x}
    geometry |= {"latitude": 35 + 8e-4 * y, "longitude": -117 + 1e-3 * x}
    geometry = {name: np.float32(values) for name, values in geometry.items()}
    save(inputs / "geometryRadar.h5", geometry, attributes | {"FILE_TYPE": "geometry"})
    delays = {"timeseries": np.float32(weather), "date": np.array(names, "S8")}
    save(inputs / "ERA5.h5", delays, attributes | {"FILE_TYPE": "timeseries", "UNIT": "m"})
    return SimpleNamespace(names=names, pairs=pairs, velocity=velocity, dem=dem)


def read(path, name):
    with h5py.File(path) as file:
        return file[name][()]
