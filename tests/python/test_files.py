"""Ordinary files give the clean file's result; damaged ones give it too, or a message."""

import io
import json
import os
import random
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from samples import arrays, assert_same, job


@pytest.fixture
def same(cli):
    """Checks that a job's result is unchanged by what `change` does to its files."""

    def check(name, change, **more):
        cli("run", *job(name, "clean", **more))
        cli("run", *job(name, **more | (change() or {})))
        assert_same(arrays("out"), arrays("clean"))

    return check


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", ["<C", ">F"])
def test_every_form_of_npy(version, order, same):
    def change():
        members = dict(np.load("das.npz"))
        with zipfile.ZipFile("das.npz", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, array in members.items():
                array = array.astype(array.dtype.newbyteorder(order[0]), order=order[1])
                with archive.open(f"{name}.npy", "w", force_zip64=version[0] > 1) as member:
                    np.lib.format.write_array(member, array, version)

    same("das", change)


@pytest.mark.parametrize(
    "command",
    [
        "zip -qr re.zip 'événements 1'",
        "zip -qr -0 -fz re.zip 'événements 1'",
        "zip -qr - 'événements 1' | cat > re.zip",
        "tar --sort=name -cf re.tar 'événements 1'",
        "tar --format=posix -czf re.tar.gz -C 'événements 1' .",
        "tar --format=ustar -cjf re.tar.bz2 -C 'événements 1' .",
        "XZ_OPT=-0 tar -cJf re.tar.xz 'événements 1'",
    ],
)
def test_frames_that_other_tools_have_packed(command, cli):
    if command.startswith("zip") and not shutil.which("zip"):
        pytest.skip("zip is not on PATH")
    zipfile.ZipFile("adc.npz").extractall("événements 1")
    subprocess.run(command, shell=True, check=True)
    cli("run", *job("adc-to-spng", "clean"))
    cli("run", *job("adc-to-spng", input=next(Path().glob("re.*"))))
    assert_same(*(dict(sorted(arrays(folder).items())) for folder in ("out", "clean")))


STORAGE = {
    "contiguous": {},
    "lzf": {"compression": "lzf", "shuffle": True},
    "deflate, checksums": {"compression": 9, "shuffle": True, "fletcher32": True},
    "growing": {"chunks": True, "grows": True},
    "newest layout": {"chunks": True, "libver": "latest"},
    "user block, big-endian": {"userblock_size": 512, "order": ">", "compression": 1},
}


def store_again(path, libver=None, userblock_size=0, order="<", grows=False, **options):
    def copy(name, old):
        if isinstance(old, h5py.Dataset) and old.dtype.kind in "SO":
            texts = old.asstr()[()]
            fixed = np.array(texts, "S")
            new[name] = np.array(texts, h5py.string_dtype()) if old.dtype.kind == "S" else fixed
        elif isinstance(old, h5py.Dataset):
            own = {**options, "maxshape": (None,) * old.ndim if grows else None} if old.ndim else {}
            new.create_dataset(name, data=old[()], dtype=old.dtype.newbyteorder(order), **own)

    source = h5py.File(io.BytesIO(Path(path).read_bytes()))
    with h5py.File(path, "w", libver=libver, userblock_size=userblock_size) as new:
        source.visititems(copy)
        new.attrs.update({key: np.bytes_(text) for key, text in source.attrs.items()})


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize(
    "name, path",
    [("insar-mask", "sec.h5"), ("inversion", "inputs/ifgramStack.h5"), ("overlap", "a.hdf5")],
)
def test_hdf5_stored_in_other_ways(storage, name, path, same):
    same(name, lambda: store_again(path, **STORAGE[storage]))


SAVED = {
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "tabs": lambda text: text.replace(" = ", "\t=\t").replace("\n", " \n\n").encode(),
}


@pytest.mark.parametrize("saved", SAVED)
def test_text_as_editors_save_it(saved, same, cli):
    def resave(path, change=str):
        Path(path).write_bytes(SAVED[saved](change(Path(path).read_text())))

    same("insar-mask", lambda: resave("range.hdr", str.upper))
    template = "smallbaselineApp.cfg"
    same(
        "inversion", lambda: resave(template, lambda t: t.replace("fim", "FIM")), template=template
    )
    cli("graphs", "das", "-o", "g.jsonnet")
    Path("g.json").write_text(cli("eval", *job("das", "json")))
    for path in ("g.jsonnet", "g.json"):
        resave(path)
    cli("run", "g.json")
    cli("run", "g.jsonnet", *job("das", "jsonnet")[1:])
    assert_same(arrays("json"), arrays("jsonnet"))


@pytest.mark.parametrize("path", ["small.npz", "small.tar.gz", "small.tar.bz2", "small.tar.xz"])
def test_damage_to_an_archive_is_harmless_or_named(path, cli):
    members = {"frame": np.eye(4, 9), "channels": np.arange(4), "tickinfo": [0, 500, 0]}
    np.savez("small.npz", **{f"{k}_*_{i}": v for i in (0, 1) for k, v in members.items()})
    if "tar" in path:
        zipfile.ZipFile("small.npz").extractall("members")
        with tarfile.open(path, "w:" + path.split(".")[-1]) as archive:
            archive.add("members")
    ends = [("FrameSource", {"inname": path}), ("FrameSink", {"outname": "out/o.npz"})]
    Path("g.jsonnet").write_text(
        "local wc = import 'wcflow.libsonnet'; local e = " + json.dumps(ends) + ";"
        "wc.main(wc.pipeline([wc.source(e[0][0], '', e[0][1]), wc.sink(e[1][0], '', e[1][1])]))"
    )
    cli("run", "g.jsonnet")
    want, whole, rng, refused = arrays("out"), Path(path).read_bytes(), random.Random(path), 0
    for _ in range(150):
        at = rng.randrange(len(whole))
        flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
        Path(path).write_bytes(flipped if rng.random() < 0.8 else whole[:at])
        process = cli.start("run", "g.jsonnet")
        _, err = process.communicate(timeout=60)
        if process.returncode == 0:
            assert_same(arrays("out"), want)
        else:
            assert process.returncode == 1 and path in err and "panic" not in err, err
            refused += 1
    assert refused > 50


def test_a_folder_whose_name_is_not_utf8(cli, monkeypatch):
    cli("run", *job("inversion"))
    want = arrays("out")
    shutil.rmtree("out")
    cli.folder = cli.folder.rename(cli.folder.with_name(os.fsdecode(b"caf\xe9")))
    monkeypatch.chdir(cli.folder)
    for shard in range(2):
        cli("run", *job("inversion"), "--shard", f"{shard}/2")
    cli("merge", "out/o")
    assert_same(arrays("out"), want)


def test_a_name_in_two_folders_of_a_zip(cli):
    words = ["run", "one-node.jsonnet", "-A", "input=in.npz", "-A", "output=o.npz"]
    words += ["--tla-code", "node={type: 'Transform'}"]
    np.savez("in.npz", **{"in0": [1.0], "old/in0": [2.0]})
    cli(*words)
    assert np.load("o.npz")["out0"] == 1
    np.savez("in.npz", **{"new/in0": [1.0], "old/in0": [2.0]})
    assert "in several folders" in cli.refuses(*words)
