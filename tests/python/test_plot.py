"""`wcflow plot`, judged by its pixels."""

import io
import tarfile

import h5py
import numpy as np
import pytest
from PIL import Image

# Anode 1 of ProtoDUNE, with its rows in no order.
CHANNELS = np.random.default_rng(0).permutation(np.arange(2560, 5120)).astype("i4")
FIRST_TICK = 1000
TICKS = 200


def members() -> dict[str, np.ndarray]:
    """Raw data with a pulse on channel 3400 at tick 1050, and a mask on its ticks 1100 to 1149."""
    samples = np.full((len(CHANNELS), TICKS), 900, "i2")
    samples[CHANNELS == 3400, 50] += 100
    return {
        "frame": samples,
        "channels": CHANNELS,
        "tickinfo": np.array([0, 500.0, FIRST_TICK]),
        "chanmask": np.array([[3400, 1100, 1150]], "i4"),
    }


def save(name: str, arrays: dict[str, np.ndarray]) -> None:
    tags = {kind: "bad" if kind == "chanmask" else "" for kind in arrays}
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file.update({f"7/{kind}_{tags[kind]}": array for kind, array in arrays.items()})
        return
    named = {f"{kind}_{tags[kind] or '*'}_7": array for kind, array in arrays.items()}
    if name.endswith(".npz"):
        np.savez(name, **named)
        return
    with tarfile.open(name, "w") as tar:
        for member, array in named.items():
            data = io.BytesIO()
            np.save(data, array)
            info = tarfile.TarInfo(f"{member}.npy")
            info.size = data.tell()
            tar.addfile(info, io.BytesIO(data.getvalue()))


def drawn(cli, *words: object) -> np.ndarray:
    cli("plot", *words, "-o", "p.png")
    return np.asarray(Image.open("p.png").convert("RGB")).astype(int)


def inside(picture: np.ndarray) -> np.ndarray:
    """What lies within the plot's black outline."""
    black = (picture == 0).all(axis=2)
    rows = np.flatnonzero(black.sum(axis=1) > 1000)
    columns = np.flatnonzero(black[rows[0] : rows[-1]].all(axis=0))
    return picture[rows[0] + 1 : rows[-1], columns[0] + 1 : columns[1]]


def extent(pixels: np.ndarray, axis: int) -> tuple[float, float]:
    """Where the true pixels start and end, as shares of that axis."""
    found = np.nonzero(pixels)[axis]
    return found.min() / pixels.shape[axis], (found.max() + 1) / pixels.shape[axis]


def is_masked(picture: np.ndarray) -> np.ndarray:
    return picture[..., 1] > picture[..., [0, 2]].max(axis=2) + 20


@pytest.mark.parametrize("name", ["f.npz", "f.tar", "f.h5"])
def test_a_waveform_is_that_of_the_channel_with_the_number(cli, name: str) -> None:
    save(name, members())
    plot = inside(drawn(cli, name, "--channel", 3400, "--range=-100,200", "--event", 7))
    line = plot[..., 2] > plot[..., 0] + 80
    assert extent(line, 0) == pytest.approx((1 / 3, 2 / 3), abs=0.01)
    assert extent(line[: len(line) // 2], 1) == pytest.approx((0.25, 0.255), abs=0.004)
    assert extent(is_masked(plot), 1) == (0.5, 0.75)

    row = np.flatnonzero(CHANNELS == 3400)[0]
    assert (inside(drawn(cli, name, "--slice", row, "--range=-100,200")) == plot).all()
    assert not is_masked(drawn(cli, name, "--channel", 3401)).any()


def test_an_event_display_is_in_order_of_channel_with_its_views(cli) -> None:
    save("f.npz", members())
    picture = drawn(cli, "f.npz", "--channels", "3340:3420", "--ticks", "1040:1140")
    plot = inside(picture)
    pulse = (plot != 255).any(axis=2) & ~is_masked(plot)
    boundary = pulse.all(axis=1)
    assert np.flatnonzero(boundary).tolist() == [len(plot) // 4]
    pulse[boundary] = False
    assert [extent(pulse, 0), extent(pulse, 1)] == [(60 / 80, 61 / 80), (0.1, 0.11)]
    assert extent(is_masked(plot), 1) == (0.6, 1.0)
    assert is_masked(picture).sum() > is_masked(plot).sum(), "there is no legend"


def test_charge_keeps_its_level(cli) -> None:
    save("f.npz", members())
    plot = inside(drawn(cli, "f.npz", "--channel", 2560, "--unit=electrons", "--range=0,1200"))
    assert extent(plot[..., 2] > plot[..., 0] + 80, 0) == pytest.approx((0.25, 0.25), abs=0.01)


def test_one_axis_of_any_array_is_a_line(cli) -> None:
    np.save("ramps.npy", np.outer([1, 2], np.linspace(0, 1, 300)))
    plot = inside(drawn(cli, "ramps.npy", "--slice", 1, "--range=0,4"))
    assert extent(plot[..., 2] > plot[..., 0] + 80, 0) == pytest.approx((0.5, 1), abs=0.01)
    assert "needs a frame" in cli.refuses("plot", "ramps.npy", "-o", "q.png", "--channel", 1)


@pytest.mark.parametrize(
    ("flag", "parts"),
    [
        ("--channel=5", ["--channel is 5", "f.npz", "2560 to 5119"]),
        ("--channels=9:3", ["--channels is 9:3"]),
        ("--channel=x", ["--channel", "'x'"]),
        ("--ticks=0:200", ["--ticks is 0:200", "1000 to 1199"]),
        ("--event=0", ["--event is 0", "are 7"]),
        ("--tag=gauss", ["--tag", '"gauss"', "are *"]),
        ("--views=1,1,1", ["--views 1,1,1", "2560 channels"]),
        ("--range=3,inf", ["--range", "inf"]),
    ],
)
def test_what_a_frame_lacks_is_named(cli, flag: str, parts: list[str]) -> None:
    save("f.npz", members())
    error = cli.refuses("plot", "f.npz", "-o", "p.png", flag)
    assert all(part in error for part in parts), error
