"""No output replaces what a command reads; streams are appended to, and links stay."""

import json
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import PROGRAMS
from samples import job

TEMPLATE = "smallbaselineApp.cfg"
LOG_LINE = "[10:00:00.000] I [ timer  ] an earlier run\n"


def shell(cli, script, *words):
    """Runs a script in which `"$@"` is the command with these words."""
    command = ["bash", "-c", script, "bash", PROGRAMS / "wcflow", *words]
    return subprocess.run(command, env=cli.env, capture_output=True, text=True, timeout=120)


def reader_of(name, cli):
    """The words of a job that reads this file."""
    Path("job.json").write_text(cli("eval", *job("das")))
    Path("note.txt").write_text("a note")
    Path("top.jsonnet").write_text("if (importstr 'note.txt') != '' then import 'job.json'")
    os.mkdir("data")
    Path("data/bad.txt").write_text("5")
    with h5py.File("inputs/ifgramStack.h5", "r+") as stack, h5py.File("inputs/dates", "w") as far:
        far["date"] = stack["date"][()]
        del stack["date"]
        stack["date"] = h5py.ExternalLink("dates", "date")
    return {
        "job.json": ["top.jsonnet"],
        "note.txt": ["top.jsonnet"],
        TEMPLATE: job("inversion", template=TEMPLATE),
        "inputs/dates": job("inversion"),
        "data/bad.txt": [*job("adc-to-spng", bad="bad.txt"), "-P", "data"],
    }[name]


@pytest.mark.parametrize("name", ["job.json", "note.txt", TEMPLATE, "inputs/dates", "data/bad.txt"])
def test_what_a_job_reads_is_kept_from_runs_shards_and_merges(name, cli):
    words = reader_of(name, cli)
    os.symlink(name, "link")
    for flag, path in [("-l", name), ("-l", "link"), ("--report", name), ("--trace", "link")]:
        assert Path(name).name in cli.refuses("run", *words, flag, name)
        cli.refuses("run", *words, flag, path)
    cli("run", *words, "--shard", "0/1")
    [folder] = Path("out").rglob("*.shards")
    # This shard is finished, and so opens nothing.
    cli.refuses("run", *words, "--shard", "0/1", "--report", name)
    cli.refuses("run", *words, "--shard", "0/1", "-l", name)
    for path in [name, "link", *folder.iterdir()]:
        cli.refuses("merge", folder, "--report", path)


def test_a_shard_with_nothing_to_do_keeps_what_the_others_read(cli):
    words = reader_of("data/bad.txt", cli)
    assert "bad.txt" in cli.refuses("run", *words, "--shard", "8/9", "--report", "data/bad.txt")


def test_a_merged_output_does_not_follow_a_link_to_an_input(cli):
    cli("run", *job("das"), "--shard", "0/1")
    os.symlink("../das.npz", "out/o.npz")
    assert "both an input and an output" in cli.refuses("merge", "out/o.npz")


def test_taps_and_the_other_commands_keep_their_inputs(cli):
    words = reader_of("job.json", cli)
    cli.refuses("graph", *words, "-o", "job.json")
    cli.refuses("run", *words, "--tap", "DAS=das.npz")
    cli("run", *words, "--report", "r.json")
    cli.refuses("report", "r.json", "--html", "r.html", "--trace", "r.json")
    cli.refuses("report", "r.json", "--html", "r.html", "--trace", "r.html")
    with h5py.File("far.png", "w") as far, h5py.File("near.h5", "w") as near:
        far["image"] = np.ones((3, 3))
        near["image"] = h5py.ExternalLink("far.png", "image")
    cli.refuses("plot", "near.h5", "-o", "far.png")


def test_a_run_that_fails_early_keeps_the_input_that_its_log_names(cli):
    cli.refuses("run", *job("inversion", input="absent.h5", template=TEMPLATE), "-l", TEMPLATE)
    Path("broken.json").write_text("[")
    cli.refuses("run", "broken.json", "-l", "broken.json")


def test_a_log_is_not_taken_for_an_input(cli):
    words = [*job("inversion", template="t.cfg"), "-l", "t.cfg"]
    assert "both an input and an output" in cli.refuses("run", *words)
    Path("t.cfg").touch()
    assert cli.start("run", *words).wait() == 1 and Path("t.cfg").read_text() == ""


def test_writing_in_place_spares_hard_links_to_inputs(cli):
    os.link(TEMPLATE, "hard")
    before = Path(TEMPLATE).read_text()
    words = ["run", "-q", *job("inversion", template=TEMPLATE)]
    for flag in ("--report", "-l"):
        done = shell(cli, '"$@" >> hard', *words, flag, "/dev/stdout")
        assert done.returncode == 1 and "both an input and an output" in done.stderr
    cli(*words, "-l", "hard")
    assert Path(TEMPLATE).read_text() == before and "Timer:" in Path("hard").read_text()


@pytest.mark.parametrize("earlier", [None, "", LOG_LINE])
def test_a_log_can_be_read_while_the_run_goes_on(earlier, cli):
    if earlier is not None:
        Path("run.log").write_text(earlier)
    os.mkfifo("t.cfg")
    words = [*job("inversion", template="t.cfg"), "--set", "Inversion.typo=1", "-l", "run.log"]
    process = cli.start("run", *words)
    with open("t.cfg", "w") as pipe:
        during = Path("run.log").read_text()
        pipe.write("mintpy.networkInversion.weightFunc = wrong")
    assert 'unknown key "typo"' in during and "earlier" not in during
    assert process.wait() == 1 and "wrong" in Path("run.log").read_text()


def test_a_graph_that_cannot_be_evaluated_has_its_error_logged(cli):
    assert cli.start("run", "absent.jsonnet", "-l", "run.log").wait() == 1
    assert "cannot find" in Path("run.log").read_text()


@pytest.mark.parametrize("redirect", [">", ">>"])
@pytest.mark.parametrize(
    "stream, number", [("/dev/stdout", 1), ("/dev/stderr", 2), ("/dev/fd/5", 5), ("link", 1)]
)
def test_a_stream_is_appended_to(stream, number, redirect, cli):
    os.symlink("/proc/self/fd/1", "link")
    script = (
        f'{{ echo before >&{number}; "$@"; echo after >&{number}; }} {number}{redirect} job.log'
    )
    shell(cli, script, "run", "-q", *job("das"), "--report", stream, "-l", stream)
    first, report, *log, last = Path("job.log").read_text().splitlines()
    assert (first, last) == ("before", "after") and json.loads(report)["version"] == 1
    assert "Timer: Total" in log[-1] and os.path.islink("link")


def test_a_stream_that_cannot_take_an_output_is_refused(cli):
    for number in (3, 4, 99):
        assert "descriptor" in cli.refuses("run", *job("das"), "--report", f"/dev/fd/{number}")
    os.symlink("/dev/stdout", "o.h5")
    done = shell(cli, '{ echo before; "$@"; } > job.log', "run", *job("das", output="o.h5"))
    assert "HDF5 needs a regular file" in done.stderr and Path("job.log").read_text() == "before\n"


@pytest.mark.parametrize("sharded", [False, True])
def test_a_chain_of_links_to_a_new_file_stays(sharded, cli):
    os.mkdir("near")
    os.symlink("near/next.npz", "o.npz")
    os.symlink("../far/o.npz", "near/next.npz")
    cli("run", *job("das", output="o.npz"), *(["--shard", "0/1"] if sharded else []))
    if sharded:
        cli("merge", "o.npz")
    assert os.path.islink("o.npz") and os.path.islink("near/next.npz")
    assert np.load("far/o.npz")["image"].shape == (5, 7, 9)
    words = ["run", *job("das", output="o.npz"), "--report", "far/o.npz"]
    assert "two outputs" in cli.refuses(*words)
    os.symlink("circle.npz", "circle.npz")
    assert "circle" in cli.refuses("run", *job("das", output="circle.npz"))


def test_the_status_says_whether_the_outputs_have_changed(cli):
    done = shell(cli, '"$@" > /dev/full', "run", *job("das"), "--report", "r.json")
    assert done.returncode == 0 and "warning: the table is not printed" in done.stderr
    os.remove("out/o.npz")
    assert shell(cli, '"$@" &> /dev/full', "run", *job("das"), "--shard", "0/1").returncode == 0
    # Unlike what a killed shard leaves, a folder cannot be removed.
    os.mkdir("out/o.npz.shards/.wcflow-folder")
    done = shell(cli, '"$@" > /dev/full', "merge", "out/o.npz")
    assert done.returncode == 0 and done.stderr.count("warning: ") == 2
    assert os.path.exists("out/o.npz")
    done = shell(cli, '"$@" > /dev/full', "report", "r.json", "--csv", "--html", "r.html")
    assert done.returncode == 1 and not os.path.exists("r.html")
