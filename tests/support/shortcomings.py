"""Why a test may not pass on a device: the device reports a lack, or its driver has a defect."""

import re
from typing import NamedTuple

import pytest

from tests.support import devices

# How saferes or a driver refuses a test's own use of an optional feature.
_REFUSALS = {
    "has_float64": r"(<(source|structs)[ \d]*>|pyopencl-[\w-]+\.\w+):\d+: .* requires cl_khr_fp64",
    "has_images": r"has no images|(clCreateImage|Sampler) failed: INVALID_OPERATION",
}


class Defect(NamedTuple):
    """Each can be shown with plain pyopencl, and saferes has no way around it."""

    label: str
    version: str  # How the driver's version starts.
    tests: str  # A pattern for their names.
    reason: str
    is_fatal: bool = False  # Then the test is not run.


_DEFECTS = [
    Defect(
        "intel-cpu",
        "20",
        "test_a_wrapped_pointer_may_start_anywhere",
        "it cannot fill a buffer object over an odd address, as the test's pose as NVIDIA needs",
    ),
    Defect(
        "intel-cpu",
        "20",
        r"test_arrays_without_a_length\[.*Zero",
        "its compiler lacks the extension that allows `items[0]`",
    ),
    Defect(
        "rusticl",
        "22.3.",
        "test_warnings_name_the_users_lines",
        "it keeps no log of a build that succeeds",
    ),
    Defect(
        "rusticl",
        "22.3.",
        "test_a_last_array_of_another_length",
        "it reads the wrong element through a struct's pointer that is cast to `int *`",
    ),
    Defect(
        "rusticl",
        "22.3.",
        r"test_the_code_runs\[rusticl-opencl-on-cuda",
        "its add_sat() of two constant uchars wraps around",
    ),
    Defect(
        "rusticl",
        "22.3.",
        "test_an_axis_that_does_not_exist_has_no_offset",
        "making a kernel that calls get_global_offset(3) aborts the process",
        is_fatal=True,
    ),
    Defect(
        "rusticl",
        "22.3.",
        "test_arrays_without_a_length",
        "its compiler ends the process at a struct whose last array has no length",
        is_fatal=True,
    ),
]


def marks_for(item, device):
    """`@pytest.mark.device_has("real_pointers")` names a field of `Device` that must be true."""
    for feature in (name for mark in item.iter_markers("device_has") for name in mark.args):
        if not getattr(device, feature):
            yield pytest.mark.skip(_lacking(feature))
    for defect in _DEFECTS:
        if (
            devices.label(device) == defect.label
            and devices.raw(device).driver_version.startswith(defect.version)
            and re.match(rf"(?:{defect.tests})(?!\w)", item.name)
        ):
            yield pytest.mark.xfail(reason=defect.reason, strict=True, run=not defect.is_fatal)


def lack_behind(error, device):
    """A reason to skip, if `error` refuses just what `device` reports that it lacks."""
    for feature, words in _REFUSALS.items():
        if not getattr(device, feature) and re.search(words, str(error)):
            return _lacking(feature)
    return None


def _lacking(feature):
    return f"the device reports {feature}=False"
