"""The build back end: maturin, after the extension module that links libtorch.

maturin builds one module a wheel. The second is built here against PyTorch's own package, which is
fetched for the build alone unless LIBTORCH names one. WCFLOW_TORCH=0 leaves that module out.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import maturin
from maturin import get_requires_for_build_wheel as get_requires_for_build_wheel
from maturin import prepare_metadata_for_build_wheel as prepare_metadata_for_build_wheel

TORCH = ["torch==2.11.0", "nvidia-nvtx==13.0.85"]
MODULE = Path("python/wcflow/_native_torch.abi3.so")


def build_torch_module(scratch: str) -> None:
    libtorch = os.environ.get("LIBTORCH")
    if libtorch is None:
        fetch = ["install", "--quiet", "--no-deps", "--no-compile", "--target", scratch, *TORCH]
        subprocess.run([sys.executable, "-m", "pip", *fetch], check=True)
        libtorch = f"{scratch}/torch"
    # With the whole workspace's features, so that maturin finds the shared crates built.
    words = ["cargo", "build", "--release", "--locked", "--workspace", "--lib"]
    subprocess.run(words, env={**os.environ, "LIBTORCH": libtorch}, check=True)
    built = Path(os.environ.get("CARGO_TARGET_DIR", "target"), "release/lib_native_torch.so")
    subprocess.run(["strip", "-o", MODULE, built], check=True)


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    if shutil.which("cargo") is None:
        sys.exit("building wcflow needs Rust: cargo is not on PATH")
    try:
        if os.environ.get("WCFLOW_TORCH") != "0":
            with tempfile.TemporaryDirectory() as scratch:
                build_torch_module(scratch)
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
    finally:
        MODULE.unlink(missing_ok=True)
