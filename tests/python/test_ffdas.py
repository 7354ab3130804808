"""The rest of ffdas's interface, against each function's definition."""

import time

import numpy as np
import pytest
import torch
import wcflow
from samples import complex_noise, das_inputs

assert_close = np.testing.assert_allclose


@pytest.fixture(params=["cpu", "torch-cpu"])
def device(request):
    return request.param


@pytest.fixture(params=[np.asarray, torch.as_tensor], ids=["numpy", "torch"])
def of(request):
    """Makes an array of one library."""
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("sources", [(7, 3), (2, 7, 3)])
def test_greens(sources, rng, of, device):
    srcpos = rng.normal(size=sources)
    dstpos = 4 + rng.normal(size=(5, 3, 3))
    k = rng.normal(size=6)
    x = complex_noise(rng, 2, 7, 6).astype("c16")
    r = np.linalg.norm(np.broadcast_to(srcpos, (2, 7, 3))[:, :, None, None] - dstpos, axis=-1)
    want = np.einsum("bsf,bsijf->bijf", x, np.exp(1j * k * r[..., None]) / r[..., None])
    got = wcflow.greens(of(srcpos), k, of(x), dstpos, device=device)
    assert type(got) is type(of(x))
    assert_close(got, want, atol=1e-5)


def test_einsum(rng, of, device):
    a = rng.normal(size=(2, 3, 4))
    b = rng.normal(size=(2, 4, 5))
    assert_close(wcflow.einsum("bij,bjk->bik", of(a), of(b), device=device), a @ b)
    assert_close(
        wcflow.einsum("k,a", of(a[0, 0]), of(b[0, 0]), device=device), np.outer(a[0, 0], b[0, 0])
    )


def test_gather_and_scatter(rng, of, device):
    x = rng.normal(size=(2, 4, 3))
    order = np.array([2, 0, 3, 1], "i4")
    gathered = wcflow.gather(of(x), of(order), 1, device=device)
    assert_close(gathered, x[:, order])
    assert_close(wcflow.scatter(gathered, order, -2, device=device), x)
    out = of(np.full((2, 6, 3), 9.0))
    want = np.full((2, 6, 3), 9.0)
    want[:, order + 1] = x
    assert wcflow.scatter(of(x), order + 1, 1, out=out, device=device) is out
    assert_close(out, want)
    with pytest.raises(ValueError, match="4"):
        wcflow.gather(x, order + 1, 1, device=device)


def test_contiguous_copy(rng, of):
    x = of(rng.normal(size=(3, 4))).T
    copy = np.asarray(wcflow.contiguous_copy(x))
    assert copy.flags.c_contiguous and not np.shares_memory(copy, np.asarray(x))
    assert_close(copy, x)


def test_interpolation_is_exact_for_linear_values_and_follows_changed_queries(rng, of, device):
    lattice = np.stack(np.meshgrid(*[np.arange(4.0)] * 3, indexing="ij")[::-1], -1)
    grid = lattice @ np.array([[1, 0.1, 0], [0, 1, 0.1], [0.1, 0, 1]])
    slope = np.array([1.0, -2.0, 3.0])
    queries = rng.uniform(1, 2, (5, 6, 3))
    interpolator = wcflow.Interpolator(of(grid), device=device)
    for _ in range(2):
        for factor in (1, 2):
            got = interpolator(of(factor * grid @ slope), queries, preprocess=True)
            assert_close(got, factor * queries @ slope, atol=1e-9)
        queries += 0.2
    queries[0, 0] = 99
    for fill in (None, -1.0, np.nan):
        got = wcflow.interpolate(grid, of(grid @ slope), queries, fill=fill, device=device)
        assert_close(got[0, :2], [fill or 0, queries[0, 1] @ slope])
    nearest = wcflow.interpolate(grid, grid @ slope, grid[1:3] + 0.01, mode="nearest", fill=7.0)
    assert_close(nearest[:, 1:3, 1:3], (grid @ slope)[1:3, 1:3, 1:3])


def test_distances_and_angles(rng, of):
    a = rng.normal(size=(4, 2, 3))
    b = rng.normal(size=(5, 3))
    assert_close(wcflow.cdist(of(a), b), np.linalg.norm(a[:, :, None] - b, axis=-1))
    nearest = np.clip(a, [-0.5, -1, 0], [0.5, 1, 0])
    assert_close(wcflow.rect_dist(of(a), [1, 2]), np.linalg.norm(a - nearest, axis=-1))
    want = np.arctan2(np.linalg.norm(np.cross(a, b[0]), axis=-1), a @ b[0])
    assert_close(wcflow.angle(of(a), of(b[0])), want)
    assert_close(wcflow.angle(of(0 * b), b), np.pi / 2)
    assert wcflow.cdist(of(a.astype("f4")), of(b.astype("f4"))).dtype == of(a.astype("f4")).dtype
    with pytest.raises(ValueError, match="last axis"):
        wcflow.cdist(a, b[:, :2])


def test_algorithms_by_name(rng):
    inputs = das_inputs(rng)
    got = wcflow.das(**inputs, algorithm=wcflow.Algorithm.ALG1)
    np.testing.assert_array_equal(got, wcflow.das(**inputs, algorithm=1))
    with pytest.raises(ValueError, match="ALG3"):
        wcflow.das(**inputs, algorithm=wcflow.Algorithm.ALG3)


def test_the_timer_gives_milliseconds(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", iter([2.0, 2.5]).__next__)
    with wcflow.utils.Timer() as timer, pytest.raises(RuntimeError):
        timer.elapsed_ms()
    monkeypatch.undo()
    assert timer.elapsed_ms() == 500
