"""The built command, and a folder with small inputs for every graph."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import samples

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("WCFLOW_PROGRAMS", ROOT / "target" / "release"))


def stage(staged):
    """Lays the Python package out as its wheel does, round the modules that cargo has built."""
    shutil.rmtree(staged, ignore_errors=True)
    for package in ("wcflow", "wcflow_command"):
        shutil.copytree(ROOT / "python" / package, staged / package)
    for module in ("_native", "_native_torch"):
        (staged / "wcflow" / f"{module}.abi3.so").symlink_to(PROGRAMS / f"lib{module}.so")
    command = staged / "bin" / "wcflow"
    command.parent.mkdir()
    command.write_text(f"#!{sys.executable}\nfrom wcflow_command import main\nexit(main())\n")
    command.chmod(0o755)


def pytest_configure(config):
    staged = PROGRAMS / "python"
    if not hasattr(config, "workerinput"):
        stage(staged)
    sys.path.insert(0, str(staged))
    os.environ["PYTHONPATH"] = str(staged)


class Command:
    """Runs `wcflow` in a folder."""

    def __init__(self, folder, programs=PROGRAMS):
        self.folder = folder
        self.program = programs / "wcflow"
        self.env = {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"}
        for name in ("WIRECELL_PATH", "RUST_BACKTRACE"):
            self.env.pop(name, None)

    def start(self, *words, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        words = [self.program, *map(str, words)]
        return subprocess.Popen(words, cwd=self.folder, env=self.env, **pipes, **options)

    def __call__(self, *words, input=None, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.start(*words, **options)
        out, err = process.communicate(input, timeout=120)
        assert process.returncode == 0, err
        return out

    def refuses(self, *words, **options):
        """The one error of a command that must fail and change no file."""
        before = self.files()
        process = self.start(*words, **options)
        try:
            _, err = process.communicate(timeout=120)
        finally:
            process.kill()
        assert process.returncode in (1, 2), (process.returncode, err)
        assert err.count("error: ") == 1 and "panic" not in err, err
        assert self.files() == before
        return err

    def files(self):
        found = (path for path in self.folder.rglob("*") if path.is_file())
        return {path: path.stat().st_mtime_ns for path in found}


@pytest.fixture(scope="session")
def sample_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    samples.write_all(folder)
    Command(folder)("run", "simulate.jsonnet", "-A", "events=4", "-A", "nticks=400")
    return folder


@pytest.fixture
def cli(sample_folder, tmp_path, monkeypatch):
    """The command, in a copy of the samples that is also the current folder."""
    folder = shutil.copytree(sample_folder, tmp_path / "données 1")
    monkeypatch.chdir(folder)
    return Command(folder)


@pytest.fixture
def package(cli):
    """Likewise, the command of the Python package."""
    return Command(cli.folder, PROGRAMS / "python" / "bin")
