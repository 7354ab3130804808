"""Small inputs for every graph, written with the libraries that users write them with."""

import json
from pathlib import Path

import h5py
import numpy as np
import recordings
from projects import write_project


def arguments(graph, **values):
    return [graph, *(word for item in values.items() for word in ("-A", "{}={}".format(*item)))]


OFFSETS = {"range_offset": "range.off", "azimuth_offset": "azimuth.off"}
PROBE = {"fs": 20e6, "fc": 5e6, "pitch": 3e-4, "angles": [-0.1, 0, 0.1]}
PIXELS = {"x": [-2e-3, 2e-3, 9], "z": [0.005, 0.01, 11]}

# Each built-in graph with its inputs; the value is the output's ending.
JOBS = {
    "adc-to-spng": ({"input": "adc.npz", "detname": "generated"}, ".npz"),
    "simulate": ({"events": 3, "nticks": 300, "truth": "out/truth.npz"}, ".npz"),
    "insar-mask": ({"reference": "ref.h5", "secondary": "sec.h5", **OFFSETS}, ".h5"),
    "inversion": ({"input": "inputs/ifgramStack.h5"}, ""),
    "overlap": ({"left": "a.hdf5", "right": "b.hdf5"}, ".npz"),
    "das": ({"input": "das.npz", "wavenum": 1.5}, ".npz"),
    "plane-wave": ({"input": "rf.npz", **PROBE, **PIXELS}, ".npz"),
}


def job(name, folder="out", **more):
    """The words that run a built-in graph on the samples, with its outputs in `folder`."""
    values, ending = JOBS[name]
    return arguments(f"{name}.jsonnet", **{**values, "output": f"{folder}/o{ending}", **more})


def arrays(folder):
    """Every array and attribute of the files under a folder."""
    found = {}
    for path in sorted(Path(folder).rglob("[!.]*.*")):
        if path.suffix == ".npz":
            with np.load(path) as file:
                found.update({(path.name, name): file[name] for name in file.files})
        else:
            with h5py.File(path) as file:
                names = []
                file.visit(names.append)
                sets = [name for name in names if isinstance(file[name], h5py.Dataset)]
                found.update({(path.name, name): file[name][()] for name in sets})
                found.update({(path.name, "@" + k): np.array(v) for k, v in file.attrs.items()})
    assert found
    return found


def assert_same(got, want):
    assert list(got) == list(want)
    for key, array in want.items():
        np.testing.assert_array_equal(got[key], array, err_msg=str(key), strict=True)


def write_mask_inputs(folder, rng, lines=90, samples=70):
    for name in ("ref.h5", "sec.h5"):
        with h5py.File(folder / name, "w") as file:
            swaths = file.create_group("science/LSAR/RSLC/swaths")
            swaths["zeroDopplerTime"] = np.arange(lines) / 1520
            swaths["zeroDopplerTimeSpacing"] = 1 / 1520
            band = swaths.create_group("frequencyA")
            band["slantRange"] = 9e5 + 3.0 * np.arange(samples)
            band["numberOfSubSwaths"] = np.uint8(2)
            for n, ends in enumerate([(3, samples // 2), (samples // 2, samples - 3)], 1):
                band[f"validSamplesSubSwath{n}"] = ends + rng.integers(-3, 4, (lines, 2))
            bits = rng.integers(0, 256, (lines, samples), np.uint8)
            band.create_dataset("inputDataExceptionMask", data=bits, compression="gzip")
    for name in ("range", "azimuth"):
        rng.normal(0, 3, (lines, samples)).tofile(folder / f"{name}.off")
        header = f"ENVI\nsamples = {samples}\nlines = {lines}\ndata type = 5\nbyte order = 0\n"
        (folder / f"{name}.hdr").write_text(header)


def write_stack(folder, rng, shape=(23, 17)):
    dates = [f"2020{month:02}05" for month in range(1, 9)]
    pairs = [(a, b) for a in range(8) for b in range(a + 1, min(a + 4, 8))]
    series = rng.normal(0, 3, (8, *shape)).cumsum(axis=0)
    phase = np.array([series[b] - series[a] + rng.normal(0, 0.2, shape) for a, b in pairs])
    phase[:, 4:][rng.random(phase[:, 4:].shape) < 0.05] = np.nan
    (folder / "inputs").mkdir(exist_ok=True)
    with h5py.File(folder / "inputs/ifgramStack.h5", "w") as file:
        file["date"] = np.array([[dates[a], dates[b]] for a, b in pairs], "S8")
        file["bperp"] = np.float32([10 * (b - a) for a, b in pairs])
        file["dropIfgram"] = np.ones(len(pairs), bool)
        file.create_dataset("unwrapPhase", data=np.float32(phase), chunks=(4, 5, 6))
        file["coherence"] = np.float32(rng.uniform(0.3, 0.95, phase.shape))
        values = {"LENGTH": shape[0], "WIDTH": shape[1], "REF_Y": 2, "REF_X": 3}
        values |= {"WAVELENGTH": 0.0555, "ALOOKS": 4, "RLOOKS": 20}
        file.attrs.update({name: str(value) for name, value in values.items()})
    (folder / "smallbaselineApp.cfg").write_text("mintpy.networkInversion.weightFunc = fim\n")


def complex_noise(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def write_modes(path, rng, side=12, modes=5):
    """What tidy3d's `to_file` writes of a ModeSolverData."""
    edges = np.linspace(-1, 1, side + 1)
    axes = {"x": edges[:-1], "y": edges[:-1], "z": [0.0], "f": [2e14], "mode_index": range(modes)}
    fields = dict.fromkeys(["Ex", "Ey", "Hx", "Hy"], "ScalarModeFieldDataArray")
    about = {
        "monitor": {"center": [0, 0, 0], "size": ["Infinity", "Infinity", 0], "colocate": True},
        "grid_expanded": {"boundaries": {"x": list(edges), "y": list(edges), "z": [0, 0]}},
        "symmetry": [0, 0, 0],
        "symmetry_center": [0, 0, 0],
        "grid_primal_correction": 1,
        "grid_dual_correction": 1,
    }
    with h5py.File(path, "w") as file:
        file["JSON_STRING"] = json.dumps(fields | about)
        for name in fields:
            values = complex_noise(rng, side, side, 1, 1, modes)
            file[f"{name}/__xarray_dataarray_variable__"] = values
            for axis, places in axes.items():
                file[f"{name}/{axis}"] = np.array(places)


def das_inputs(rng, frames=5, channels=6, events=2, targets=(7, 9)):
    return {
        "x": np.complex64(complex_noise(rng, frames, channels, events, 80)),
        "srcpos": np.float32(rng.uniform(-5, 5, (channels, 3))),
        "dstpos": np.float32(rng.uniform(5, 20, (*targets, 3))),
        "offsets": np.float32(rng.uniform(0, 30, (events, *targets))),
        "weights": np.float32(rng.uniform(0, 1, (events, *targets))),
    }


def write_all(folder):
    rng = np.random.default_rng(0)
    write_mask_inputs(folder, rng)
    write_stack(folder, rng)
    write_project(folder / "project")
    (folder / "project/site.cfg").write_text("mintpy.deramp = linear\n")
    for name in ("a.hdf5", "b.hdf5"):
        write_modes(folder / name, rng)
    np.savez(folder / "das.npz", **das_inputs(rng))
    np.savez(folder / "rf.npz", rf=rng.integers(-99, 99, (4, 16, 3, 400), np.int16))
    recordings.write("uff", folder / "scan.uff", recordings.Scan())
    np.savez(folder / "in.npz", in0=np.float32(rng.normal(size=(3, 16))))
    (folder / "wire-cell.log").write_text(
        "[10:00:00.000] I [ timer  ] Timer: 38.5 wall-sec, 70.25 core-sec:"
        '  (WireCell::SPNG::CellViews) ""\n'
        "[10:00:00.000] I [ timer  ] Timer: 2 wall-sec, 1.5 core-sec: start: 12.5 duration-sec: 60"
        ' (WireCell::Sio::FrameFileSource) "adc.npz"\n'
        "[10:00:00.000] I [ timer  ] Timer: Total 40.5 wall-sec, 71.75 core-sec\n"
    )
