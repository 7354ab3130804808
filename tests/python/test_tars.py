"""A tar gives what its members give from an .npz, whatever their order, links and padding."""

import io
import os
import random
import subprocess
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

GRAPH = """
local wc = import 'wcflow.libsonnet';
function(input, output) wc.main(wc.pipeline([
  wc.source('FrameSource', 'in', { inname: input, all_tags: true }),
  wc.sink('FrameSink', 'out', { outname: output, tags: ['a', 'b'] }),
]))
"""


def copy_job(input, output="got.npz"):
    Path("copy.jsonnet").write_text(GRAPH)
    return ["run", "copy.jsonnet", "-A", f"input={input}", "-A", f"output={output}"]


def block(tag, ident):
    return {
        f"frame_{tag}_{ident}": np.full((2, 4), ident + ord(tag), "f4"),
        f"channels_{tag}_{ident}": np.int32([3, 5]),
        f"tickinfo_{tag}_{ident}": np.array([0, 500.0, 0]),
    }


def appended_members():
    """Four events with one tag, then their second tag, then their masks."""
    members = {}
    for tag in "ab":
        for ident in range(4):
            members |= block(tag, ident)
    return members | {f"chanmask_bad_{n}": np.int32([[3, 0, n + 1]]) for n in range(4)}


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def pack(path, members):
    """A member is an array, or the type and the target of a link."""
    with tarfile.open(path, "w:" + path.partition(".tar")[2].lstrip(".")) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(f"{name}.npy")
            if isinstance(content, tuple):
                info.type, info.linkname = content
                tar.addfile(info)
            else:
                info.size = len(npy(content))
                tar.addfile(info, io.BytesIO(npy(content)))


def assert_holds(path, members):
    np.testing.assert_equal(dict(np.load(path)), members)


@pytest.mark.parametrize("path", ["in.tar", "in.tar.gz"])
@pytest.mark.parametrize("seed", range(5))
def test_members_in_any_order(path, seed, cli):
    members = list(appended_members().items())
    if seed:
        random.Random(seed).shuffle(members)
    pack(path, dict(members))
    np.savez("in.npz", **dict(members))
    cli(*copy_job("in.npz", "want.npz"))
    cli(*copy_job(path))
    assert_holds("got.npz", dict(members))
    assert np.load("got.npz").files == np.load("want.npz").files
    for shard in range(3):
        cli(*copy_job(path, "joined.npz"), "--shard", f"{shard}/3")
    cli("merge", "joined.npz")
    assert_holds("joined.npz", dict(members))


@pytest.mark.parametrize("path", ["in.tar", "in.tar.xz"])
def test_links(path, cli):
    members = block("a", 0) | block("a", 1) | block("a", 2)
    links = {
        "channels_a_1": (tarfile.LNKTYPE, "run/channels_a_0.npy"),
        "channels_a_2": (tarfile.SYMTYPE, "channels_a_1.npy"),
        "tickinfo_a_0": (tarfile.SYMTYPE, "../run/./tickinfo_a_2.npy"),
    }
    pack(path, {f"./run/{name}": content for name, content in (members | links).items()})
    cli(*copy_job(path))
    assert_holds("got.npz", members)


@pytest.mark.parametrize(
    "link, cause",
    [
        ((tarfile.SYMTYPE, "../das.npz"), '"../das.npz", which is not in the archive'),
        ((tarfile.LNKTYPE, "gone.npy"), '"gone.npy", which is not in the archive'),
        ((tarfile.SYMTYPE, "channels_a_0.npy"), "a loop"),
    ],
)
def test_broken_links_are_named(link, cause, cli):
    pack("in.tar", block("a", 0) | {"channels_a_0": link})
    error = cli.refuses(*copy_job("in.tar"))
    assert "channels_a_0.npy" in error and cause in error


@pytest.mark.parametrize("ending", ["tar", "tar.gz", "tar.bz2", "tar.xz", "tar.zst", "npz"])
def test_zeros_may_follow_but_nothing_else(ending, cli):
    members = block("a", 0)
    np.savez("in.npz", **members)
    path = Path(f"padded.{ending}")
    cli(*copy_job("in.npz", path))
    path.write_bytes(path.read_bytes() + bytes(70001))
    cli(*copy_job(path))
    assert_holds("got.npz", members)
    if ending != "npz":
        path.write_bytes(path.read_bytes() + b"more than padding")
        assert "damaged" in cli.refuses(*copy_job(path))


def test_a_pipe_refuses_a_member_that_comes_too_late(cli):
    os.mkfifo("pipe.tar")
    members = block("a", 0) | block("a", 1)
    pack("in.tar", members)
    with subprocess.Popen("cat in.tar > pipe.tar", shell=True):
        cli(*copy_job("pipe.tar"))
    assert_holds("got.npz", members)
    pack("in.tar", appended_members())
    with subprocess.Popen("cat in.tar > pipe.tar", shell=True):
        assert '"frame_b_0.npy" comes after its event' in cli.refuses(*copy_job("pipe.tar"))


def test_an_ordinary_tar_is_not_held_in_memory(cli):
    samples = np.zeros((2, 1 << 19), "f4")
    with tarfile.open("in.tar.gz", "w:gz", compresslevel=1) as tar:
        for ident in range(100):
            for name, array in (block("a", ident) | {f"frame_a_{ident}": samples}).items():
                info = tarfile.TarInfo(f"{name}.npy")
                info.size = len(npy(array))
                tar.addfile(info, io.BytesIO(npy(array)))
    process = cli.start(*copy_job("in.tar.gz"), "-q")
    peak_kib = 0
    while process.poll() is None:
        # The child's own figure in `wait4` starts from that of this process.
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak_kib = max([peak_kib, *map(int, status.partition("VmHWM:")[2].split()[:1])])
    assert process.returncode == 0
    assert 0 < peak_kib * 1024 < 50 * samples.nbytes


def test_an_array_longer_than_its_header_is_refused(cli):
    with zipfile.ZipFile("in.npz", "w") as archive:
        for name, array in block("a", 0).items():
            archive.writestr(f"{name}.npy", npy(array).replace(b"<f8", b"<f4"))
    assert 'tickinfo_a_0.npy": longer than its header' in cli.refuses(*copy_job("in.npz"))
