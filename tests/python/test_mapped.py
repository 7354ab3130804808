"""Large fields of HDF5 files are used where they lie in the page cache."""

import os
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from samples import job, write_modes


def repack(path, shift, **storage):
    """Stores each field anew, `shift` bytes past a multiple of 16."""
    with h5py.File(path) as old, h5py.File("new.h5", "w", meta_block_size=1 << 16) as new:
        old.copy("JSON_STRING", new)
        for name in ("Ex", "Ey", "Hx", "Hy"):
            last = new.create_dataset(f"{name}/probe", data=np.zeros(1 << 17, "u1")).id
            gap = (shift - last.get_offset()) % 16
            new[f"{name}/gap"] = np.zeros((1 << 17) + gap, "u1")
            values = old[name]["__xarray_dataarray_variable__"]
            field = new.create_dataset(values.name, data=values, **storage)
            assert storage or field.id.get_offset() % 16 == shift
            for axis in ("x", "y", "z", "f", "mode_index"):
                old.copy(f"{name}/{axis}", new[name])
    os.replace("new.h5", path)


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_the_place_and_form_of_a_field_do_not_matter(device, cli):
    write_modes("a.hdf5", np.random.default_rng(1), side=64, modes=17)
    results = []
    for shift, storage in [
        (0, {"chunks": True}),
        (0, {}),
        (8, {}),
        (3, {}),
        (0, {"dtype": ">c16"}),
    ]:
        repack("a.hdf5", shift, **storage)
        cli("run", *job("overlap", right="a.hdf5"), "--device", device)
        results.append(np.load("out/o.npz")["overlap"])
    assert abs(results[0]).min() > 0
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


def is_only_mapped(process, name):
    """Whether the file has been read and closed, and its fields are still in use."""
    try:
        return name in (process / "maps").read_text() and not any(
            link.readlink().name == name for link in (process / "fd").iterdir()
        )
    except FileNotFoundError:
        return False


def test_a_file_that_shrinks_during_the_run_is_an_error(cli):
    write_modes("a.hdf5", np.random.default_rng(1), side=64, modes=400)
    repack("a.hdf5", 0)
    process = cli.start("run", *job("overlap", right="a.hdf5"), "-t", "1")
    while not is_only_mapped(Path(f"/proc/{process.pid}"), "a.hdf5"):
        assert process.poll() is None
    process.send_signal(signal.SIGSTOP)
    os.truncate("a.hdf5", 1 << 20)
    process.send_signal(signal.SIGCONT)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 1 and err.count("error: ") == 1 and '"a.hdf5" was cut short' in err
    assert not list(Path("out").iterdir())
