"""As in uses.py, for what has no type of its own, or takes too long to be part of a type's use."""

import functools

import numpy as np

from saferes import gpu
from tests.support import devices
from tests.witness.uses import DATA, GRID, USES, check

_SCALE_IMAGE = """
__kernel void scale_image(
    __read_only image2d_t from, sampler_t sampler, __write_only image2d_t to, uint a
) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imageui(to, at, 3 * read_imageui(from, sampler, at) + a);
}"""
_SCALE_IMAGE_CUDA = """
__global__ void scale_image(cudaTextureObject_t from, cudaSurfaceObject_t to, unsigned int a) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    surf2Dwrite(3 * tex2D<unsigned int>(from, x, y) + a, to, 4 * x, y, cudaBoundaryModeZero);
}"""
PIXELS = GRID.astype(np.uint32)


def image_program(scope):
    return scope.program(_SCALE_IMAGE, cuda=_SCALE_IMAGE_CUDA)


def scale_image(kernel, source, target, a, **placement):
    """`target = 3 * source + a`, on two images of uint32 with one shape and an even width."""
    images = source.texture(), target.surface()
    kernel(*images, a, threads=source.shape[::-1], block=(2, 1), **placement)


def use_sampling(scope, kernel=None):
    kernel = kernel or image_program(scope)["scale_image"]
    with scope.image(PIXELS) as source, scope.image(PIXELS.shape, np.uint32) as target:
        scale_image(kernel, source, target, 1)
        with scope.graph(lambda: scale_image(kernel, target, source, 2)) as graph:
            graph()
        check(source, 9 * PIXELS + 5)


def use_image_copies(scope):
    image, host = scope.image(GRID.shape, np.int32), scope.pinned(GRID.shape, np.int32)
    image.fill(7)
    image[1:, 2:].upload(GRID[1:, 2:])
    image[:-1].copy_from(image[1:], stream=scope.stream())
    with image[:2, 1:3].copy() as corner:
        check(corner, [[7, 10], [7, 18]])
    image.download(host, wait=False).wait()
    assert np.array_equal(host.array[:-1, 2:], GRID[1:, 2:])


def _use_frames(scope, make):
    """`make(frame)` gives something of the grid's shape, in a frame and in a graph's."""
    arena, x = scope.arena(), scope.upload(GRID)

    def shift():
        with arena.frame() as frame:
            spare = make(frame)
            spare.copy_from(x)
            x[1:].copy_from(spare[:-1])

    shift()
    with scope.graph(shift) as graph:
        graph()
    check(x[2:], GRID[:-2])
    assert arena.used == 0


def use_images_in_frames(scope):
    _use_frames(scope, lambda frame: frame.image(GRID.shape, np.int32))


def use_exact_frames(scope):
    _use_frames(scope, lambda frame: frame.empty(GRID.shape, np.int32))


def use_strided_views(scope):
    x, host, expected = scope.upload(GRID), scope.pinned(8, np.int32), GRID.copy()
    x[::-1, 1].upload(DATA[:8])
    x[::2, 2:4].fill(-1)
    x.copy_from(x.T)
    expected[::-1, 1], expected[::2, 2:4] = DATA[:8], -1
    check(x.T, expected)
    x[:, 2].download(host, wait=False).wait()
    assert np.array_equal(host.array, expected[2])


@functools.cache
def common_context(device):
    """Sessions that borrow it copy without the host, as any two do on CUDA."""
    if device.backend == "cuda":
        return None
    import pyopencl as cl

    return cl.Context([cl.Device.from_int_ptr(device.handle)])


def near_session(device):
    return gpu.session(device, borrow=common_context(device))


def far_session(device):
    """One that a plain session on `device` reaches only through the host, if there is OpenCL."""
    if device.backend == "cuda":
        others = [other for other in devices.present() if other.backend == "opencl"]
        device = min(others, key=lambda other: other.kind != "cpu", default=device)
    return gpu.session(device, borrow=devices.shared_context(device))


def make_contexts(device):
    """Those that are kept for later sessions, which a witness would take for leaks."""
    with near_session(device), far_session(device):
        pass


def exchange(scope, other):
    """Buffers and images go to another session's scope and back, which may then end at once."""
    x, image = scope.upload(GRID), scope.image(GRID.shape, np.int32)
    there = other.image(GRID.shape, np.int32)
    there.copy_from(x)
    x.fill(-1, after=other.event())
    image.copy_from(there)
    x[0].copy_from(other.upload(DATA[:8]))
    other.release()
    check(image, GRID)
    check(x[:2], [DATA[:8], [-1] * 8])


def use_near_session(scope):
    with near_session(scope.device) as other:
        exchange(scope, other)


def use_far_session(scope):
    with far_session(scope.device) as other:
        exchange(scope, other)


def session_for(name, device):
    """The session that a use or a feature needs."""
    if name == "near session":
        return near_session(device)
    return gpu.session(device, exact=name == "exact frames")


FEATURES = {
    "image copies": use_image_copies,
    "images in frames": use_images_in_frames,
    "exact frames": use_exact_frames,
    "far session": use_far_session,
    "near session": use_near_session,
    "sampling": use_sampling,
    "strided views": use_strided_views,
}
SWEPT = USES | FEATURES
COMPILING_FEATURES = ("sampling", "strided views")
