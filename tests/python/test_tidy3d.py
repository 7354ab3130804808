"""`dot`, and results as tidy3d saves them, against tidy3d itself."""

import numpy as np
import pytest
import tidy3d as td
import wcflow
from samples import arguments
from tidy3d.plugins.mode import ModeSolver

PLANE = td.Box(size=(1.5, 1.5, 0))
# With loss the fields are complex, so a wrong conjugate shows.
CORE = td.Structure(
    geometry=td.Box(size=(0.6, 0.3, td.inf)), medium=td.Medium(permittivity=9, conductivity=0.02)
)
SCENE = td.Simulation(
    size=(2, 2, 1), grid_spec=td.GridSpec.uniform(0.08), structures=[CORE], run_time=1e-12
)


def solve(count, freqs, name="modes"):
    spec = td.ModeSpec(num_modes=count)
    data = ModeSolver(simulation=SCENE, plane=PLANE, mode_spec=spec, freqs=freqs).data_raw
    return data.updated_copy(monitor=data.monitor.updated_copy(name=name))


def as_field(modes):
    monitor = td.FieldMonitor(size=PLANE.size, freqs=modes.monitor.freqs, name="field")
    parts = modes.field_components.items()
    fields = {name: td.ScalarFieldDataArray(own.sum("mode_index")) for name, own in parts}
    return td.FieldData(monitor=monitor, grid_expanded=modes.grid_expanded, **fields)


@pytest.fixture(scope="module")
def sets():
    three = solve(3, [2e14, 2.1e14, 2.2e14], "three")
    one = solve(1, [2.05e14], "one")
    return {"three": three, "two": solve(2, [2.2e14, 2e14]), "one": one, "field": as_field(three)}


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
@pytest.mark.parametrize(
    "pair",
    "three,three three,two two,three three,one three,field field,two field,one field,field".split(),
)
def test_dot_is_tidy3ds(pair, device, sets):
    left, right = [sets[name] for name in pair.split(",")]
    for options in ({}, {"conjugate": False, "bidirectional": False}):
        want = left.dot(right, **options)
        got = wcflow.dot(left, right, **options, device=device)
        assert type(got) is type(want) and got.coords.equals(want.coords)
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_simulations_monitors_are_chosen_by_name(sets, cli):
    data = [sets["field"], sets["three"]]
    scene = SCENE.updated_copy(monitors=[own.monitor for own in data], validate=False)
    td.SimulationData(simulation=scene, data=data).to_file("run.hdf5.gz")
    words = arguments("overlap", left="run.hdf5.gz", output="out.npz")
    assert "field, three" in cli.refuses("run", *words)
    assert "field, three" in cli.refuses("run", *words, "-A", "monitor=four")
    cli("run", *words, "-A", "monitor=three")
    np.testing.assert_allclose(np.load("out.npz")["overlap"], data[1].outer_dot(data[1]), atol=1e-5)
    cli("run", *words, "-A", "left_monitor=three", "-A", "right_monitor=field", "-A", "product=dot")
    got = np.load("out.npz")
    np.testing.assert_allclose(got["overlap"], data[1].dot(data[0]), atol=1e-5)
    assert list(got["dims"]) == ["f", "mode_index"] and list(got["mode_index"]) == [0, 1, 2]


def test_a_mode_simulations_data(cli):
    solver = ModeSolver(
        simulation=SCENE, plane=PLANE, mode_spec=td.ModeSpec(num_modes=2), freqs=[2e14]
    )
    data = td.ModeSimulation.from_mode_solver(solver).run_local()
    data.to_file("modes.hdf5")
    cli("run", *arguments("overlap", left="modes.hdf5", output="out.npz"))
    want = data.modes.outer_dot(data.modes)
    np.testing.assert_allclose(np.load("out.npz")["overlap"], want, atol=1e-5)
    np.testing.assert_allclose(wcflow.outer_dot(data), want, atol=1e-5)
