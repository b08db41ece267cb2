import io

import numpy as np
import pytest

from examples import kdtree, pointer_struct
from tests.structs.support import kernels_for_cuda

POINTS = np.random.default_rng(1).integers(0, 100, (200, 3))


@pytest.fixture
def default_device(device, monkeypatch):
    monkeypatch.setenv("SAFERES_BACKEND", device.backend)
    monkeypatch.setenv("SAFERES_DEVICE", device.name)
    return device


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_pointer_struct(default_device, capsys):
    pointer_struct.main()
    versions = 2 if default_device.backend == "cuda" else 1
    assert capsys.readouterr().out.count("[ 1.  4.  9. 16. 25.]") == versions


def test_the_kernels_compile_for_cuda():
    assert kernels_for_cuda(kdtree.SOURCE, [kdtree.Node]) == ["nearest"]
    assert kernels_for_cuda(pointer_struct.CUDA_SOURCE, [pointer_struct.Series], "cuda") == [
        "square"
    ]


@pytest.mark.device_has("has_float64")
def test_kdtree_from_files(default_device, tmp_path, capsys):
    queries = np.random.default_rng(2).uniform(-20, 120, (40, 3))
    (tmp_path / "p.npy").write_bytes(npy(POINTS))
    (tmp_path / "q.npy").write_bytes(npy(queries))
    paths = [str(tmp_path / name) for name in ("p.npy", "q.npy", "out.npy")]
    assert kdtree.main([paths[0], "--queries", paths[1], "--out", paths[2]]) == 0
    assert "40 of 40 checked agree" in capsys.readouterr().out
    expected = np.square(queries[:, None] - POINTS).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(np.load(paths[2]), expected)


@pytest.mark.parametrize("points", [np.ones((1, 2)), np.ones((99, 2)), np.arange(99.0)[:, None]])
def test_kdtree_of_degenerate_points(s, points):
    queries = points[:9] + 0.25
    found = kdtree.search(s, points, queries)
    np.testing.assert_array_equal(points[found], points[:9])


def test_the_brute_force_check_notices_a_wrong_answer():
    points = np.array([[0.0], [1.0]])
    assert kdtree.count_wrong(points, points, np.array([0, 0])) == 1


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(POINTS),
        POINTS.astype(">f4"),
        POINTS.astype(np.uint8),
        np.rec.fromarrays(POINTS.T, names="x,y,z"),
    ],
    ids=["fortran", "big-endian", "bytes", "columns"],
)
def test_points_in_other_forms(tmp_path, array):
    (tmp_path / "p.npy").write_bytes(npy(array))
    np.testing.assert_array_equal(kdtree.read_points(tmp_path / "p.npy"), POINTS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        (b"", "not a .npy file"),
        (b"1,2,3\n", "not a .npy file"),
        (npy(POINTS)[:-9], "cannot read"),
        (npy(POINTS)[:30], "cannot read"),
        (npy(np.array([[1, None]])), "cannot read"),
        (npy(np.array([["a"]])), "not real numbers"),
        (npy(np.empty((0, 3))), "one point a row"),
        (npy(np.empty((2, 2, 2))), "one point a row"),
        (npy(np.array([[1], [np.nan]])), "row 1"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_bad_file_gets_a_message(tmp_path, capsys, content, message):
    if content is not None:
        (tmp_path / "p.npy").write_bytes(content)
    assert kdtree.main([str(tmp_path / "p.npy")]) == 2
    assert message in capsys.readouterr().err
