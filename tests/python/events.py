"""Simulated events of the detector that needs no file, and the flaws that real ones have."""

import json
from pathlib import Path

import numpy as np

NOISE = 14.0
FRAME = "frame_*_0"


def simulate(cli, **arguments):
    """Runs the simulation, and gives the arrays of its waveforms with the samples as floats."""
    cli("run", "simulate.jsonnet", *words({"nticks": 3000, "tracks": 20, **arguments}))
    with np.load("adc.npz") as file:
        return {name: file[name].astype("f4") if "frame" in name else file[name] for name in file}


def words(arguments):
    """Strings go as they are, apart from a description, which is code."""
    spelt = []
    for key, value in arguments.items():
        if isinstance(value, str) and "import" not in value:
            spelt += ["-A", f"{key}={value}"]
        else:
            spelt += [
                "--tla-code",
                f"{key}={value if isinstance(value, str) else json.dumps(value)}",
            ]
    return spelt


def job(arrays, graph="adc-to-spng.jsonnet", **arguments):
    """The words that process these arrays."""
    np.savez("in.npz", **arrays)
    return ["run", graph, "-q", *words({"input": "in.npz", "detname": "generated", **arguments})]


def process(cli, arrays, *flags, **arguments):
    """The arrays that processing writes, and what it says on standard error."""
    child = cli.start(*job(arrays, **arguments), *flags)
    _, said = child.communicate(timeout=120)
    assert child.returncode == 0, said
    with np.load("spng.npz") as file:
        return dict(file), said


def quality(cli, figure):
    """A figure of the last output, for U, V and W."""
    figures = json.loads(cli("quality", "spng.npz", "truth.npz").splitlines()[-1])
    return np.array([figures[view][figure] for view in "UVW"])


def description(fields):
    return (
        "local wc = import 'wcflow.libsonnet'; local d = import 'detectors.libsonnet'; "
        f"d.generated {{ {fields} }}"
    )


def write_response(name, collecting, origin=100.0):
    """A field response of smooth pulses on one wire, `origin` mm from the response plane."""
    speed = 1.6e-3
    time = np.arange(int(origin / speed / 100) + 200) * 100.0 - origin / speed
    pulse = np.exp(-0.5 * (time / 1000) ** 2) / (1000 * np.sqrt(2 * np.pi))

    def plane(index):
        own = -pulse if index == collecting else pulse * (time / 1000 - 0.002)
        paths = [
            {"pitchpos": 4.7 * (wire + tenth / 10), "current": {"array": {"elements": current}}}
            for wire in range(-2, 3)
            for tenth in range(-5, 1)
            for current in [(own * (wire == 0)).tolist()]
        ]
        paths = [{"PathResponse": path} for path in paths]
        return {"PlaneResponse": {"planeid": index, "pitch": 4.7, "paths": paths}}

    planes = [plane(index) for index in range(3)]
    response = {"period": 100, "origin": origin, "speed": speed, "planes": planes}
    Path(name).write_text(json.dumps({"FieldResponse": response}))


def smooth_noise(rng, shape, width):
    """Noise of deviation 1 that changes over about `width` ticks."""
    gains = np.exp(-2 * (np.pi * width * np.fft.rfftfreq(shape[-1])) ** 2)
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=shape)) * gains, shape[-1])
    return noise / noise.std()


BOARD = np.r_[100:140, 900:940, 2200:2248]
CHANNELS = [20, 1000, 2300]


def drift(adc, rng):
    adc += rng.normal(0, 3 * NOISE, (len(adc), 1)) * np.linspace(-0.5, 0.5, adc.shape[1])


def wander(adc, rng):
    adc += NOISE / 3 * smooth_noise(rng, adc.shape, 200)


def steps(adc, rng):
    adc[CHANNELS, 400:] += np.array([[2.5], [-5], [40]]) * NOISE


def sinking_step(adc, rng):
    adc[20, 400:] += 30 * NOISE * np.exp(-np.arange(adc.shape[1] - 400) / 300)


def drop_outs(adc, rng):
    adc[CHANNELS, 1500:] = 0


def dead(adc, rng):
    adc[CHANNELS] = 900 + rng.normal(0, 0.05 * NOISE, adc.shape[1])


def loud(adc, rng):
    adc[CHANNELS] += 15 * NOISE * smooth_noise(rng, (3, adc.shape[1]), 2)


def glitches(adc, rng):
    adc[CHANNELS, 400:404] = 16383


def pickup(adc, rng):
    adc[[20, 1000]] += 5 * NOISE * np.sin(np.arange(adc.shape[1]) / 70)


def board_dip(adc, rng):
    adc[BOARD] -= 20 * NOISE * np.exp(-0.5 * ((np.arange(adc.shape[1]) - 400) / 30) ** 2)


def board_of_zeros(adc, rng):
    adc[BOARD] = 0


# Each flaw, and what the warning must say of it.
FLAWS = {
    drift: None,
    wander: None,
    steps: "3 channels are masked",
    sinking_step: "1 unsteady (20)",
    drop_outs: "3 stuck for a time (20, 1000, 2300)",
    dead: "3 dead (20, 1000, 2300)",
    loud: "3 loud (20, 1000, 2300)",
    glitches: "3 glitching (20, 1000, 2300)",
    pickup: "2 unsteady (20, 1000)",
    board_dip: "128 dipping with their board (100 to 139, 900 to 939, 2200 to 2247)",
    board_of_zeros: "128 dead (100 to 139, 900 to 939, 2200 to 2247)",
}
