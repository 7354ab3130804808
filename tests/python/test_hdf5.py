"""HDF5 types, filters, links and virtual datasets give the right values, or their cause."""

import os
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from h5py import h5d, h5s, h5t

VALUES = np.arange(1200, dtype="f4").reshape(30, 40)


def copy_job(name="x", output="out.npz", optional=False):
    """The words that copy one array of in.h5."""
    keys = {"filename": "in.h5", "arrays": [name], "optional": [name] * optional}
    Path("copy.jsonnet").write_text(
        "local wc = import 'wcflow.libsonnet';"
        f"wc.main(wc.pipeline([wc.source('ArraySource', '', {keys}),"
        f" wc.sink('ArraySink', '', {{filename: '{output}', arrays: ['x']}})]))"
    )
    return ["run", "copy.jsonnet"]


@pytest.fixture
def read(cli):
    def run(name="x"):
        cli(*copy_job(name))
        return np.load("out.npz")["x"]

    return run


def assert_exactly(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def store_bits(stored, bits):
    """Writes a dataset of the type `stored` without any conversion."""
    with h5py.File("in.h5", "w", libver="latest") as file:
        dataset = h5d.create(file.id, b"x", stored, h5s.create_simple((len(bits),)))
        dataset.write(h5s.ALL, h5s.ALL, bits, mtype=stored)


def bfloat16(order):
    stored = h5t.IEEE_F32LE.copy()
    stored.set_fields(15, 7, 8, 0, 7)
    stored.set_precision(16)
    stored.set_size(2)
    stored.set_order({"<": h5t.ORDER_LE, ">": h5t.ORDER_BE}[order])
    return stored


@pytest.mark.parametrize("order", "<>")
def test_every_bfloat16(order, read):
    bits = np.arange(1 << 16, dtype="u4")
    store_bits(bfloat16(order), bits.astype(order + "u2"))
    assert_exactly(read(), (bits << 16).view("f4"))


def test_a_float_with_another_bias(read):
    stored = h5t.IEEE_F32LE.copy()
    stored.set_ebias(126)
    store_bits(stored, np.float32([1, -3, 2.0**127]))
    assert_exactly(read(), np.float64([2, -6, 2.0**128]))


def test_integers_that_do_not_fill_their_bytes(read):
    stored = h5t.STD_I16BE.copy()
    stored.set_precision(12)
    stored.set_offset(4)
    store_bits(stored, np.array([0xFFF0, 0x7FF0, 0x0015], ">u2"))
    assert_exactly(read(), np.int16([-1, 2047, 1]))
    stored = h5t.STD_I32LE.copy()
    stored.set_size(3)
    store_bits(stored, np.uint8([[255, 255, 255], [0, 0, 1]]))
    assert_exactly(read(), np.int32([-1, 65536]))


@pytest.mark.parametrize(
    "names, dtype, want",
    [
        ({"a": 0, "b": 1}, ">i2", np.int16([0, 1])),
        ({"TRUE": 1, "FALSE": 0}, "i1", np.array([False, True])),
    ],
)
def test_enumerations(names, dtype, want, read):
    store_bits(h5t.py_create(h5py.enum_dtype(names, dtype), logical=True), np.array([0, 1], dtype))
    assert_exactly(read(), want)


@pytest.mark.parametrize(
    "fields, want",
    [
        ([("r", ">f8"), ("i", ">f8")], "c16"),
        ([("imag", "f4"), ("real", "f4")], "c8"),
        ([("r", "f2"), ("i", "f2")], "c8"),
        ([("Re", ">i2"), ("Im", ">i2")], "c8"),
        ([("r", "f4"), ("i", "f8")], "c16"),
        ({"names": ["r", "i"], "formats": ["f4", "f4"], "offsets": [0, 8], "itemsize": 16}, "c8"),
    ],
)
def test_complex_records(fields, want, read):
    records = np.zeros(2, fields)
    for name in records.dtype.names:
        records[name] = [1, -2] if name[0] in "rR" else [3, 4]
    store_bits(h5t.py_create(records.dtype), records)
    assert_exactly(read(), np.array([1 + 3j, -2 + 4j], want))


@pytest.mark.parametrize(
    "name, part, want",
    [("F32LE", "<f4", "c8"), ("F64BE", ">f8", "c16"), ("F16LE", "<f2", "c8")],
)
def test_the_complex_type_of_hdf5_2(name, part, want, read):
    stored = getattr(h5t, f"COMPLEX_IEEE_{name}", None)
    if stored is None:
        pytest.skip("h5py lacks this type")
    store_bits(stored, np.array([[1, 3], [-2, 4]], part))
    assert_exactly(read(), np.array([1 + 3j, -2 + 4j], want))


@pytest.mark.parametrize(
    "dtype, cause",
    [
        ([("a", "f4"), ("b", "f4")], "records"),
        ([("r", "i8"), ("i", "i8")], "complex128 cannot hold"),
        (h5py.enum_dtype({"FALSE": 1, "TRUE": 0}, "i1"), "FALSE is not 0"),
    ],
)
def test_other_types_are_named(dtype, cause, cli):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", (2,), dtype)
    assert cause in cli.refuses(*copy_job())


FILTERS = {
    **{name: hdf5plugin.Blosc(name) for name in ("blosclz", "lz4", "lz4hc", "zlib", "zstd")},
    "bit shuffle": hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    "zstd alone": hdf5plugin.Zstd(),
    "shuffle, zstd": {**hdf5plugin.Zstd(), "shuffle": True},
}


# With checksums, the library reads the chunks.
@pytest.mark.parametrize("checksums", [False, True])
@pytest.mark.parametrize("name", FILTERS)
def test_blosc_and_zstd(name, checksums, read):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset(
            "x", data=VALUES, chunks=(16, 32), fletcher32=checksums, **FILTERS[name]
        )
    assert_exactly(read(), VALUES)


@pytest.mark.parametrize("name", ["zstd", "zstd alone"])
def test_a_cut_chunk_is_refused(name, cli):
    with h5py.File("in.h5", "w") as file:
        dataset = file.create_dataset("x", data=VALUES, chunks=VALUES.shape, **FILTERS[name]).id
        dataset.write_direct_chunk((0, 0), dataset.read_direct_chunk((0, 0))[1][:-9])
    assert '"in.h5": dataset "x"' in cli.refuses(*copy_job())


@pytest.mark.parametrize(
    "options, name",
    [
        (hdf5plugin.BZip2(), '"bzip2" (307)'),
        (hdf5plugin.Bitshuffle(), '"bitshuffle" (32008)'),
        (hdf5plugin.Blosc("snappy"), "snappy"),
    ],
)
def test_other_filters_are_named(options, name, cli):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", data=VALUES, **options)
    error = cli.refuses(*copy_job())
    assert name in error and "plugin" not in error


def test_links_in_circles(read):
    with h5py.File("other.h5", "w") as file:
        file["x"] = VALUES
        file["back"] = h5py.ExternalLink("in.h5", "/")
    with h5py.File("in.h5", "w") as file:
        file["far"] = h5py.ExternalLink("other.h5", "/")
        file["self"] = h5py.SoftLink("/self")
        groups = [file.create_group(f"g{index}") for index in range(12)]
        for group in groups:
            group["up"] = h5py.SoftLink("/")
            group.update({f"to{index}": other for index, other in enumerate(groups)})
        file["g9/x"] = -VALUES
    assert_exactly(read("far/x"), VALUES)
    assert_exactly(read("g9/x"), -VALUES)
    assert_exactly(read("g0/to9/x"), -VALUES)


@pytest.mark.parametrize("name", ["x", "x/below"])
@pytest.mark.parametrize("link", [h5py.SoftLink("/gone"), h5py.ExternalLink("gone.h5", "/x")])
def test_a_broken_link_is_not_an_absent_array(link, name, cli):
    with h5py.File("in.h5", "w") as file:
        file["x"] = link
    error = cli.refuses(*copy_job(name, optional=True))
    assert '"x" is a link' in error and "gone" in error


def store_virtual(path, sources, rows=slice(None)):
    """Writes a dataset `x` whose planes are those rows of `x` in each source file."""
    layout = h5py.VirtualLayout((len(sources), *VALUES[rows].shape), "f4")
    for index, source in enumerate(sources):
        whole = h5py.VirtualSource(source, "x", VALUES.shape)
        layout[index] = whole if rows == slice(None) else whole[rows]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


def store(path, array, name="x"):
    with h5py.File(path, "w") as file:
        file.create_dataset(name, data=array, **hdf5plugin.Zstd())


@pytest.mark.parametrize("rows", [slice(None), slice(5, 25)])
def test_a_virtual_dataset_needs_all_its_sources(rows, read, cli):
    store("a.h5", VALUES)
    store("100%.h5", -VALUES)
    store_virtual("in.h5", ["a.h5", "/moved/100%%.h5"], rows)
    assert_exactly(read(), np.stack([VALUES[rows], -VALUES[rows]]))
    assert "both an input and an output" in cli.refuses(*copy_job(output="a.h5"))
    store("a.h5", VALUES[:20])
    assert '"a.h5": it has shape [20, 40]' in cli.refuses(*copy_job())
    store("a.h5", VALUES, "y")
    assert '"a.h5": the dataset is missing' in cli.refuses(*copy_job())
    os.remove("a.h5")
    assert '"a.h5": the file is missing' in cli.refuses(*copy_job())


def test_virtual_datasets_behind_virtual_datasets(cli):
    def forward(path, source):
        layout = h5py.VirtualLayout((3,), "f4")
        layout[:] = h5py.VirtualSource(source, "x", (3,))
        with h5py.File(path, "w") as file:
            file.create_virtual_dataset("x", layout)

    forward("in.h5", "middle.h5")
    forward("middle.h5", "gone.h5")
    assert '"gone.h5": the file is missing' in cli.refuses(*copy_job())
    forward("middle.h5", "in.h5")
    assert "a source of itself" in cli.refuses(*copy_job())


def test_a_numbered_series_of_sources(read, cli):
    for index in range(3):
        store(f"part{index}.h5", VALUES[index])
    filled = h5s.create_simple((0,), (h5s.UNLIMITED,))
    filled.select_hyperslab((0,), (h5s.UNLIMITED,), (40,), (40,))
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_virtual(filled, b"part%b.h5", b"x", h5s.create_simple((40,)))
    with h5py.File("in.h5", "w") as file:
        h5d.create(file.id, b"x", h5t.IEEE_F32LE, filled, creation)
    assert_exactly(read(), VALUES[:3].ravel())
    os.remove("part1.h5")
    assert '"part1.h5": the file is missing' in cli.refuses(*copy_job())


def test_a_large_virtual_dataset_that_packs_well(read):
    shape = (8200, 8200)
    with h5py.File("a.h5", "w") as file:
        ones = np.ones(shape, "f4")
        file.create_dataset("x", data=ones, chunks=(820, 8200), **hdf5plugin.Zstd())
    layout = h5py.VirtualLayout(shape, "f4")
    layout[:] = h5py.VirtualSource("a.h5", "x", shape)
    with h5py.File("in.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert np.array_equal(read(), ones)
    os.remove("out.npz")


def test_values_in_a_raw_file(read, cli):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", data=VALUES, external=[("x.raw", 8, h5py.h5f.UNLIMITED)])
    assert_exactly(read(), VALUES)
    os.truncate("x.raw", 4800)
    assert '"x.raw" is cut short' in cli.refuses(*copy_job())
