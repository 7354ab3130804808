"""The functions on arrays, against the graphs and against plain NumPy."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import wcflow
from samples import complex_noise, das_inputs, job


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch cannot be imported", exc_type=ImportError)


def network(rng, dates=7):
    pairs = [(a, b) for a in range(dates) for b in range(a + 1, min(a + 3, dates))] + [(5, 1)]
    steps, A = rng.uniform(0.03, 0.1, dates - 1), np.zeros((len(pairs), dates))
    for row, (a, b) in enumerate(pairs):
        A[row, a], A[row, b] = -1, 1
    return A[:, 1:], -A.cumsum(axis=1)[:, :-1] * steps, steps[:, None]


def fields(rng, modes):
    names = ("Ex", "Ey", "Hx", "Hy")
    grid = {"f": [1.0, 2.0], "x": np.arange(6.0), "y": np.arange(5.0)}
    return {name: complex_noise(rng, 2, modes, 6, 5) for name in names} | grid


def calls(convert):
    """Every function, on arrays that `convert` has made."""
    rng = np.random.default_rng(2)
    regions = convert(np.float32(rng.normal(size=(9, 40)) * (rng.random((9, 40)) < 0.6)))
    beam = [convert(array) for array in das_inputs(rng).values()]
    events = convert(rng.integers(0, 2, (2, 7, 9)))
    A, B, steps = network(rng)
    y, roots = (convert(np.float32(rng.uniform(0.5, 2, (len(A), 4, 5)))) for _ in range(2))
    sets = [{k: convert(np.asarray(v)) for k, v in fields(rng, n).items()} for n in (3, 2)]
    offsets = [convert(rng.normal(0, 2, (12, 9))) for _ in range(2)]
    bits, tables = convert(rng.integers(0, 255, (12, 9), np.uint8)), [np.tile([1, 7], (12, 1))]
    return [
        lambda **how: wcflow.rebaseline(regions, 0, 1, **how),
        lambda **how: wcflow.das(*beam, wavenum=1.5, **how),
        lambda **how: wcflow.das_sparse(*beam, events, **how),
        lambda **how: wcflow.truncate_rank(beam[0], 1, 4, **how),
        lambda **how: wcflow.invert_network(A, B, y, steps, roots, **how)[0],
        lambda **how: wcflow.outer_dot(*sets, **how),
        lambda **how: wcflow.insar_mask(tables, tables, bits, bits, *offsets, [3, 1.5], **how),
    ]


LAYOUTS = {
    "Fortran": np.asfortranarray,
    "sliced": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_does_not_matter(layout):
    for call, plain in zip(calls(LAYOUTS[layout]), calls(np.array), strict=True):
        np.testing.assert_allclose(call(), plain(), rtol=1e-12, strict=True)


@pytest.mark.parametrize("device", [None, "torch-cpu"])
def test_a_result_is_of_its_inputs_library(device, torch):
    threads = torch.get_num_threads()
    for call, plain in zip(calls(torch.from_numpy), calls(np.array), strict=True):
        want, got = plain(), call(device=device)
        assert isinstance(got, torch.Tensor) and isinstance(plain(device=device), np.ndarray)
        atol = 0 if want.dtype == np.uint32 else 1e-4 * abs(want).max()
        np.testing.assert_allclose(got.numpy(), want, 0, atol, strict=True)
    assert torch.get_num_threads() == threads
    with pytest.raises(ValueError, match="no device cuda:99"):
        call(device="cuda:99")


def outcome(call, device):
    try:
        return call(device=device)
    except ValueError:
        return None


TAKEN = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64"
TAKEN += " complex64 complex128"


@pytest.mark.filterwarnings("ignore:ComplexHalf|Casting complex")
@pytest.mark.parametrize("name", [*TAKEN.split(), "float8_e4m3fn", "complex32"])
def test_a_dlpack_type_works_on_every_device_or_raises_value_error(name, torch):
    worked = 0
    # One argument at a time has the type, of those that `calls` converts.
    arguments = []
    calls(lambda array: arguments.append(array) or array)
    for chosen in range(len(arguments)):
        numbers = iter(range(len(arguments)))

        def convert(array, chosen=chosen, numbers=numbers):
            tensor = torch.from_numpy(array)
            return tensor.abs().to(getattr(torch, name)) if next(numbers) == chosen else tensor

        for call in calls(convert):
            want, got = outcome(call, "cpu"), outcome(call, "torch-cpu")
            assert (got is None) == (want is None), chosen
            if want is not None:
                worked += 1
                want = want.numpy()
                atol = 0 if want.dtype == np.uint32 else 2e-3 * abs(np.nan_to_num(want)).max()
                np.testing.assert_allclose(got.numpy(), want, 0, atol, strict=True)
    assert worked


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_wide_unsigned_and_narrow_float_tensors(device, torch):
    beam = das_inputs(np.random.default_rng(1))
    events = np.ones((2, 7, 9), np.int64)
    want = wcflow.das_sparse(**beam, sparse_indices=events)
    for dtype in (torch.uint16, torch.uint32, torch.uint64):
        indices = torch.from_numpy(events).to(dtype)
        got = wcflow.das_sparse(**beam, sparse_indices=indices, device=device)
        np.testing.assert_allclose(got, want, atol=1e-3)
        most = torch.iinfo(dtype).max
        indices = torch.from_numpy(np.full(events.shape, most, indices.numpy().dtype))
        with pytest.raises(ValueError, match=f"sparse_indices has {most} "):
            wcflow.das_sparse(**beam, sparse_indices=indices, device=device)

    line = torch.tensor([0, 0, 1, 5, 3, 0, 0], dtype=torch.bfloat16)
    for given in (line, OnlyDlPack(line)):
        got = np.asarray(wcflow.rebaseline(given, device=device))
        np.testing.assert_array_equal(got, np.float32([0, 0, 0, 3, 0, 0, 0]), strict=True)
    for unfit in (line.to(torch.float8_e5m2), line.float().to_sparse()):
        with pytest.raises(ValueError, match="tensor is torch.float"):
            wcflow.rebaseline(unfit, device=device)


class OnlyDlPack:
    """An array of some other library."""

    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__


class Lazy:
    """Reads as a masked array, as a netCDF variable does."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def with_first_masked(array):
    return np.ma.array(array, mask=np.arange(array.size).reshape(array.shape) == 0)


@pytest.mark.parametrize("form", [lambda array: array, list, Lazy], ids=["array", "rows", "lazy"])
def test_masked_values_are_gaps_in_observations_and_refused_elsewhere(form):
    arguments = []
    plain = [call() for call in calls(lambda array: arguments.append(array) or array)]
    for call, want in zip(calls(np.ma.array), plain, strict=True):
        np.testing.assert_array_equal(call(), want, strict=True)

    refused = set()
    for chosen in range(len(arguments)):
        numbers = iter(range(len(arguments)))

        def convert(array, chosen=chosen, numbers=numbers):
            return form(with_first_masked(array)) if next(numbers) == chosen else array

        for call in calls(convert):
            try:
                call()
            except ValueError as error:
                assert "has masked values" in str(error)
                refused.add(chosen)
    # The one left is `y`.
    assert len(refused) == len(arguments) - 1

    A, B = [[1, 0], [-1, 1], [0, 1]], [[1, 0], [0, 1], [1, 1]]
    y = form(np.ma.masked_equal([[1], [1], [-9999]], -9999))
    series, _, count = wcflow.invert_network(A, B, y, [1, 1])
    assert (series.ravel().tolist(), count) == (pytest.approx([0, 1, 2], abs=1e-5), 2)


def test_masked_values_are_refused_in_tables_and_numbers():
    A, B, steps = network(np.random.default_rng(1))
    y, offsets = np.ones((len(A), 2)), np.zeros((3, 3))
    masked = with_first_masked(np.tile([0, 3], (3, 1)))
    for name, call in {
        "A": lambda: wcflow.invert_network(with_first_masked(A), B, y, steps),
        "B": lambda: wcflow.invert_network(A, with_first_masked(B), y, steps),
        "tbase_diff": lambda: wcflow.invert_network(A, B, y, with_first_masked(steps)),
        "ref_subswaths": lambda: wcflow.insar_mask([masked], [], None, None, offsets, offsets),
        "azi_idx_arr": lambda: wcflow.insar_mask([], [], None, None, offsets, offsets, masked[0]),
        "stop": lambda: wcflow.truncate_rank(offsets, 1, np.ma.masked),
    }.items():
        with pytest.raises(ValueError, match=f"^{name} has masked values"):
            call()


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_each_call_raises_its_own_warnings_on_any_thread(device, torch):
    def yee(cells):
        edges = np.linspace(-1, 1, cells + 1)
        values = dict.fromkeys(["Ex", "Ey", "Hx", "Hy"], np.ones((1, 1, cells, cells), complex))
        return values | {"f": [1.0], "x_edges": edges, "y_edges": edges}

    with pytest.warns(wcflow.WcflowWarning, match="their grids differ") as seen:
        wcflow.outer_dot(yee(6), yee(9), device=device)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: wcflow.outer_dot(yee(6), yee(n), device=device), [6, 9] * 8))
    assert [warning.filename for warning in seen] == [__file__] * 9


def test_rebaseline_leaves_its_input_and_subtracts_the_line():
    x = np.float32([0, 0, 1, 5, 3, 0, 0])
    assert wcflow.rebaseline(x).tolist() == [0, 0, 0, 3, 0, 0, 0] and x[3] == 5
    with pytest.raises(ValueError, match="axis 3"):
        wcflow.rebaseline(x, dim=3)


@pytest.mark.parametrize("layout", [np.array, *LAYOUTS.values()], ids=["rows", *LAYOUTS])
@pytest.mark.parametrize("dim", [0, 1])
def test_rebaseline_in_place_gives_the_same(layout, dim):
    rng = np.random.default_rng(4)
    x = layout(np.float32(rng.normal(size=(30, 40)) * (rng.random((30, 40)) < 0.6)))
    before, want = x.copy(), wcflow.rebaseline(x, dim)
    if x.flags.writeable and x.dtype.isnative:
        assert wcflow.rebaseline(x, dim, out=x) is x
        np.testing.assert_array_equal(x, want)
    else:
        with pytest.raises(ValueError, match="read-only|out is >f4"):
            wcflow.rebaseline(x, dim, out=x)
        np.testing.assert_array_equal(x, before)


def test_das_and_the_mask_equal_their_graphs(cli):
    cli("run", *job("das"))
    out = np.empty((5, 7, 9), np.complex64)
    assert wcflow.das(**np.load("das.npz"), wavenum=1.5, out=out) is out
    np.testing.assert_array_equal(out, np.load("out/o.npz")["image"])

    rows, columns = [-1, 0, 7.5, 89, 90, 3], [69.9, 2, 40.5, 70]
    cli("run", *job("insar-mask", azimuth_indices=rows, range_indices=columns))
    bands = [h5py.File(f)["science/LSAR/RSLC/swaths/frequencyA"] for f in ("ref.h5", "sec.h5")]
    mask = wcflow.insar_mask(
        *([band[f"validSamplesSubSwath{n}"] for n in (1, 2)] for band in bands),
        *(band["inputDataExceptionMask"] for band in bands),
        *(np.fromfile(f"{name}.off").reshape(90, 70) for name in ("range", "azimuth")),
        rows,
        columns,
    )
    np.testing.assert_array_equal(mask, h5py.File("out/o.h5")["mask"], strict=True)


def test_truncate_rank_equals_an_svd():
    x = np.random.default_rng(3).normal(size=(6, 40))
    u, s, v = np.linalg.svd(x, full_matrices=False)
    np.testing.assert_allclose(wcflow.truncate_rank(x, 2), u[:, 2:] * s[2:] @ v[2:], atol=1e-10)


def test_invert_network_equals_least_squares_with_gaps_zeros_and_weights():
    rng = np.random.default_rng(4)
    A, B, steps = network(rng)
    y, roots = np.float32(rng.normal(size=(len(A), 60))), rng.uniform(0.2, 3, (len(A), 60))
    y[rng.random(y.shape) < 0.1], y[0, :5], roots[:, 40:][rng.random((len(A), 20)) < 0.4] = (
        np.nan,
        0,
        0,
    )
    series, coherence, count = wcflow.invert_network(A, B, y, steps, roots, min_redundancy=0)
    for pixel in range(60):
        used = ~np.isnan(y[:, pixel])
        s, values = roots[used, pixel], y[used, pixel]
        rates = np.linalg.lstsq(B[used] * s[:, None], values * s, 1e-5)[0]
        np.testing.assert_allclose(series[1:, pixel], np.cumsum(rates * steps[:, 0]), atol=1e-4)
        want = abs(np.exp(1j * (values - B[used] @ rates)).mean())
        assert (coherence[pixel], count[pixel]) == (pytest.approx(want, abs=1e-4), used.sum())
    with pytest.raises(ValueError, match="row 0 of B"):
        wcflow.invert_network(A, A, y, steps)


def test_outer_dot_equals_the_trapezoid_rule():
    a, b = (fields(np.random.default_rng(modes), modes) for modes in (3, 2))
    area = np.outer([0.5, 1, 1, 1, 1, 0.5], [0.5, 1, 1, 1, 0.5])
    along, against = (
        np.einsum("fmxy,fnxy,xy->fmn", a[e].conj(), b[h], area)
        for e, h in [("Ex", "Hy"), ("Ey", "Hx")]
    )
    np.testing.assert_allclose(wcflow.outer_dot(a, b, bidirectional=False), (along - against) / 2)


@pytest.mark.parametrize("symmetry", [(0, 0, 0), (1, -1, 0)])
@pytest.mark.parametrize("colocate", [True, False])
def test_outer_dot_takes_and_gives_tidy3d_objects(symmetry, colocate):
    import tidy3d as td
    from tidy3d.plugins.mode import ModeSolver

    # With loss the fields are complex, so a wrong conjugate shows.
    medium = td.Medium(permittivity=9, conductivity=0.02)
    core = td.Structure(geometry=td.Box(size=(0.6, 0.3, td.inf)), medium=medium)
    grid = td.GridSpec.uniform(0.05)
    scene = td.Simulation(
        size=(2, 2, 1), grid_spec=grid, structures=[core], run_time=1e-12, symmetry=symmetry
    )
    plane, spec = td.Box(size=(1.5, 1.5, 0)), td.ModeSpec(num_modes=2)
    modes = ModeSolver(
        simulation=scene, plane=plane, mode_spec=spec, freqs=[2e14], colocate=colocate
    ).data_raw
    got, want = wcflow.outer_dot(modes, modes.copy()), modes.outer_dot(modes)
    assert type(got) is type(want) and got.coords.equals(want.coords)
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_call_frees_the_interpreter():
    inputs = das_inputs(np.random.default_rng(5), 64, 64, 4, (64, 64))
    started, finished = threading.Event(), threading.Event()

    def work():
        started.set()
        for _ in range(20):
            wcflow.das(**inputs)
        finished.set()

    wcflow.das(**inputs)
    interval = sys.getswitchinterval()
    # Now this thread gets a turn only if the other gives the interpreter up.
    sys.setswitchinterval(1000)
    try:
        threading.Thread(target=work).start()
        started.wait()
        assert not finished.is_set()
        finished.wait()
    finally:
        sys.setswitchinterval(interval)


def test_an_array_is_taken_from_a_gpu_that_is_not_the_current_one(monkeypatch):
    torch = pytest.importorskip("torch")
    current = [0]

    @contextlib.contextmanager
    def device(index):
        current.append(index)
        yield
        current.pop()

    class OnSecondGpu:
        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self):
            if current[-1] != 1:
                raise BufferError("not the current device")
            return torch.to_dlpack(torch.arange(3.0))

    from_dlpack = torch.from_dlpack
    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch, "from_dlpack", lambda array: from_dlpack(array.__dlpack__()))
    assert wcflow._arrays.to_torch("x", OnSecondGpu()).tolist() == [0, 1, 2]
    assert current == [0]
