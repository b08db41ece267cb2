"""Misuse raises, and what only looks like it does not."""

import ctypes
import mmap

import numpy as np
import pytest
from cuda.bindings import driver, runtime

from saferes.cuda import stale, table
from saferes.cuda.hooks import HOOKS
from saferes.errors import ArgumentError, ReleasedError
from tests.cuda_dropin.rig import Rig, ok
from tests.cuda_dropin.samples import SAMPLES, filled, floats

DEFAULT = runtime.cudaMemcpyKind.cudaMemcpyDefault
DEVICE = driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
SIZE = 1024
CHEAP_TO_MAKE = ("event", "graph", "stream")


def _driver_box(copy, to, source, **sizes):
    sides = {"dstMemoryType": DEVICE, "srcMemoryType": DEVICE, "dstPitch": 64, "srcPitch": 64}
    return filled(copy, dstDevice=to, srcDevice=source, WidthInBytes=32, **sides, **sizes)


def _pitched(pointer):
    return runtime.make_cudaPitchedPtr(pointer, 64, 64, 4)


def _runtime_box(to, source, extra):
    return filled(
        runtime.cudaMemcpy3DParms(),
        dstPtr=_pitched(to),
        srcPtr=_pitched(source),
        dstPos=runtime.make_cudaPos(0, 0, extra),
        extent=runtime.make_cudaExtent(64, 4, 4),
        kind=DEFAULT,
    )


# With `extra` 0 each writes up to the last byte of `to`, and with 1 it runs past it.
WRITES = {
    "cuMemcpyDtoD": lambda to, source, extra: (to + 24, source, 1000 + extra),
    "cuMemcpyHtoD": lambda to, source, extra: (to, bytes(2 * SIZE), SIZE + extra),
    "cudaMemcpy": lambda to, source, extra: (to + 1, source, SIZE - 1 + extra, DEFAULT),
    "cuMemsetD32": lambda to, source, extra: (to, 0, SIZE // 4 + extra),
    "cuMemsetD8Async": lambda to, source, extra: (to, 0, SIZE + extra, 0),
    "cuMemsetD2D16": lambda to, source, extra: (to + 32, 64, 0, 16 + extra, 16),
    "cudaMemset": lambda to, source, extra: (to, 0, SIZE + extra),
    "cudaMemset3D": lambda to, source, extra: (
        _pitched(to),
        0,
        runtime.make_cudaExtent(64, 4, 4 + extra),
    ),
    "cudaMemcpy2D": lambda to, source, extra: (to + 32, 64, source, 64, 32 + extra, 16, DEFAULT),
    "cuMemcpy2D": lambda to, source, extra: (
        _driver_box(driver.CUDA_MEMCPY2D(), to, source, Height=8, dstXInBytes=32, dstY=8 + extra),
    ),
    "cuMemcpy3D": lambda to, source, extra: (
        _driver_box(
            filled(driver.CUDA_MEMCPY3D(), dstHeight=4, srcHeight=4, Height=4, Depth=2),
            to,
            source,
            dstXInBytes=32,
            dstZ=2 + extra,
        ),
    ),
    "cudaMemcpy3D": lambda to, source, extra: (_runtime_box(to, source, extra),),
}


@pytest.mark.parametrize("name", WRITES)
def test_writes_reach_the_last_byte_of_live_memory_and_no_further(cuda, name):
    call = getattr(cuda.runtime if name.startswith("cuda") else cuda.driver, name)
    to, source = (int(ok(cuda.driver.cuMemAlloc(size))) for size in (SIZE, 4 * SIZE))
    ok(call(*WRITES[name](to, source, 0)))
    with pytest.raises(ArgumentError, match=f"{name} would run .* past the end of its destination"):
        call(*WRITES[name](to, source, 1))
    ok(cuda.runtime.cudaFree(to + 0))
    with pytest.raises(ReleasedError, match=r"made at .*test_misuse.py.*\n.*released at"):
        call(*WRITES[name](to, source, 0))


@pytest.mark.parametrize(
    "host",
    [
        np.zeros(16, np.float32),
        np.zeros((4, 4), np.float32, order="F"),
        np.zeros(8, "datetime64[s]"),
        bytearray(64),
        (ctypes.c_float * 16)(),
    ],
    ids=["array", "fortran", "dates", "bytearray", "ctypes"],
)
def test_the_wrong_sizeof_cannot_overrun_a_host_buffer(cuda, host):
    pointer, data = ok(cuda.driver.cuMemAlloc(SIZE)), bytes(range(64))
    ok(cuda.driver.cuMemcpyHtoD(pointer, data, 64))
    with pytest.raises(ArgumentError, match="64 bytes past the end of its destination"):
        cuda.driver.cuMemcpyDtoH(host, pointer, 128)
    with pytest.raises(ArgumentError, match="64 bytes past the end of its source"):
        cuda.runtime.cudaMemcpy(kind=DEFAULT, count=128, src=host, dst=pointer)
    ok(cuda.driver.cuMemcpyDtoH(host, pointer, ByteCount=np.int64(64)))
    assert (host.tobytes("A") if isinstance(host, np.ndarray) else bytes(host)) == data


def test_addresses_in_other_forms(cuda):
    pointer, host = ok(cuda.runtime.cudaMalloc(64)), np.arange(64, dtype=np.uint8)
    ok(cuda.driver.cuMemcpyHtoD(np.uint64(pointer), host.ctypes.data, 64))
    # Some versions of the bindings read a NumPy integer as an address, and others as 8 bytes.
    if cuda.tracker.address(np.uint64(pointer)) == pointer:
        ok(cuda.runtime.cudaMemcpy(np.uint64(pointer), host, 64, DEFAULT))
    with pytest.raises(ArgumentError):
        cuda.runtime.cudaMemcpy(np.uint64(pointer), np.zeros(65, np.uint8), 65, DEFAULT)


def test_pinned_memory_is_known_by_address(cuda):
    device, pinned = ok(cuda.driver.cuMemAlloc(SIZE)), ok(cuda.driver.cuMemAllocHost(64))
    with pytest.raises(ArgumentError, match="offset 8 of a pinned allocation of 64"):
        cuda.driver.cuMemcpyDtoH(pinned + 8, device, 64)
    ok(cuda.driver.cuMemFreeHost(pinned))
    with pytest.raises(ReleasedError):
        cuda.driver.cuMemcpyHtoD(device, pinned, 64)


def test_a_copy_with_a_freed_array(cuda):
    array = ok(cuda.driver.cuArrayCreate(floats()))
    ok(cuda.driver.cuArrayDestroy(array))
    with pytest.raises(ReleasedError, match="cuMemcpyHtoA: array"):
        cuda.driver.cuMemcpyHtoA(array, 0, bytes(64), 64)


def test_batched_copies_are_checked(cuda):
    small, large = (ok(cuda.driver.cuMemAlloc(size)) for size in (64, SIZE))
    with pytest.raises(ArgumentError, match="source 1"):
        cuda.driver.cuMemcpyBatchAsync([large] * 2, [small] * 2, [64, 65], 2, [], [], 0, 0)
    copy = driver.CUDA_MEMCPY3D_BATCH_OP()
    for side, pointer in ((copy.dst, small), (copy.src, large)):
        side.type = driver.CUmemcpy3DOperandType.CU_MEMCPY_OPERAND_TYPE_POINTER
        side.op.ptr.ptr = pointer
    filled(copy.extent, width=8, height=4, depth=3)
    with pytest.raises(ArgumentError, match="32 bytes past the end of its destination"):
        cuda.driver.cuMemcpy3DBatchAsync(1, [copy], 0, 0)


def test_a_stale_pointer_cannot_free_its_successor(cuda):
    first = ok(cuda.driver.cuMemAlloc(64))
    ok(cuda.driver.cuMemFree(first))
    second = ok(cuda.driver.cuMemAlloc(64))
    assert int(second) == int(first)
    with pytest.raises(ReleasedError):
        cuda.driver.cuMemFree(first)
    ok(cuda.driver.cuMemFree(second))


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("freed_by", ["driver", "raw"])
def test_another_librarys_memory_at_a_reused_address(cuda, freed_by, pooled):
    def allocate(api, size):
        return int(ok(api.cuMemAllocAsync(size, 0) if pooled else api.cuMemAlloc(size)))

    ours, api = allocate(cuda.driver, 64), getattr(cuda, freed_by)
    ok(api.cuMemFreeAsync(ours, 0) if pooled else api.cuMemFree(ours))
    theirs, data, back = allocate(cuda.raw, 256), bytes(range(256)), bytearray(256)
    assert theirs == ours
    ok(cuda.driver.cuMemcpyHtoD(theirs, data, 256))
    ok(cuda.driver.cuMemcpyDtoH(back, ours, 256))
    ok(cuda.driver.cuMemFree(theirs))
    assert back == data
    assert not cuda.scope.stats().live


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.create)
def test_another_librarys_object_with_a_reused_handle(cuda, sample):
    sample = sample.prepared(cuda)
    for handle in [sample.make(cuda) for _ in range(10)]:
        ok(sample.free(cuda, handle))
    for handle in [sample.make(cuda.bindings) for _ in range(10)]:
        ok(sample.free(cuda, handle))


def test_a_stale_handle_that_only_the_free_itself_shows_up(monkeypatch):
    monkeypatch.setattr(stale, "_MOST_MADE", 0)
    with Rig("simulator").primary_context() as rig:
        event = ok(rig.driver.cuEventCreate(0))
        ok(rig.driver.cuEventDestroy(event))
        with pytest.raises(ReleasedError):
            rig.driver.cuEventDestroy(int(event))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.create)
def test_a_double_free_through_a_copy_of_the_handle(cuda, sample):
    """Only the check runs: what it lets through would be a real double free."""
    check = HOOKS[sample.destroy](cuda.tracker, sample.destroy, enforcing=True).before
    sample, refused = sample.prepared(cuda), 0
    for _ in range(10):
        handle = sample.make(cuda)
        ok(sample.free(cuda, handle))
        try:
            check((int(str(int(handle))),))
        except ReleasedError:
            refused += 1
    if sample.kind in ("buffer", "pinned"):
        assert refused == 10
    elif "Instantiate" in sample.create or sample.kind not in CHEAP_TO_MAKE:
        assert refused == 0
    else:
        assert refused > 0


def test_a_field_that_is_given_a_new_handle_is_not_stale(cuda):
    resource = driver.CUDA_RESOURCE_DESC()
    for _ in range(10):
        resource.res.array.hArray = ok(cuda.driver.cuArrayCreate(floats()))
        ok(cuda.driver.cuArrayDestroy(resource.res.array.hArray))
    assert not cuda.scope.stats().live


def test_a_view_of_freed_pinned_memory(cuda):
    device = ok(cuda.driver.cuMemAlloc(64))
    neighbour, pinned = (ok(cuda.driver.cuMemAllocHost(64)) for _ in range(2))
    view = np.ctypeslib.as_array((ctypes.c_uint8 * 64).from_address(pinned))
    ok(cuda.driver.cuMemcpyDtoH(view, device, 64))
    ok(cuda.driver.cuMemFreeHost(pinned))
    with pytest.raises(ReleasedError, match="pinned"):
        cuda.driver.cuMemcpyDtoH(view, device, 64)
    ok(cuda.driver.cuMemcpyDtoH(neighbour, device, 64))


def test_an_address_that_the_system_has_mapped_again_is_not_refused(cuda):
    page = mmap.mmap(-1, mmap.PAGESIZE)
    address = cuda.tracker.address(page)
    record = cuda.tracker.tables["memory"].find(ok(cuda.driver.cuMemAllocHost(64)))
    assert stale._may_be_host_memory(record, address)
    page.close()
    assert not stale._may_be_host_memory(record, address)


def test_empty_copies_and_unreadable_arguments_are_left_to_the_binding(cuda):
    pointer = ok(cuda.driver.cuMemAlloc(64))
    ok(cuda.driver.cuMemFree(pointer))
    assert cuda.driver.cuMemcpyHtoD(pointer, b"", 0) == cuda.raw.cuMemcpyHtoD(pointer, b"", 0)
    for arguments in (("text",), (), (1, 2)):
        with pytest.raises(TypeError) as caught:
            cuda.runtime.cudaFree(*arguments)
        assert not isinstance(caught.value, ArgumentError)


def test_the_memory_of_freed_handles_is_bounded(monkeypatch):
    monkeypatch.setattr(table, "REMEMBERED", 8)
    with Rig("simulator").primary_context() as rig:
        for pointer in [ok(rig.driver.cuMemAlloc(64)) for _ in range(50)]:
            ok(rig.driver.cuMemFree(pointer))
    assert sorted(map(len, vars(rig.tracker.tables["memory"]).values())) == [0, 8, 8, 8]
