"""`wcflow run --scheduler`."""

from __future__ import annotations

import argparse
import sys
import warnings

from wcflow_command import native_main

from ._command import Invocation, Progress
from ._errors import GraphError


def run(options: argparse.Namespace, words: list[str]) -> list[str]:
    try:
        from distributed import Client, KilledWorker

        from .dask import RETRIES, run_shards
    except ImportError as error:
        raise GraphError("--scheduler needs Dask: install wcflow[dask] with pip") from error
    try:
        with Client(options.scheduler) as client:
            progress = Progress(False if options.quiet else None)
            return run_shards(client, Invocation(words), options.shards, RETRIES, progress)
    except (OSError, ValueError, KilledWorker) as error:
        raise GraphError(f"--scheduler {options.scheduler}: {error}") from error


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser("wcflow run", add_help=False, allow_abbrev=False)
    for flag in ("--scheduler", "--report", "--trace"):
        parser.add_argument(flag)
    parser.add_argument("--shards", type=int)
    parser.add_argument("-q", "--quiet", action="store_true")
    options, words = parser.parse_known_args(words)
    warnings.formatwarning = lambda message, *_: f"warning: {message}\n"
    try:
        merge = run(options, words)
    except GraphError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
        return 130
    files = {"report": options.report, "trace": options.trace}
    merge += [f"--{flag}={path}" for flag, path in files.items() if path]
    return native_main("_native", merge + ["--quiet"] * options.quiet, None)
