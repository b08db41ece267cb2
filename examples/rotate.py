"""Rotate and resample a picture through a texture: python examples/rotate.py [--degrees D]

Each pixel of the result asks the sampler for the colour at the point that it came from. The
sampler blends the four pixels around that point, and gives transparent black outside the picture.
"""

import argparse
import math
import sys

import numpy as np
from numpy.typing import NDArray

from saferes import gpu

Picture = NDArray[np.uint8]  # Rows, columns, RGBA.

# In levels out of 255. GPUs blend with 8-bit weights, which can cost one level on each axis, and
# the result is rounded. Half a pixel's error at a sharp edge costs about a hundred.
TOLERANCE = 3

# In both languages the centre of pixel i is at i + 0.5, and colours are read as 0 to 1.
SOURCE = """
__kernel void resample(__global uchar4 *out, int width, int height, float2 turn, float2 centre,
                       __read_only image2d_t picture, sampler_t sampler) {
    int x = get_global_id(0), y = get_global_id(1);
    float u = x + 0.5f - 0.5f * width, v = y + 0.5f - 0.5f * height;
    float2 at = centre + (float2)(turn.x * u - turn.y * v, turn.y * u + turn.x * v);
    out[y * width + x] = convert_uchar4_sat_rte(255 * read_imagef(picture, sampler, at));
}"""

# OpenCL C that uses images is not translated for CUDA, so the kernel has a twin.
CUDA_SOURCE = """
__global__ void resample(uchar4 *out, int width, int height, float2 turn, float2 centre,
                         cudaTextureObject_t picture) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height)  // CUDA runs whole blocks.
        return;
    float u = x + 0.5f - 0.5f * width, v = y + 0.5f - 0.5f * height;
    float4 c = tex2D<float4>(picture, centre.x + (turn.x * u - turn.y * v),
                             centre.y + (turn.y * u + turn.x * v));
    out[y * width + x] = make_uchar4(rintf(255 * c.x), rintf(255 * c.y), rintf(255 * c.z),
                                     rintf(255 * c.w));
}"""


def zoomed_size(picture: Picture, zoom: float) -> tuple[int, int]:
    return math.ceil(picture.shape[0] * zoom), math.ceil(picture.shape[1] * zoom)


def rotate(s: gpu.Session, picture: Picture, degrees: float, zoom: float) -> Picture:
    """Anticlockwise about the centre, and `zoom` times as large. The corners are cut off."""
    (height, width), angle = zoomed_size(picture, zoom), math.radians(degrees)
    turn = math.cos(angle) / zoom, math.sin(angle) / zoom
    centre = picture.shape[1] / 2, picture.shape[0] / 2  # Kernels count x first.
    with s.scope() as job:
        resample = job.kernel(SOURCE, cuda=CUDA_SOURCE)
        image = job.image(picture, channels=4, normalized=True)  # Only floats can be blended.
        texture = image.texture(gpu.sampler(filter="linear", address="clamp"))
        out = job.empty((height, width, 4), np.uint8)
        resample(out, width, height, turn, centre, texture, threads=(width, height))
        return out.download()


def rotate_in_scipy(picture: Picture, degrees: float, zoom: float) -> NDArray[np.float64]:
    try:
        from scipy import ndimage
    except ImportError:
        sys.exit("SciPy is missing, and the result is checked against it: pip install scipy")
    size, angle = zoomed_size(picture, zoom), math.radians(degrees)
    # SciPy counts rows first, and has the centre of pixel i at i.
    matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) / zoom
    offset = np.subtract(picture.shape[:2], 1) / 2 - matrix @ np.subtract(size, 1) / 2
    planes = [
        ndimage.affine_transform(plane, matrix, offset, size, order=1, mode="grid-constant")
        for plane in np.moveaxis(picture.astype(np.float64), -1, 0)
    ]
    return np.stack(planes, axis=-1)


def make_picture(height: int, width: int) -> Picture:
    """The ramps show which way it turned, and the squares' sharp edges show a small shift."""
    y, x = np.indices((height, width))
    planes = x / width, y / height, (x // 8 + y // 8) % 2, np.ones((height, width))
    return (255 * np.stack(planes, axis=-1)).astype(np.uint8)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("picture", nargs="?", help="a .npy file of 8-bit RGBA; else one is made")
    parser.add_argument("--degrees", type=float, default=30, metavar="D", help="anticlockwise")
    parser.add_argument("--zoom", type=float, default=1.5)
    parser.add_argument("--out", help="a .npy file for the result")
    options = parser.parse_args(argv)
    if not (0 < options.zoom < math.inf and math.isfinite(options.degrees)):
        parser.error("--zoom must be above 0, and both it and --degrees finite")
    picture = np.load(options.picture) if options.picture else make_picture(384, 512)
    if picture.dtype != np.uint8 or picture.shape[2:] != (4,):
        parser.error(
            f"needs uint8 of shape (rows, columns, 4), not {picture.dtype} {picture.shape}"
        )
    expected = rotate_in_scipy(picture, options.degrees, options.zoom)

    with gpu.session() as s:
        result = rotate(s, picture, options.degrees, options.zoom)
        print(f"{picture.shape} to {result.shape}, turned {options.degrees:g}° on {s.device}")
    error = np.abs(result - expected).max()
    print(f"largest difference from SciPy: {error:.2f} levels out of 255")
    if not error <= TOLERANCE:
        sys.exit("the result differs from SciPy's")
    if options.out:
        np.save(options.out, result)


if __name__ == "__main__":
    main()
