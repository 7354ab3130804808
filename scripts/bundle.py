#!/usr/bin/env python3
"""Pack the full build into one archive that checks and times a GPU.

    scripts/bundle.py [--reference FOLDER] [--output FILE]

The machine that unpacks it needs only Python with PyTorch 2.11 and NumPy. With --reference, a
folder that has cases/, tools/check_cases.py and data/, the small cases go in too.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIMIT_MIB = 60
# The package's command stands in for the two programs, for which there is no room.
COMMAND = '"${PYTHON:-python3}" "$(dirname "$0")/../wcflow_command/__init__.py"'
SOURCES = [
    "benches/unet.py",
    "python/wcflow",
    "python/wcflow_command",
    "scripts/check_device.py",
    "scripts/device_workloads.py",
]
# For WCFLOW_KERNEL_DIR, so that they can be tuned where there is no Rust.
KERNELS = [
    path for name in ("*.cu", "*.h", "variants.json") for path in ROOT.glob(f"crates/**/{name}")
]
# What there is room for: the small cases of device kernels, and the detector files that they name.
REFERENCE = [
    *(
        f"cases/{name}"
        for name in ("beamform", "das", "insar-mask", "inversion", "overlap", "spng-nodes")
    ),
    "data/wire-cell/dune-garfield-1d565.json.bz2",
    "data/wire-cell/protodunehd-wires-larsoft-v1.json.bz2",
    "tools/check_cases.py",
]


def build() -> dict[str, Path]:
    """The extension modules and the device tests, by their paths in the bundle."""
    subprocess.run([ROOT / "scripts" / "setup", "--no-run"], check=True)
    words = "cargo test --release --locked --workspace --no-run --message-format=json".split()
    env = {**os.environ, "PATH": f"{ROOT}/.venv/bin:{os.environ['PATH']}"}
    env.pop("LIBTORCH", None)
    printed = subprocess.check_output(words, cwd=ROOT, env=env, text=True)
    built = ROOT / "target" / "release"
    modules = ("_native", "_native_torch")
    programs = {f"wcflow/{module}.abi3.so": built / f"lib{module}.so" for module in modules}
    for line in printed.splitlines():
        message = json.loads(line) if line.startswith("{") else {}
        if message.get("executable") and message["target"]["name"] == "devices":
            programs["bin/device-tests"] = Path(message["executable"])
    return programs


def wanted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    member.mode |= 0o200
    return None if Path(member.name).name == "__pycache__" else member


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", type=Path)
    parser.add_argument("--output", type=Path, default=ROOT / "target" / "wcflow-bundle.tar.gz")
    options = parser.parse_args()
    parts = REFERENCE if options.reference else []
    for part in parts:
        if not (options.reference / part).exists():
            parser.error(f"{options.reference} has no {part}")

    with tempfile.TemporaryDirectory(dir=options.output.parent) as scratch:
        packed = Path(scratch) / "bundle"
        with tarfile.open(packed, "w:gz", compresslevel=6, dereference=True) as archive:
            for name, program in build().items():
                stripped = Path(scratch) / program.name
                subprocess.run(["strip", "-o", stripped, program], check=True)
                archive.add(stripped, f"wcflow-bundle/{name}")
            for name, flag in [("wcflow", ""), ("wcflow-torch", "--with-torch ")]:
                starter = Path(scratch) / name
                starter.write_text(f'#!/bin/sh\nexec {COMMAND} {flag}"$@"\n')
                starter.chmod(0o755)
                archive.add(starter, f"wcflow-bundle/bin/{name}")
            for source in SOURCES:
                archive.add(ROOT / source, f"wcflow-bundle/{Path(source).name}", filter=wanted)
            for kernel in KERNELS:
                archive.add(kernel, f"wcflow-bundle/kernels/{kernel.name}")
            for part in parts:
                archive.add(options.reference / part, f"wcflow-bundle/{part}", filter=wanted)
        size = packed.stat().st_size / 2**20
        if size > LIMIT_MIB:
            sys.exit(f"the bundle would be {size:.0f} MiB, over the limit of {LIMIT_MIB}")
        packed.replace(options.output)
    print(f"{options.output}: {size:.0f} MiB. Unpack it and run wcflow-bundle/check_device.py")


if __name__ == "__main__":
    main()
