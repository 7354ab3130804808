"""The cache of detector files never changes a result."""

import json
from pathlib import Path

import numpy as np
from samples import job

DETECTOR = "local d = import 'detectors.libsonnet'; d.generated { field: d.field('field.json') }"


def write_field(gain):
    current = {"array": {"elements": list(gain * 1e-4 * np.exp(-np.arange(2000) / 3) + 1e-9)}}
    paths = [{"PathResponse": {"pitchpos": x, "current": current}} for x in (0, -1, -2)]
    planes = [{"PlaneResponse": {"planeid": i, "pitch": 4.7, "paths": paths}} for i in range(3)]
    Path("field.json").write_text(json.dumps({"FieldResponse": {"period": 100, "planes": planes}}))


def test_an_entry_is_used_only_while_it_is_sound_and_of_the_same_content(cli):
    def image(cache):
        cli.env["WCFLOW_CACHE"] = cache
        cli(
            "run",
            *job("adc-to-spng"),
            "--tla-code",
            f"detname={DETECTOR}",
            "--tap",
            "w_gauss=w.npz",
        )
        return np.load("w.npz")["out0"]

    write_field(1)
    want = image("")
    np.testing.assert_array_equal(image("cache"), want)
    [entry] = Path("cache").iterdir()
    sound, written = entry.read_bytes(), entry.stat().st_ino
    np.testing.assert_array_equal(image("cache"), want)
    assert entry.stat().st_ino == written
    entry.write_bytes(sound[:100] + b"\x7f" * 8 + sound[108:])
    np.testing.assert_array_equal(image("cache"), want)
    assert entry.read_bytes() == sound
    np.testing.assert_array_equal(image("in.npz/not a folder"), want)
    write_field(2)
    changed = image("cache")
    assert abs(changed).max() < 0.7 * abs(want).max()
    np.testing.assert_array_equal(changed, image(""))
