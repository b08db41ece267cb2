"""Images: their formats, copies, and use in kernels."""

import dataclasses
import itertools

import numpy as np
import pyopencl as cl
import pytest

from saferes import gpu
from tests.images import sampling
from tests.support import devices

pytestmark = pytest.mark.device_has("has_images")

SHAPES = [(8,), (4, 8), (2, 4, 8)]
PICTURE = np.arange(6 * 8 * 4, dtype=np.float32).reshape(6, 8, 4)
GREY = PICTURE[..., 0].copy()
MODES = [
    ("clamp_to_edge", False),
    ("clamp", False),
    ("clamp_to_edge", True),
    ("clamp", True),
    ("repeat", True),
    ("mirrored_repeat", True),
]
DOUBLE = """
__kernel void twice(__read_only image2d_t from, __write_only image2d_t to) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(to, at, 2 * read_imagef(from, at));
}"""
DOUBLE_CUDA = """
__global__ void twice(cudaTextureObject_t from, cudaSurfaceObject_t to) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    surf2Dwrite(2 * tex2D<float>(from, x, y), to, 4 * x, y, cudaBoundaryModeZero);
}"""


def pytest_generate_tests(metafunc):
    if "gpu_device" in metafunc.fixturenames:  # A CPU device shares the tests' memory.
        gpus = [device for device in devices.present() if device.kind == "gpu"]
        metafunc.parametrize("gpu_device", gpus or [None], ids=lambda d: d and devices.label(d))


def doubler(s):
    kernel = s.kernel(DOUBLE, cuda=DOUBLE_CUDA)

    def twice(source, target, **options):
        kernel(source.texture(), target.surface(), threads=source.shape[::-1], **options)

    return twice


def noise(shape, dtype):
    random, dtype = np.random.default_rng(len(shape)), np.dtype(dtype)
    if dtype.kind == "f":
        return random.uniform(-1, 1, shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def is_reported(s, axes, dtype, channels, normalized):
    """Whether the driver lists this format."""
    if s.backend == "cuda":
        return True
    kinds = {"u": "UNORM", "i": "SNORM"} if normalized else {"u": "UNSIGNED", "i": "SIGNED"}
    floats = {"float16": "HALF_FLOAT", "float32": "FLOAT"}
    name = floats.get(dtype.name) or f"{kinds[dtype.kind]}_INT{8 * dtype.itemsize}"
    wanted = getattr(cl.channel_order, "RGBA"[:channels]), getattr(cl.channel_type, name)
    kind = getattr(cl.mem_object_type, f"IMAGE{axes}D")
    with s.default_stream.native() as queue:
        formats = cl.get_supported_image_formats(queue.context, cl.mem_flags.READ_WRITE, kind)
    return wanted in [(each.channel_order, each.channel_data_type) for each in formats]


def every_image(s, shape):
    """With its data."""
    kinds = [(code, False) for code in ("u1", "u2", "u4", "i1", "i2", "i4", "f2", "f4")]
    kinds += [(code, True) for code in ("u1", "u2", "i1", "i2")]
    for (dtype, normalized), channels in itertools.product(kinds, (1, 2, 4)):
        pixels = noise((*shape, channels), dtype)
        host = pixels if channels > 1 else pixels[..., 0]
        try:
            image = s.image(host, channels=channels, normalized=normalized)
        except gpu.UnsupportedError:
            is_broken = (devices.label(s.device), dtype, channels) == ("pocl", "f2", 1)
            assert is_broken or not is_reported(s, len(shape), host.dtype, channels, normalized)
            continue
        with image:
            yield image, host, pixels.reshape(-1, channels)


def centres(shape):
    return np.indices(shape).reshape(len(shape), -1).T[:, ::-1] + 0.5


@pytest.fixture
def program(s):
    return s.program(sampling.OPENCL, cuda=sampling.CUDA)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_kernels_read_every_format(s, program, shape):
    for image, host, pixels in every_image(s, shape):
        assert (image.shape, image.dtype, image.nbytes) == (host.shape, host.dtype, host.nbytes)
        assert np.array_equal(image.download(), host)
        found = sampling.sample(program, image, gpu.sampler(), centres(shape))
        expected = sampling.as_seen(pixels, image.normalized)
        tolerance = 1e-4 if image.normalized else 0
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, err_msg=repr(image))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_opencl_kernels_write_every_format(opencl_s, shape):
    s, program = opencl_s, opencl_s.program(sampling.OPENCL)
    for image, host, pixels in every_image(s, shape):
        colours = np.zeros((len(pixels), 4), sampling.lane_type(image))
        colours[:, : image.channels] = sampling.as_seen(pixels, image.normalized)
        image.fill(0)
        paint = program[f"paint_{len(shape)}{sampling.kind_of(image)}"]
        paint(image, s.upload(colours), threads=shape[::-1])
        found, expected = (sampling.as_seen(a, image.normalized) for a in (image.download(), host))
        assert np.array_equal(found, expected), image


@pytest.mark.parametrize("blending", ["nearest", "linear"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_filtering_and_addressing_agree_with_numpy(s, program, shape, blending):
    # Odd eighths of a pixel are on no edge. GPUs round the weight of each corner to 8 bits.
    eighths = np.random.default_rng(0).integers(-6, 10, (250, len(shape))) * shape[::-1]
    points = (eighths + np.random.default_rng(1).integers(0, 4, eighths.shape)) / 4 + 0.125
    for dtype, channels in ("f4", 4), ("f4", 1), ("u1", 4):
        pixels = noise((*shape, channels), dtype)
        host = pixels if channels > 1 else pixels[..., 0]
        image = s.image(host, channels=channels, normalized=dtype == "u1")
        for address, normalized in MODES:
            sampler = gpu.sampler(blending, address, normalized)
            at = points / shape[::-1] if normalized else points
            expected = sampling.reference(sampling.as_seen(pixels, image.normalized), sampler, at)
            found = sampling.sample(program, image, sampler, at)
            np.testing.assert_allclose(found, expected, atol=0.015, err_msg=f"{image} {sampler}")


@pytest.mark.parametrize(
    "index",
    np.s_[1:3, (slice(None), slice(2, 5)), 1, (0, 1, 2), (..., slice(3, 4), slice(None)), 2:2],
    ids=str,
)
def test_a_part_is_uploaded_downloaded_filled_and_copied(s, index):
    host = noise((3, 5, 7, 4), "u2")
    image = s.image(host, channels=4)
    part, expected = image[index], host[index]
    assert np.array_equal(part.download(), expected)
    expected[...] = new = expected[::-1] + 1
    part.upload(new)
    assert np.array_equal(image.download(), host)
    expected[...] = [1, 2, 3, 65535]
    part.fill([1, 2, 3, 65535])
    assert np.array_equal(image.download(), host)
    expected[...] = new
    part.copy_from(s.upload(new))
    assert np.array_equal(image.download(), host)


def test_parts_of_parts_and_axes_of_one(s):
    host = noise((4, 1, 6), "i4")
    image = s.image(host)
    assert np.array_equal(image[1:][1:, 0][:, -3:].download(), host[2:, 0, -3:])
    assert np.array_equal(image[:, 0, 2].download(), host[:, 0, 2])
    assert np.array_equal(image[1:3, 0].copy().download(), host[1:3, 0])


def test_copies_go_between_images_buffers_and_views(s):
    image, other = s.image(GREY), s.image((8, 6), np.float32)
    x = s.zeros((6, 16), np.float32)
    x[:, ::-2].copy_from(image)
    assert np.array_equal(x.download()[:, ::-2], GREY)
    other.copy_from(x[:, ::-2].T)
    assert np.array_equal(other.download(), GREY.T)
    other[:2, :3].copy_from(image[4:, 5:])
    other[7].copy_from(image[:, 1])
    expected = GREY.T.copy()
    expected[:2, :3], expected[7] = GREY[4:, 5:], GREY[:, 1]
    assert np.array_equal(other.download(), expected)
    image[1:, 1:].copy_from(image[:-1, :-1])
    assert np.array_equal(image.download()[1:, 1:], GREY[:-1, :-1])


def test_a_buffer_need_not_start_at_a_whole_pixel(s):
    flat, image = s.upload(np.arange(200, dtype=np.float32)), s.image((6, 8), gpu.float4)
    image.copy_from(flat[1:193])
    volume = s.image(PICTURE.shape, np.float32)
    volume.copy_from(image)
    flat[3:195].copy_from(image)
    assert (image.channels, volume.channels) == (4, 1)
    assert np.array_equal(volume.download(), PICTURE + 1)
    assert np.array_equal(flat[3:195].download(), PICTURE.ravel() + 1)


def test_host_data_may_have_any_form(s):
    pinned, out = s.pinned(GREY.shape, np.float32), np.zeros((8, 6), np.float32)
    for data in GREY.astype(">f4"), np.asfortranarray(GREY), memoryview(GREY):
        s.image(data).download(out.T)
        assert np.array_equal(out.T, GREY)
    s.image(GREY.tolist(), np.float32).download(pinned, wait=False).wait()
    assert np.array_equal(s.image(pinned).download(), GREY)


@pytest.mark.parametrize("shape", [(2100, 4100), (3, 2048, 1030), (40, 500, 500)], ids=str)
def test_a_large_image_goes_whole(s, shape):
    host = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)
    image = s.image(host)
    assert np.array_equal(image[1:, 3:].download(), host[1:, 3:])
    host[1:, 2:] = 7
    image[1:, 2:].fill(7)
    assert np.array_equal(image.download(), host)


@pytest.mark.cuda
def test_an_image_is_copied_far_into_a_large_buffer(gpu_device):
    with gpu.session(gpu_device) as s:
        x, image = s.zeros((4 << 30) + (1 << 20), np.uint8), s.image(GREY, np.uint8)
        x[-48:].copy_from(image)
        assert np.array_equal(x[-48:].download(), GREY.ravel())
        x[-48:].copy_from(x[-48:][::-1])
        image.copy_from(x[-48:])
        assert np.array_equal(image.download(), GREY[::-1, ::-1])
        large = s.image((16385, 16384, 4), np.float32, channels=4)
        large.fill(1)
        large[-1, -1].fill([2, 3, 4, 5])
        floats = x[: large.nbytes].view(np.float32)
        floats.copy_from(large)
        assert floats[-5:].download().tolist() == [1, 2, 3, 4, 5]


@pytest.mark.interpreted
def test_opencl_copies_an_image_in_bands(opencl_s, monkeypatch):
    monkeypatch.setattr("saferes.backends.opencl.queue._LONGEST_STEP", 1024)
    s, host = opencl_s, noise((3, 20, 30), "i4")
    s._state.default.queue._uses_windows = devices.label(s.device) != "pocl"
    image, x = s.image(host), s.empty((2, *host.shape), np.int32)
    x[1].copy_from(image)
    assert np.array_equal(x[1].download(), host)
    x[1].upload(-host)
    image.copy_from(x[1])
    assert np.array_equal(image.download(), -host)


def test_images_are_counted_limited_and_reused(device):
    with gpu.session(device, memory_limit=3 << 20) as s:
        with s.image((512, 1024), np.float32, name="big") as image:
            assert (s.stats().live["image"], s.stats().bytes) == (1, 2 << 20)
            with pytest.raises(gpu.OutOfMemoryError, match="1 image"):
                s.image((512, 1024), np.float32)
        with pytest.raises(gpu.ReleasedError, match=r"image 'big' \(float32\[512, 1024\]\)"):
            image.download()
        s.image((512, 1024), np.float32).release()
        s.image((1024, 512), np.float32).release()  # The cached one must make way.
        s.empty(3 << 20, np.uint8)


def test_images_are_ordered_across_streams(s, stall):
    twice, other = doubler(s), s.stream()
    source, target = s.image(GREY), s.image(GREY)
    twice(source, target)
    with stall(other) as latch:
        source.upload(GREY + 1, stream=other)
        twice(source, target, stream=other)
        source.fill(0)
        source.release()
        s.image(GREY * 0)
        latch.open_after(0.05)
        assert np.array_equal(target.download(), 2 * GREY + 2)


@pytest.mark.parametrize("capture", [False, True])
def test_images_work_in_graphs_and_their_frames(s, capture):
    twice, arena = doubler(s), s.arena()
    image, x = s.image(GREY), s.zeros(GREY.shape, np.float32)

    def step():
        with arena.frame() as frame:
            scratch = frame.image(GREY.shape, np.float32)
            twice(image, scratch)
            scratch[0].fill(1)
            image.copy_from(scratch)
            x.copy_from(scratch)

    graph = s.graph(step, capture=capture)
    s.image(GREY.shape, np.float32).fill(-1)
    graph()
    graph()
    assert np.array_equal(x.download(), [[1] * 8, *GREY[1:] * 4])
    image.release()
    with pytest.raises(gpu.ReleasedError, match="cannot replay: image"):
        graph()


@pytest.mark.parametrize("exact", [False, True])
def test_a_graph_reuses_and_counts_the_memory_that_it_keeps(device, exact):
    with gpu.session(device, exact=exact) as s:
        arena, x = s.arena(), s.upload(GREY)

        def steps():
            for _ in range(20):
                with arena.frame() as frame:
                    first, second = (frame.image(GREY.shape, np.float32) for _ in range(2))
                    first.copy_from(x[::-1])
                    second.fill(0)
                    x.copy_from(first)
            x.copy_from(x[:, ::-1])

        graph = s.graph(steps)
        graph()
        s.trim()
        assert s.stats().cached_bytes == 3 * GREY.nbytes
        assert np.array_equal(x.download(), GREY[:, ::-1])
        graph.release()
        s.trim()
        assert s.stats().cached_bytes == 0


def test_an_image_outlives_its_session_in_another_librarys_graph(cuda_device):
    import torch

    graph = torch.cuda.CUDAGraph()
    with gpu.session(cuda_device) as s:
        twice, x = doubler(s), s.zeros(GREY.shape, np.float32)
        source, target, tensor = s.image(GREY), s.image(GREY), torch.from_dlpack(x)
        with torch.cuda.graph(graph):
            twice(source, target)
            x.copy_from(target)
    graph.replay()
    assert np.array_equal(tensor.cpu().numpy(), 2 * GREY)


def test_native_lends_the_drivers_image(s):
    image = s.image(GREY)
    with image.native() as raw:
        if s.backend == "cuda":
            with s.activate():
                found = devices.checked(devices.unwatched_driver().cuArray3DGetDescriptor(raw))
            assert (found.Height, found.Width) == GREY.shape
        else:
            assert (raw.height, raw.width) == GREY.shape


BAD = {
    "rgb": (lambda s, x: s.image(PICTURE[..., :3], channels=3), r"1, 2 or 4.*np\.pad"),
    "rgb as rgba": (lambda s, x: s.image(PICTURE[..., :3], channels=4), r"np\.pad"),
    "no channel axis": (lambda s, x: s.image((6, 8), "f4", channels=4), r"like \(6, 8, 4\)"),
    "four axes": (lambda s, x: s.image((2, 2, 2, 4), "f4"), "1 to 3 axes.*channels="),
    "empty": (lambda s, x: s.image((0, 4), "f4"), "at least 1"),
    "no dtype": (lambda s, x: s.image((4, 4)), "dtype"),
    "buffer": (lambda s, x: s.image(s.upload(GREY)), "copy_from"),
    "step": (lambda s, x: x[::2], "steps of 1"),
    "backwards": (lambda s, x: x[:, ::-1], "steps of 1"),
    "one channel": (lambda s, x: s.image(PICTURE, channels=4)[..., 0], "whole pixels"),
    "shape": (lambda s, x: x.upload(GREY.T), r"\(8, 6\).*\(6, 8\)"),
    "other shape": (lambda s, x: x.copy_from(s.image(GREY.T)), r"\(8, 6\).*\(6, 8\)"),
    "dtype": (lambda s, x: x.upload(GREY.astype("i4")), "int32.*float32"),
    "white": (lambda s, x: s.image(GREY, "u1", normalized=True).fill(1.0), "give 255"),
    "filter": (lambda s, x: gpu.sampler("cubic"), '"nearest" or "linear"'),
    "address": (lambda s, x: gpu.sampler(address="wrap"), '"repeat" for'),
    "repeat": (lambda s, x: gpu.sampler(address="repeat"), "normalized=True"),
    "pointer": (
        lambda s, x: s.kernel("__kernel void k(__global float *x) {}")(x, threads=1),
        "no address; copy_from",
    ),
    "part": (lambda s, x: doubler(s)(x[1:], s.image(GREY)), "whole image"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_says_what_would_work(s, case):
    image, (misuse, message) = s.image(GREY), BAD[case]
    with pytest.raises(gpu.ArgumentError, match=message):
        misuse(s, image)
    assert np.array_equal(image.download(), GREY)


def test_the_advice_for_three_channels_works(s):
    rgb = PICTURE[..., :3]
    with pytest.raises(gpu.ArgumentError) as caught:
        s.image(rgb, channels=3)
    padded = eval(str(caught.value).partition("with ")[2], {"np": np, "rgb": rgb})
    assert np.array_equal(s.image(padded, channels=4).download()[..., :3], rgb)


def test_what_the_device_lacks_is_listed(s, monkeypatch):
    for dtype, normalized in (np.float64, False), (np.float32, True), (bool, False):
        with pytest.raises(gpu.UnsupportedError, match=r"(?s)has:.*channels=4: uint8.*float32"):
            s.image((4, 4), dtype, normalized=normalized)
    with pytest.raises(gpu.UnsupportedError, match=r"shape \(\d+, \d+\) at most.*tiles"):
        s.image((1, 1 << 20), np.uint8)
    plain = dataclasses.replace(s.device, has_images=False)
    monkeypatch.setattr(s._state.backend, "device", plain)
    with pytest.raises(gpu.UnsupportedError, match="no images; use a buffer"):
        s.image(GREY)


def test_integers_are_not_blended(s, program):
    with pytest.raises(gpu.ArgumentError, match=r'"nearest".*float32.*normalized=True'):
        sampling.sample(program, s.image(GREY, "u1"), gpu.sampler("linear"), centres((1, 1)))


def test_opencl_kernels_check_their_images(opencl_s):
    s, twice = opencl_s, opencl_s.kernel(DOUBLE)
    image = s.image(GREY)
    for arguments, message in [
        ((s.image(PICTURE), image), "takes a 2D image.*3 axes.*channels="),
        ((s.image(GREY[..., None]), image), "3 axes.*take one away"),
        ((s.image(GREY[0]), image), r"1 axes.*array\[None\]"),
        ((image[1:], s.image(GREY)), "whole image"),
        ((s.image(GREY, "u1"), image), "as floats.*normalized=True"),
        ((s.image(GREY), s.image(GREY, "i4")), "argument 2.*as floats.*float32$"),
        ((image.surface(), s.image(GREY)), r"only read.*image\.texture\(\)"),
        ((image.texture(gpu.sampler("linear")), s.image(GREY)), "next parameter, a sampler_t"),
        ((s.image(GREY), image.texture()), r"is written.*image\.surface\(\)"),
        ((image, s.upload(GREY)), r"__write_only image2d_t to.*s\.image\(\)"),
        ((image, image), r"__read_only.*image\.copy\(\)"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            twice(*arguments, threads=(8, 6))
    twice(image.copy(), image, threads=(8, 6))
    assert np.array_equal(image.download(), 2 * GREY)


def test_opencl_kernels_check_their_samplers(opencl_s):
    s, program = opencl_s, opencl_s.program(sampling.OPENCL)
    image, at, out = s.image(GREY, "u4"), s.full((1, 4), 1.5, "f4"), s.zeros((1, 4), "u4")
    for arguments, message in [
        ((image, 0), r"gpu\.sampler"),
        ((image, gpu.sampler("linear")), "cannot blend"),
        ((s.image(GREY), gpu.sampler()), "as integers"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            program["sample_2ui"](*arguments, at, out, threads=1)
    program["sample_2ui"](image, gpu.sampler(), at, out, threads=1)
    program["sample_2ui"](image.texture(), gpu.sampler(), at, out, threads=1)
    assert out.download()[0, 0] == GREY[1, 1]
    with pytest.raises(gpu.ArgumentError, match="given 1, where a texture counts"):
        program["sample_2ui"](image.texture(), threads=1)


def test_an_image_that_is_passed_on_may_have_any_pixels(opencl_s):
    s, out = opencl_s, opencl_s.zeros(1, np.uint32)
    first = s.kernel("""
        uint helper(image2d_t image) { return read_imageui(image, (int2)(1, 0)).x; }
        __kernel void first(image2d_t image, int is_float, __global uint *out) {
            *out = is_float ? read_imagef(image, (int2)(1, 0)).x : helper(image);
        }""")
    first(s.image(GREY, "u1"), 0, out, threads=1)
    assert out.item() == GREY[0, 1]


def test_an_image_behind_a_typedef_is_taken_where_it_works(opencl_s):
    s, source = opencl_s, DOUBLE.replace("__read_only image2d_t", "Picture")
    program = s.program("typedef image2d_t Picture;" + source)
    if devices.label(s.device) == "pocl":
        with pytest.raises(gpu.UnsupportedError, match="write image2d_t itself"):
            program["twice"]
    else:
        program["twice"](s.image(GREY), target := s.image(GREY), threads=(8, 6))
        assert np.array_equal(target.download(), 2 * GREY)


def test_a_loaded_binary_takes_images(s):
    source, target = s.image(GREY), s.image(GREY)
    loaded = s.load(s.program(DOUBLE, cuda='extern "C"' + DOUBLE_CUDA).binary())
    pair = (source.texture(), target.surface()) if s.backend == "cuda" else (source, target)
    loaded["twice"](*pair, threads=(8, 6))
    assert np.array_equal(target.download(), 2 * GREY)


def test_cuda_kernels_check_textures_and_surfaces(cuda_s):
    s, twice = cuda_s, cuda_s.kernel(DOUBLE_CUDA)
    image, other = s.image(GREY), s.image(GREY)
    for wrong in image, image.surface():
        with pytest.raises(gpu.ArgumentError, match=r"argument 1.*image\.texture\(sampler\)"):
            twice(wrong, other.surface(), threads=(8, 6))
    with pytest.raises(gpu.ArgumentError, match=r"argument 2.*a texture of image"):
        twice(image.texture(), other.texture(), threads=(8, 6))
    texture = s.image(GREY + 1).texture(gpu.sampler())
    s.stats()  # The texture keeps its image.
    twice(texture, other.surface(), threads=(8, 6))
    assert np.array_equal(other.download(), 2 * GREY + 2)
    texture = image.texture()
    assert int(texture) == int(image.texture()) != int(image.texture(gpu.sampler("linear")))
    image.release()
    for use in int, lambda _: image.texture(), lambda t: twice(t, 0, threads=1):
        with pytest.raises(gpu.ReleasedError, match="image"):
            use(texture)


def test_opencl_c_with_images_is_not_translated(cuda_s):
    with pytest.raises(gpu.CompileError, match=r"(?s)image2d_t is not translated.*cuda="):
        cuda_s.kernel(DOUBLE)
