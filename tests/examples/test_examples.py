"""Each example ends as its calls do in order, and computes what it says."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import tensormap as tm

FOLDER = Path(__file__).parents[2] / "examples"


def jacobi(a, b):
    for _ in range(6):
        a[1:-1, 1:-1] = (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]) / 4
    return a


def red_black(u):
    for colour in (0, 1) * 3:
        for i, j in np.ndindex(len(u) - 2, len(u) - 2):
            if (i + j) % 2 == colour:
                u[i + 1, j + 1] = (
                    u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]
                ) / 4
    return u


def edit_distance(a, b, table):
    for i, j in np.ndindex(len(a), len(b)):
        replace = table[i, j] + (a[i] != b[j])
        table[i + 1, j + 1] = min(replace, table[i, j + 1] + 1, table[i + 1, j] + 1)
    return table


def attention(cache, states):
    for sequence in range(3):
        keys, values = np.concatenate(cache[:-3], axis=2)
        for step in range(5):
            query = states[step, sequence]
            keys = np.concatenate([keys, query.mean(axis=1, keepdims=True)], axis=1)
            values = np.concatenate([values, query.max(axis=1, keepdims=True)], axis=1)
            weights = np.exp(query @ keys.mT / 2)
            weights /= weights.sum(axis=-1, keepdims=True)
            states[step + 1, sequence] = np.tanh(query + weights @ values)
    return states


def kmeans(points, centres):
    for _ in range(3):
        nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
        centres = np.array([points[nearest == k].mean(axis=0) for k in range(len(centres))])
    return centres


def wave(height, speed):
    for _ in range(5):
        u = np.pad(height, 1, mode="edge")
        speed += (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * height) / 4
        height += speed
    return height


def covariance(samples, _):
    return np.cov(samples.T)


ATTENTION = {"sequences": 3, "steps": 5, "page": 8, "heads": 2, "group": 2, "width": 4}
# name: (arguments of make, arguments of run, the answer from the arrays, the plain algorithm)
EXAMPLES = {
    "jacobi": ({"n": 30}, {"steps": 6, "band": 4}, lambda a, b: a, jacobi),
    "red_black": ({"n": 20}, {"sweeps": 3, "band": 3}, lambda u: u, red_black),
    "cholesky": ({"n": 50}, {"tile": 8}, np.tril, np.linalg.cholesky),
    "edit_distance": ({"n": 45}, {"tile": 7}, lambda a, b, table: table, edit_distance),
    "paged_attention": (ATTENTION, {}, lambda cache, states: states, attention),
    "kmeans": ({"n": 200, "k": 4}, {"steps": 3, "tile": 30}, lambda _, centres: centres, kmeans),
    "wave_solver": ({"n": 25}, {"steps": 5, "band": 4}, lambda height, _: height, wave),
    "stream": ({"n": 100, "columns": 5}, {"block": 9}, lambda _, result: result, covariance),
}


def test_every_example_is_listed():
    assert {path.stem for path in FOLDER.glob("*.py")} == set(EXAMPLES)


@pytest.mark.filterwarnings("error::tensormap.RaceWarning", "error::tensormap.PerformanceWarning")
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    if name == "edit_distance":
        pytest.importorskip("numba")
    sizes, options, answer, plain = EXAMPLES[name]
    module = runpy.run_path(str(FOLDER / f"{name}.py"))
    expected = module["make"](**sizes)
    module["run"](*expected, **options)
    np.testing.assert_allclose(answer(*expected), plain(*module["make"](**sizes)), atol=1e-4)

    for settings in ({"workers": 2}, {"workers": 8, "window": 7}, {"check": True}):
        arrays = module["make"](**sizes)
        with tm.Runtime(**settings):
            module["run"](*arrays, **options)
        assert [array.tobytes() for array in arrays] == [array.tobytes() for array in expected]

    with tm.capture() as graph:
        module["run"](*arrays, **options)
    assert graph.parallelism() > 1.8


@pytest.mark.parametrize("kind", ["mapped", "HDF5"])
def test_the_stream_reads_a_file_within_a_small_limit(kind, tmp_path):
    module = runpy.run_path(str(FOLDER / "stream.py"))
    samples, result = module["make"](n=2000, columns=8)
    if kind == "mapped":
        np.save(tmp_path / "samples.npy", samples)
        source = np.load(tmp_path / "samples.npy", mmap_mode="r")
    else:
        source = pytest.importorskip("h5py").File(tmp_path / "samples.h5", "w")
        source = source.create_dataset("samples", data=samples)
    with tm.Runtime(4, max_bytes=20_000):
        module["run"](source, result, block=100)
    np.testing.assert_allclose(result, np.cov(samples.T), atol=1e-9)
