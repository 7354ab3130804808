"""The `wcflow` command.

It is a package apart, since importing `wcflow` would cost every job NumPy's start-up.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import signal
import sys

PACKAGE = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "wcflow")
# As a script, so that nothing in the job's folder is imported.
COMMAND = [sys.executable, os.path.abspath(__file__)]
WITH_TORCH = "--with-torch"
TORCH_VERSION = "2.11."


def torch_folder() -> str | None:
    """The user's PyTorch, if it is the one that this build can use. It is not imported."""
    spec = importlib.util.find_spec("torch")
    if not (
        spec and spec.origin and os.path.exists(os.path.join(PACKAGE, "_native_torch.abi3.so"))
    ):
        return None
    folder = os.path.dirname(spec.origin)
    with open(os.path.join(folder, "version.py")) as file:
        return folder if f"__version__ = '{TORCH_VERSION}" in file.read() else None


def twin() -> list[str] | None:
    folder = torch_folder()
    if folder is None:
        return None
    libraries = filter(None, [os.path.join(folder, "lib"), os.environ.get("LD_LIBRARY_PATH")])
    return ["/usr/bin/env", "LD_LIBRARY_PATH=" + ":".join(libraries), *COMMAND, WITH_TORCH]


def load_plugins(names: list[str], installed: bool) -> list[object]:
    plugins = importlib.import_module("wcflow_command.plugins")
    return list(plugins.load(names, installed))


def native_main(module: str, words: list[str], other: list[str] | None) -> int:
    # The command handles Ctrl-C itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    spec = importlib.util.spec_from_file_location(
        module, os.path.join(PACKAGE, f"{module}.abi3.so")
    )
    assert spec is not None
    return int(importlib.util.module_from_spec(spec).main(words, other, load_plugins))


def main() -> int:
    words = sys.argv[1:]
    if words[:1] == [WITH_TORCH]:
        status = native_main("_native_torch", words[1:], None)
        # What Python nodes have printed.
        sys.stdout.flush()
        # Without the slow destructors of libtorch.
        os._exit(status)
    if words[:1] == ["run"] and any(word.split("=")[0] == "--scheduler" for word in words):
        return int(importlib.import_module("wcflow._scheduler").main(words[1:]))
    return native_main("_native", words, twin())


if __name__ == "__main__":
    # In place of this script's own folder, so that plugins find this very package.
    sys.path[0] = os.path.dirname(PACKAGE)
    sys.exit(main())
