#!/usr/bin/env python3
"""Fuzz each parser, from seeds that are generated here.

    fuzz/run.py [--seconds 300] [PARSER...]

It needs cargo-fuzz, CMake, NumPy, SciPy, h5py and the built wcflow.
Faults are left in fuzz/artifacts.
"""

from __future__ import annotations

import argparse
import bz2
import gzip
import importlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
WCFLOW = HERE.parent / "target" / "release" / "wcflow"


def npy(array: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


MEMBERS = {
    "frame_a_1.npy": npy(np.eye(2, 3, dtype=">i2", order="F")),
    "channels_a_1.npy": npy(np.arange(2)),
    "tickinfo_a_1.npy": npy([0, 500.0, 3]),
    "chanmask_bad_1.npy": npy([[0, 1, 2]]),
    "depo_data_0.npy": npy(np.ones((2, 7), "f4")),
    "depo_info_0.npy": npy(np.zeros((2, 4), "i4")),
}


def zipped(method: int, wide: bool) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in MEMBERS.items():
            with archive.open(name, "w", force_zip64=wide) as member:
                member.write(content)
    return file.getvalue()


def tarred(form: int, folder: str) -> bytes:
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=form) as archive:
        for name, content in MEMBERS.items():
            member = tarfile.TarInfo(folder + name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue().rstrip(b"\0") + bytes(2048)


def acquisitions(scratch: Path) -> list[bytes]:
    """The tests' recordings. The MAT files of version 5 are also given unpacked."""
    sys.path.append(str(HERE.parent / "tests" / "python"))
    recordings = importlib.import_module("recordings")
    scan = recordings.Scan(frames=2, angles=(0.0, 0.1), channels=2)
    for kind in recordings.FORMATS:
        recordings.write(kind, scratch / f"{kind}.mat", scan)
    recordings.write_mat5(scratch / "plain.mat", recordings.verasonics_tree(scan), packed=False)
    return [path.read_bytes() for path in sorted(scratch.glob("*.mat"))]


def seeds(scratch: Path) -> dict[str, list[bytes]]:
    def wcflow(*words: str) -> bytes:
        return subprocess.check_output([WCFLOW, *words], cwd=scratch)

    np.savez(scratch / "in.npz", in0=np.eye(4))
    one = ["one-node", "-A", "input=in.npz", "-A", "output=o.npz", "--tla-code"]
    one.append("node={type: 'Rebinner', data: {factor: 2}}")
    wcflow("run", *one, "--report", "r.json", "-l", "r.log")
    graphs = [
        wcflow("eval", *words) for words in (one, ["simulate"], ["adc-to-spng", "-A", "model=m"])
    ]
    tars = [tarred(tarfile.GNU_FORMAT, ""), tarred(tarfile.PAX_FORMAT, "é" * 60 + "/")]
    isce = "".join(
        f'<property name="{key}"><value>{value}</value></property>'
        for key, value in [("WIDTH", 3), ("LENGTH", 2), ("DATA_TYPE", "FLOAT"), ("SCHEME", "BIL")]
    )
    envi = b"ENVI\nx = {a\nb}\nsamples = 3\nlines = 2\ndata type = 4\nbyte order = 1\n"
    keys = [
        "weightFunc = fim # a",
        "maskThreshold = 0.3",
        "waterMaskFile = ~/$A",
        "minRedundancy=no",
    ]
    recordings = acquisitions(scratch)
    return {
        "npy": [*MEMBERS.values(), npy(["f", "é"]), npy(1j), npy([True])],
        "zip": [zipped(zipfile.ZIP_STORED, False), zipped(zipfile.ZIP_DEFLATED, True)],
        "tar": [*tars, gzip.compress(tars[0])],
        "mat": [seed for seed in recordings if seed[124:126] == b"\0\1"],
        "acquisition": recordings,
        "bzip2": [bz2.compress(b"text"), bz2.compress(b"ab" * 60_000, 1), "é".encode("utf-16")],
        "raster": [envi, f"<imageFile>{isce}</imageFile>".encode()],
        "template": ["".join(f"mintpy.networkInversion.{key}\n" for key in keys).encode()],
        "report": [(scratch / name).read_bytes() for name in ("r.json", "r.log")],
        "graph": [b"Rebinner.factor=3\n" + b"".join(graph.split()) for graph in graphs],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parsers", nargs="*")
    parser.add_argument("--seconds", type=int, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        everything = seeds(Path(scratch))
    for name in options.parsers or everything:
        corpus = HERE / "corpus" / name
        corpus.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(everything[name]):
            (corpus / f"seed-{index}").write_bytes(seed)
        # Without a sanitizer it needs no nightly Rust.
        words = [
            "cargo",
            "fuzz",
            "run",
            "--sanitizer=none",
            "--codegen-units=16",
            "parsers",
            str(corpus),
            "--",
        ]
        words += [f"-max_total_time={options.seconds}", "-timeout=10", "-rss_limit_mb=2048"]
        subprocess.run(words, cwd=HERE.parent, env={**os.environ, "PARSER": name}, check=True)


if __name__ == "__main__":
    main()
