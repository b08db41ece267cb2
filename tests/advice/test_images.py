"""Advice about images and samplers, in OpenCL C."""

import dataclasses

import numpy as np
import pytest

from saferes import cl, gpu
from tests.advice.support import advised, held
from tests.support import devices

SOURCE = """
__kernel void first(__global const float *x, __global float *out) { *out = *x; }
__kernel void pixel(__read_only image2d_t image, sampler_t how, float x, __global float *out) {
    *out = read_imagef(image, how, (float2)(x, 0.5f)).x;
}
__kernel void count(__read_only image2d_t image, sampler_t how, __global int *out) {
    *out = read_imagei(image, how, (int2)(1, 0)).x;
}
__kernel void twice(__read_only image2d_t from, sampler_t how, __write_only image2d_t to) {
    write_imagef(to, (int2)(0, 0), 2 * read_imagef(from, how, (int2)(0, 0)));
}"""
GRID = np.float32([[1, 2], [3, 4]])
NEAREST = gpu.sampler()


@pytest.fixture(scope="module")
def s(opencl_device):
    if not opencl_device.has_images:
        pytest.skip("the device has no images")
    with gpu.session(opencl_device, borrow=devices.shared_context(opencl_device)) as session:
        yield session


@pytest.fixture
def pixel(s, k):
    def read(image, sampler=NEAREST, x=1.5):
        out = s.empty(1, "f4")
        k["pixel"](image, sampler, x, out, threads=1)
        return out.item()

    return read


def test_images_and_buffers_are_not_each_other(s, k, pixel):
    buffer, image, out = s.upload(GRID), s.image((2, 2), "f4"), s.zeros((2, 2), "f4")
    with advised("make s.image(shape, dtype), and copy_from() it"):
        s.image(buffer)
    with advised("make one with s.image(), which copy_from() can fill"):
        pixel(buffer)
    image.copy_from(buffer)
    assert pixel(image) == 2
    with advised("copy_from() it into a Buffer"):
        k["first"](image, out, threads=1)
    with advised("download() it, or copy_from() it into a buffer"):
        image[:, ::-1]
    out.copy_from(image)
    assert held(out[:, ::-1]) == image.download()[:, ::-1].tolist() == [[2, 1], [4, 3]]


def test_the_axes_of_an_image(s, pixel):
    rgba = np.stack([GRID] * 4, -1)
    for data, advice, cured in (
        (GRID[0], "add an axis of one, as in array[None]", s.image(GRID[0][None])),
        (rgba, "give channels= for the last", s.image(rgba, channels=4)),
        (GRID[..., None], "take one away", s.image(GRID)),
    ):
        with advised(advice):
            pixel(s.image(data))
        assert pixel(cured) == 2
    with advised("If the last axis is the channels, give channels="):
        s.image((2, 2, 2, 4), "f4")
    assert s.image((2, 2, 2, 4), "f4", channels=4).shape == (2, 2, 2, 4)


def test_the_channels_of_an_image(s):
    rgb = np.ones((2, 2, 3), "f4")
    with advised("np.pad(rgb, [(0, 0)] * (rgb.ndim - 1) + [(0, 1)])"):
        s.image(rgb, channels=4)
    rgba = np.pad(rgb, [(0, 0)] * (rgb.ndim - 1) + [(0, 1)])
    assert held(s.image(rgba, channels=4))[0][0] == [1, 1, 1, 0]
    with advised("give one like (2, 3, 2)"):  # A fourth would not help.
        s.image((2, 3), "f4", channels=2)
    with advised("give one like (2, 5, 4)"):
        s.image((2, 5), "f4", channels=4)
    assert s.image((2, 5, 4), "f4", channels=4).channels == 4


def test_the_pixels_of_an_image(s, k, pixel):
    with advised("Convert the data with astype()"):
        s.image(GRID.astype("f8"))
    with advised("make the image of float32, or with normalized=True"):
        pixel(s.image(GRID, "u1"))
    assert pixel(s.image(GRID, "f4")) == 2
    white = s.image(GRID, "u1", normalized=True)
    with advised("for 1.0, give 255"):
        white.fill(1.0)
    white.fill(255)
    assert pixel(white) == 1
    out = s.empty(1, "i4")
    with advised("make the image of integers, without normalized=True"):
        k["count"](white, NEAREST, out, threads=1)
    whole = s.image(GRID, "i4")
    with advised('use filter="nearest", or make the image of float32'):
        k["count"](whole, gpu.sampler("linear"), out, threads=1)
    k["count"](whole, gpu.sampler(filter="nearest"), out, threads=1)
    assert out.item() == 2


def test_an_image_that_is_too_large(s):
    with advised("split it into tiles, or use a buffer"):
        s.image((1, 1 << 20), "u1")
    assert s.image((1, 1 << 10), "u1").size == 1 << 10 and s.empty((1, 1 << 20), "u1").size


def test_samplers(s, pixel):
    image = s.image(GRID)
    with advised("it takes gpu.sampler()"):
        pixel(image, "nearest")
    with advised("texture() takes a gpu.sampler()"):
        image.texture("nearest")
    with advised('give normalized=True, or use "clamp_to_edge" or "clamp"'):
        gpu.sampler(address="repeat")
    assert pixel(image, gpu.sampler(address="repeat", normalized=True), 1.25) == 3
    assert pixel(image, gpu.sampler(address="clamp_to_edge"), 5) == 2
    assert pixel(image, gpu.sampler(address="clamp"), 5) == 0


def test_parts_and_roles_of_images(s, k, pixel):
    image = s.image(GRID)
    for misuse in pixel, gpu.Image.texture, gpu.Image.native:
        with advised("copy() the part"):
            misuse(image[1:])
    assert pixel(image[1:].copy()) == 4
    with advised("pass image.copy() to the first"):
        k["twice"](image, NEAREST, image, threads=1)
    with advised("it takes the image or image.surface()"):
        k["twice"](image.copy(), NEAREST, image.texture(), threads=1)
    with advised("it takes the image or image.texture()"):
        k["twice"](image.copy().surface(), NEAREST, image, threads=1)
    k["twice"](image.copy().texture(), image.surface(), threads=1)
    assert held(image)[0] == [2, 2]


def test_a_device_without_images(s, k, monkeypatch):
    plain, out = dataclasses.replace(s.device, has_images=False), s.zeros(1, "f4")
    monkeypatch.setattr(s._state.backend, "device", plain)
    with advised("use a buffer, or one of gpu.devices() with has_images"):
        s.image(GRID)
    k["first"](s.upload(GRID), out, threads=1)
    with gpu.session(next(each for each in gpu.devices() if each.has_images)) as other:
        assert other.image(GRID).download()[0, 0] == out.item() == 1


def test_an_array_of_images(s, opencl_device):
    source = """__kernel void count(__read_only image2d_array_t images, __global int *out) {
        *out = get_image_array_size(images);
    }"""
    with advised("for others use saferes.cl"):
        s.kernel(source)
    with gpu.owner():
        context, out = cl.Context([devices.raw(opencl_device)]), np.zeros(1, "i4")
        queue, there = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.WRITE_ONLY, 4)
        pixels = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
        images = cl.create_image(context, cl.mem_flags.READ_ONLY, pixels, (2, 2, 3), is_array=True)
        cl.Program(context, source).build().count(queue, (1,), None, images, there)
        cl.enqueue_copy(queue, out, there)
    assert out == 3
