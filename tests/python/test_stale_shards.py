"""A finished shard is kept, and merged, only while everything that it depends on is unchanged."""

import json
import os
import shutil
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
from samples import arrays, assert_same, das_inputs, job

STACK = "inputs/ifgramStack.h5"


def is_redone(cli, words, shard="0/2"):
    process = cli.start("run", "-q", *words, "--shard", shard)
    err = process.communicate(timeout=120)[1]
    assert process.returncode == 0, err
    return "this shard is finished" not in err


def check_change(cli, words, change, name, output):
    """A change between two shards is refused by name, and only the stale shard is redone."""
    assert is_redone(cli, words, "0/2") and not is_redone(cli, words, "0/2")
    change()
    assert is_redone(cli, words, "1/2")
    assert name in cli.refuses("merge", output)
    assert is_redone(cli, words, "0/2") and not is_redone(cli, words, "1/2")
    cli("merge", output)
    got = arrays("out")
    shutil.rmtree("out")
    cli("run", *words)
    assert_same(got, arrays("out"))


def point(link, target):
    Path(link).unlink(missing_ok=True)
    os.symlink(target, link)


def write_twin(path, like):
    """Other values, in a file of the same size and time."""
    before = os.stat(like)
    np.savez(path, **das_inputs(np.random.default_rng(7)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.path.getsize(path) == before.st_size


@pytest.mark.parametrize("how", ["link", "cp -p", "mv"])
def test_an_input_is_swapped_for_one_of_the_same_size_and_time(how, cli):
    write_twin("twin.npz", "das.npz")
    point("latest.npz", "das.npz")
    change = {
        "link": lambda: point("latest.npz", "twin.npz"),
        "cp -p": lambda: shutil.copy2("twin.npz", "das.npz"),
        "mv": lambda: os.rename("twin.npz", "das.npz"),
    }[how]
    check_change(cli, job("das", input="latest.npz"), change, "latest.npz", "out/o.npz")


def test_one_byte_of_a_large_input_changes(cli):
    inputs = dict(np.load("das.npz"))
    np.savez("das.npz", unused=np.zeros(40 << 20, "u1"), **inputs)

    def change():
        before = os.stat("das.npz")
        with open("das.npz", "r+b") as file:
            file.seek(100_000)
            file.write(b"x")
        os.utime("das.npz", ns=(before.st_atime_ns, before.st_mtime_ns))

    check_change(cli, job("das"), change, "das.npz", "out/o.npz")


@pytest.mark.parametrize("name", ["waterMask.h5", "avgSpatialCoh.h5"])
def test_an_optional_file_appears(name, cli):
    def change():
        with h5py.File(name, "w") as file:
            file["mask"] = np.tri(23, 17, 5, dtype="f4")

    check_change(cli, job("inversion", water_mask="auto"), change, name, "out/o")


def test_a_header_appears_that_comes_before_the_one_read(cli):
    def change():
        Path("range.off.hdr").write_text(Path("range.hdr").read_text())

    check_change(cli, job("insar-mask"), change, "range.off.hdr", "out/o.h5")


def test_a_variable_of_the_template_changes(cli):
    Path("t.cfg").write_text("mintpy.networkInversion.weightFunc = $WEIGHT\nother = $HOST\n")
    cli.env.update(WEIGHT="no", HOST="a")
    words = job("inversion", template="t.cfg")
    check_change(cli, words, lambda: cli.env.update(WEIGHT="coh"), "$WEIGHT", "out/o")
    assert is_redone(cli, words)
    cli.env["HOST"] = "b"
    assert not is_redone(cli, words)


def test_a_template_from_a_pipe_differs(cli):
    for index, weight in enumerate(["no", "coh"]):
        words = ["run", *job("inversion", template="/dev/stdin"), "--shard", f"{index}/2"]
        cli(*words, input=f"mintpy.networkInversion.weightFunc = {weight}")
    assert "/dev/stdin" in cli.refuses("merge", "out/o")


@pytest.mark.parametrize("how", ["file", "flag"])
def test_the_search_path_finds_another_file(how, cli):
    for folder, channel in [("first", 5), ("second", 9), ("third", 7)]:
        os.mkdir(folder)
        Path(folder, "bad.txt").write_text(str(channel))
    os.remove("first/bad.txt")
    words = [*job("adc-to-spng", bad="bad.txt"), "-P", "first", "-P", "second"]

    def change():
        if how == "file":
            Path("first/bad.txt").write_text("5")
        else:
            words[-1] = "third"

    check_change(cli, words, change, "bad.txt", "out/o.npz")


def move_out_of_stack(name, how):
    """Leaves a way to the dataset in the stack. Its values are then in `inputs/far.h5`."""
    with h5py.File(STACK, "r+") as stack, h5py.File("inputs/far.h5", "w") as far:
        far[name] = values = stack[name][()]
        del stack[name]
        if how == "virtual":
            layout = h5py.VirtualLayout(values.shape, values.dtype)
            layout[:] = h5py.VirtualSource("far.h5", name, values.shape)
            stack.create_virtual_dataset(name, layout)
        else:
            stack[name] = h5py.ExternalLink("middle.h5" if how == "chain" else "far.h5", name)
    with h5py.File("inputs/middle.h5", "w") as middle:
        middle["soft"] = h5py.ExternalLink("far.h5", "/")
        middle[name] = h5py.SoftLink(f"soft/{name}")


@pytest.mark.parametrize(
    "name, how, changed",
    [
        ("coherence", "virtual", "far.h5"),
        ("coherence", "link", "far.h5"),
        ("date", "link", "far.h5"),
        ("coherence", "chain", "far.h5"),
        ("coherence", "chain", "middle.h5"),
    ],
)
def test_a_file_behind_an_hdf5_file_changes(name, how, changed, cli):
    move_out_of_stack(name, how)

    def change():
        with h5py.File(f"inputs/{changed}", "r+") as file:
            file.attrs["edited"] = 1

    check_change(cli, job("inversion"), change, changed, "out/o")


def test_a_link_to_an_hdf5_file_leads_to_its_copy_beside_other_values(cli):
    move_out_of_stack("coherence", "link")
    shutil.copytree("inputs", "copy")
    with h5py.File("copy/far.h5", "r+") as far:
        far["coherence"][...] = 0.5
    point("stack.h5", STACK)

    def change():
        point("stack.h5", "copy/ifgramStack.h5")

    check_change(cli, job("inversion", input="stack.h5"), change, "far.h5", "out/o")


def test_another_current_folder_has_another_input(cli):
    os.mkdir("other")
    write_twin("other/das.npz", "das.npz")
    output = cli.folder / "out/o.npz"

    def change():
        cli.folder = cli.folder / "other"

    check_change(cli, job("das", output=output), change, "das.npz", output)


@pytest.mark.parametrize(
    "flags", [["--no-fuse"], ["--device", "torch-cpu"], ["--place", "DAS=torch-cpu"]]
)
def test_a_flag_changes_the_numbers(flags, cli):
    words = job("das")
    check_change(cli, words, lambda: words.extend(flags), "another graph", "out/o.npz")


def test_another_app_runs(cli):
    entries = [e for e in json.loads(cli("eval", *job("das"))) if e["type"] != "wire-cell"]
    app = next(entry for entry in entries if entry["type"] == "Pgrapher")
    das = next(entry for entry in entries if entry["type"] == "DAS")
    entries.append(das | {"name": "b", "data": das["data"] | {"wavenum": 2}})
    entries.append(json.loads(json.dumps(app).replace('"DAS"', '"DAS:b"')) | {"name": "b"})
    Path("g.json").write_text(json.dumps(entries))
    words = ["g.json", "-a", "Pgrapher"]

    def change():
        words[-1] = "Pgrapher:b"

    check_change(cli, words, change, "another graph", "out/o.npz")


def test_an_input_that_changes_during_the_run_fails_the_shard(cli):
    os.mkfifo("bad.txt")

    def feed():
        # Sources open before this pipe is read, and the run cannot end until it is closed.
        with open("bad.txt", "w") as pipe:
            os.utime("adc.npz", (1, 1))
            pipe.write("5")

    threading.Thread(target=feed, daemon=True).start()
    process = cli.start("run", *job("adc-to-spng", bad="bad.txt"), "--shard", "0/2")
    assert '"adc.npz" changed while this shard ran' in process.communicate(timeout=120)[1]
    assert process.returncode == 1 and not list(Path("out").rglob("*.json"))


@pytest.mark.parametrize("move", [os.rename, shutil.copytree])
def test_a_project_that_is_moved_whole_keeps_its_shards(move, cli):
    move_out_of_stack("coherence", "chain")
    os.mkdir("data")
    Path("data/bad.txt").write_text("5")
    jobs = {"a/o": job("inversion", "a"), "b/o.npz": job("adc-to-spng", "b", bad="bad.txt")}
    cli.env["WIRECELL_PATH"] = str(cli.folder / "data")
    assert all(is_redone(cli, words) for words in jobs.values())
    move(cli.folder, cli.folder.with_name("moved"))
    cli.folder = cli.folder.with_name("moved")
    cli.env["WIRECELL_PATH"] = str(cli.folder / "data")
    for output, words in jobs.items():
        assert not is_redone(cli, [*words, "-t", "1", "--device", "cpu"])
        assert is_redone(cli, words, "1/2")
        assert "both an input" in cli.refuses("merge", output, "--report", words[2].split("=")[1])
        cli("merge", output)
