"""Kernels that sample an image on either backend, and NumPy's account of the result."""

import functools
import itertools

import numpy as np

_OPENCL = """
__kernel void sample_{n}{kind}(__read_only image{n}d_t image, sampler_t how,
                               __global const float4 *at, __global {type}4 *out) {{
    out[get_global_id(0)] = read_image{kind}(image, how, at[get_global_id(0)]{lanes});
}}
__kernel void paint_{n}{kind}(__write_only image{n}d_t image, __global const {type}4 *colours) {{
    int4 at = (int4)(get_global_id(0), get_global_id(1), get_global_id(2), 0);
    int i = at.x + get_global_size(0) * (at.y + get_global_size(1) * at.z);
    write_image{kind}(image, at{lanes}, colours[i]);
}}
"""
_CUDA = """
__global__ void sample_{n}{kind}(cudaTextureObject_t image, const float4 *at, {type}4 *out) {{
    float4 p = at[threadIdx.x];
    out[threadIdx.x] = tex{n}D<{type}4>(image, {coordinates});
}}
"""
_KINDS = {"f": "float", "i": "int", "ui": "uint"}
_VARIANTS = [
    {"n": n, "kind": kind, "type": name, "lanes": [".x", ".xy", ""][n - 1], "coordinates": xyz}
    for n, xyz in enumerate(["p.x", "p.x, p.y", "p.x, p.y, p.z"], 1)
    for kind, name in _KINDS.items()
]
OPENCL = "#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable\n" + "".join(
    _OPENCL.format(**each) for each in _VARIANTS
)
CUDA = "".join(_CUDA.format(**each) for each in _VARIANTS)


def kind_of(image):
    return "f" if image.normalized else {"f": "f", "i": "i", "u": "ui"}[image.dtype.kind]


def axes_of(image):
    return image.ndim - (image.channels > 1)


def lane_type(image):
    return {"f": np.float32, "i": np.int32, "ui": np.uint32}[kind_of(image)]


def sample(program, image, sampler, points):
    """`points` has a row for each, x first. The result has the image's channels."""
    s, at = image.session, np.zeros((len(points), 4), np.float32)
    at[:, : points.shape[1]] = points
    out = s.empty(at.shape, lane_type(image))
    kernel = program[f"sample_{axes_of(image)}{kind_of(image)}"]
    kernel(image.texture(sampler), s.upload(at), out, threads=len(at))
    return out.download()[:, : image.channels]


def as_seen(pixels, normalized):
    return np.maximum(pixels / np.iinfo(pixels.dtype).max, -1) if normalized else pixels


def _addressed(index, length, mode):
    if mode == "repeat":
        return index % length
    if mode == "mirrored_repeat":
        index = index % (2 * length)
        return np.minimum(index, 2 * length - 1 - index)
    return np.clip(index, 0, length - 1)


def reference(values, sampler, points):
    """`values` has a last axis for the channels, even for one."""
    shape = values.shape[:-1]
    at = points[:, ::-1] * (shape if sampler.normalized else 1)

    def fetch(index):
        inside = [_addressed(index[:, k], n, sampler.address) for k, n in enumerate(shape)]
        is_border = ((index < 0) | (index >= shape)).any(1) & (sampler.address == "clamp")
        return np.where(is_border[:, None], 0, values[tuple(inside)])

    if sampler.filter == "nearest":
        return fetch(np.floor(at).astype(int))
    low = np.floor(at - 0.5).astype(int)
    share = at - 0.5 - low
    corners = map(np.array, itertools.product((0, 1), repeat=len(shape)))
    return functools.reduce(
        np.add,
        (np.where(c, share, 1 - share).prod(1)[:, None] * fetch(low + c) for c in corners),
    )
