"""Each driver call fails in turn, through the life of each type of resource and each feature.

Of the features that compile, whose runs are slow, only the last call of each function does, unless
with --thorough.
"""

import warnings

import pytest

from saferes import gpu
from tests.witness import watch
from tests.witness.features import COMPILING_FEATURES, SWEPT, session_for
from tests.witness.uses import DATA, GRID, USES, check

POLLS = {"clGetEventInfo", "cuEventQuery"}  # How often they are called depends on timing.
CANNOT_FAIL = {"clSVMFree"}
# These may be about another device than ours. If not, ours is missing from the list.
LISTING = {"clGetPlatformInfo", "clGetDeviceIDs", "clGetDeviceInfo"}
RETRIED = {"clSVMAlloc"}  # Its only failure means "no room", so it is tried again after a trim.
IMAGING = {  # The kinds of object, and the calls.
    "cuda": (
        "array texture surface",
        "cuArray3DCreate cuTexObjectCreate cuSurfObjectCreate cuMemcpy3DAsync",
    ),
    "opencl": (
        "mem sampler",
        "clGetSupportedImageFormats clCreateImage clCreateSampler clEnqueueWriteImage "
        "clEnqueueReadImage clEnqueueCopyImage clEnqueueCopyImageToBuffer "
        "clEnqueueCopyBufferToImage",
    ),
}


def live_through(device, name):
    with session_for(name, device) as session:
        with session.scope() as scope:
            SWEPT[name](scope)
        session.trim()


def fault_after_failure(device, name, call, n):
    """What went wrong, if anything."""
    error = None
    with watch(device, by_address=True) as seen, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        seen.fail(n, only=call)
        try:
            live_through(device, name)
        except Exception as caught:
            error = caught
        gpu.stats()
    if seen.live or seen.double_frees:
        return f"live {seen.live}, freed twice {seen.double_frees}"
    if error is None:  # A release that nobody called for can only warn.
        told = any(call in str(warning.message) for warning in warned)
        return None if told or not seen.failed or call in LISTING | RETRIED else "nobody was told"
    if isinstance(error, gpu.NoDeviceError) and (call in str(error) or call in LISTING):
        return None
    return None if isinstance(error, gpu.DeviceError) and error.call == call else repr(error)


@pytest.mark.parametrize("name", SWEPT)
def test_any_call_may_fail(device, name, affordable, pytestconfig):
    live_through(device, name)
    with watch(device, by_address=True) as clean:
        live_through(device, name)
    runs = [
        (call, n)
        for call, count in clean.calls.items()
        if call not in CANNOT_FAIL
        for n in range(1, 1 + (min(count, 8) if call in POLLS else count))
    ]
    if name in COMPILING_FEATURES and not pytestconfig.getoption("thorough"):
        runs = list(dict(runs).items())
    faults = [
        f"{call} #{n}: {fault}"
        for call, n in affordable(runs)
        if (fault := fault_after_failure(device, name, call, n))
    ]
    assert len(runs) > 10
    assert not faults, "\n".join(faults)


def test_the_sweep_reaches_each_object_and_call_of_images(device):
    with watch(device, by_address=True) as seen:
        for name in ("Image", "image copies", "sampling"):
            live_through(device, name)
    seen.assert_clean()
    kinds, calls = IMAGING[device.backend]
    assert set(kinds.split()) <= set(seen.created)
    assert set(calls.split()) <= set(seen.calls)


def test_the_session_goes_on_after_a_failed_image(device):
    allocation, no_room = (
        ("cuArray3DCreate", 2) if device.backend == "cuda" else ("clCreateImage", -4)
    )
    with watch(device) as seen, gpu.session(device) as session:
        seen.fail(1, only=allocation, code=no_room, sticky=True)
        for scope in session, session.arena().frame():
            with pytest.raises(gpu.OutOfMemoryError, match="256 bytes"):
                scope.image(GRID)
        seen.fail(0)
        assert session.stats().live == {"arena": 1, "frame": 1}
        check(scope.image(GRID), GRID)
    seen.assert_clean()


def test_a_failed_allocation_takes_nothing_from_an_exact_frame(device):
    with gpu.session(device, exact=True, memory_limit=4096) as session:
        arena = session.arena(limit=8192)
        with arena.frame() as frame:
            with pytest.raises(gpu.OutOfMemoryError):
                frame.empty(8192, "u1")
            assert (arena.used, arena.peak) == (0, 0)
            check(frame.upload(DATA), DATA)


def test_the_session_goes_on_after_a_failed_allocation(device):
    if device.backend == "cuda":
        allocation, no_room = "cuMemAllocAsync", 2
    else:
        allocation, no_room = "clSVMAlloc" if device.real_pointers else "clCreateBuffer", -4
    with watch(device) as seen, gpu.session(device) as session:
        kept = session.upload(DATA)
        seen.fail(1, only=allocation, code=no_room, sticky=True)
        with pytest.raises(gpu.OutOfMemoryError, match="1,048,576 bytes"):
            session.empty(1 << 20, "u1")
        seen.fail(0)
        assert session.stats().live == {"buffer": 1}
        check(session.upload(DATA), kept.download())
    seen.assert_clean()


def test_a_driver_that_refuses_everything_never_replaces_the_error_in_flight(device):
    with watch(device, by_address=True) as seen:
        with pytest.raises(ZeroDivisionError) as caught, gpu.session(device) as session:
            kept = [use(session) for use in USES.values()]
            gpu.stats()
            seen.fail(1, sticky=True)
            raise ZeroDivisionError
        seen.fail(0)
        session._state.backend.close()
    assert seen.failed in caught.value.__notes__[0]
    assert all(resource.released for resource in kept)
    assert not seen.double_frees
