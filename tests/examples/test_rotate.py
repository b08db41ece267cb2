import sys

import numpy as np
import pytest
from scipy import ndimage

from examples import rotate
from tests.support import programs

# Neither square nor a whole number of blocks.
NOISE = np.random.default_rng(0).integers(0, 256, (13, 19, 4), np.uint8)


@pytest.fixture
def command(device, monkeypatch, tmp_path):
    """Runs `main` on the device, with a picture from a file."""
    monkeypatch.setenv("SAFERES_BACKEND", device.backend)
    monkeypatch.setenv("SAFERES_DEVICE", device.name)

    def run(picture, *arguments):
        np.save(tmp_path / "in.npy", picture)
        rotate.main([str(tmp_path / "in.npy"), *arguments])

    return run


@pytest.mark.parametrize(("degrees", "zoom"), [(30, 1.5), (-110, 0.7), (0, 2)])
def test_the_picture_matches_scipy_and_nothing_stays(s, degrees, zoom):
    before = s.stats().live
    found = rotate.rotate(s, NOISE, degrees, zoom)
    expected = rotate.rotate_in_scipy(NOISE, degrees, zoom)
    np.testing.assert_allclose(found, expected, rtol=0, atol=rotate.TOLERANCE)
    assert s.stats().live == before


def test_a_quarter_turn_moves_whole_pixels_anticlockwise(s):
    square = NOISE[:, :13]
    assert np.array_equal(rotate.rotate(s, square, 90, 1), np.rot90(square))


def test_the_reference_agrees_with_scipys_own_rotation_and_zoom():
    values, how = NOISE.astype(float), {"order": 1, "mode": "grid-constant"}
    turned = ndimage.rotate(values, 30, reshape=False, **how)
    zoomed = ndimage.zoom(values, (2, 2, 1), grid_mode=True, **how)
    np.testing.assert_allclose(rotate.rotate_in_scipy(NOISE, 30, 1), turned, atol=1e-9)
    np.testing.assert_allclose(rotate.rotate_in_scipy(NOISE, 0, 2), zoomed, atol=1e-9)


@pytest.mark.parametrize("axis", "xy")
def test_the_command_notices_half_a_pixel(command, monkeypatch, axis):
    for name in "SOURCE", "CUDA_SOURCE":
        monkeypatch.setattr(rotate, name, getattr(rotate, name).replace(f"{axis} + 0.5f", axis))
    with pytest.raises(SystemExit, match="differs from SciPy"):
        command(rotate.make_picture(12, 20))


def test_the_command_reads_and_writes_files(command, tmp_path):
    command(NOISE, "--degrees=180", "--zoom=1", f"--out={tmp_path / 'out.npy'}")
    assert np.array_equal(np.load(tmp_path / "out.npy"), NOISE[::-1, ::-1])


def test_the_command_makes_its_own_picture(device):
    result = programs.run("from examples.rotate import main; main(['--zoom=0.05'])", device=device)
    assert f"to (20, 26, 4), turned 30° on {device}" in result.stdout
    assert not result.stderr


def test_a_picture_without_alpha_is_refused(command, capsys):
    with pytest.raises(SystemExit):
        command(NOISE[..., :3])
    assert "(rows, columns, 4), not uint8 (13, 19, 3)" in capsys.readouterr().err


def test_the_command_says_that_scipy_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    with pytest.raises(SystemExit, match="pip install scipy"):
        rotate.main([])
