"""The portable subset of OpenCL C gives the same values on every device."""

import numpy as np
import pytest

from saferes import gpu
from tests.source.subset import GROUPS, PROGRAM, VOLATILE
from tests.support import devices


def driver_is_wrong(device, case, row):
    """Where an OpenCL driver's own built-in functions depart from the specification."""
    saturating = "_sat" in case.expression
    if device == "oclgrind":
        return saturating and (np.isnan(row[0]) or (case.type == "long" and -(2**63) in row))
    if device == "nvidia-opencl":  # Its smoothstep of doubles has the precision of a float.
        imprecise = case.type == "double" and case.expression.startswith("smoothstep")
        return imprecise or (saturating and np.isnan(row[0]))
    return device in ("intel-cpu", "fpga-emulator") and saturating and np.isnan(row[0])


@pytest.mark.parametrize("name", GROUPS)
def test_expressions(s, name):
    group = GROUPS[name]
    rows = group.inputs.tolist()
    out = s.zeros((len(group.cases), len(rows)), {"long": "i8", "double": "f8"}[group.result])
    s.kernel(group.source)(s.upload(group.inputs), out, threads=len(rows))
    wrong = {}
    for case, values in zip(group.cases, out.download().tolist(), strict=True):
        for row, value in zip(rows, values, strict=True):
            expected = case.expected(*row)
            if driver_is_wrong(devices.label(s.device), case, row):
                continue
            if not abs(value - expected) <= case.tolerance * max(1, abs(expected)):
                wrong[f"{case.type}: {case.expression}"] = f"{row} gave {value}, not {expected}"
    assert not wrong, "\n".join(map(str, wrong.items()))


@pytest.fixture(scope="module")
def module_session(device):
    with gpu.session(device) as session:
        yield session


@pytest.fixture(scope="module")
def program(module_session):
    device, source = module_session.device, PROGRAM
    if device.backend == "opencl" and "int64_base_atomics" not in devices.raw(device).extensions:
        source = source.replace(
            "atom_add(l, -(1L << 40))", "if (!i) *l -= get_global_size(0) << 40"
        )
    return module_session.program(source)


@pytest.fixture
def scope(module_session):
    with module_session.scope() as inner:
        yield inner


@pytest.mark.parametrize("threads", [(1,), (257,), (37, 9), (5, 1), (33, 3, 7)])
def test_a_kernel_sees_exactly_its_threads(scope, program, threads):
    total = int(np.prod(threads))
    out, count = scope.zeros(total + 300, np.int32), scope.zeros(1, np.int32)
    program["sizes"](out, count, threads=threads)
    x, y, z = (*threads, 1, 1)[:3]
    value = x + 100 * y + 10000 * z + 1000000 * len(threads)
    assert out.download().tolist() == [value] * total + [0] * 300
    assert count.download()[0] == total


def test_groups(scope, program):
    out = scope.zeros((12, 4), np.int32)
    program["groups"](out, threads=12, block=4)
    assert out.download().tolist() == [[i % 4, i // 4, 4, 3] for i in range(12)]


def test_local_memory(scope, program):
    values = np.arange(24, dtype=np.int32)
    data = scope.upload(values)
    program["mirror"](data, gpu.local(9, np.int8), gpu.local(8, np.int64), threads=24, block=8)
    assert data.download().tolist() == (values.reshape(3, 8)[:, ::-1].ravel() * 1001 + 7).tolist()


def test_atomics(scope, program):
    n = scope.upload(np.array([0, 0, 0, 0, 0, 0, 0, -1, -1, 0], np.int32))
    others = [scope.zeros(1, dtype) for dtype in (np.uint32, np.int64, np.float32)]
    program["atomics"](n, *others, threads=40)
    assert n.download().tolist() == [780, -780, -40, -39, 39, -1, 40, -64, 5, 6]
    assert [buffer.download()[0] for buffer in others] == [2**32 - 1, -40 * 2**40, 2.5]


def test_vectors_have_opencl_layout(scope, program):
    start = np.arange(20, dtype=np.float32).reshape(5, 4)
    mark = np.dtype(
        {"names": ["at", "s0"], "formats": ["3f4", "i4"], "offsets": [0, 16], "itemsize": 32}
    )
    points, marks, packed = scope.upload(start), scope.zeros(5, mark), scope.full((5, 3), 1, "f4")
    program["vectors"](points, marks, packed, (10, 20), threads=5)
    moved = (start[:, :3] + [10, 20, 0]) * [1, 1, 4]
    assert points.download()[:, :3].tolist() == moved.tolist()
    assert marks.download()["at"].tolist() == (2 * moved).tolist()
    assert marks.download()["s0"].tolist() == [4, 5, 6, 7, 8]
    assert packed.download().tolist() == (moved + 1).tolist()


def test_volatile_vectors(scope):
    v = scope.upload(np.arange(12, dtype=np.float32).reshape(3, 4))
    scope.kernel(VOLATILE)(v, threads=1)
    assert v.download().tolist() == [[2, 5, 8, 12], [0, 3, 6, 9], [0, 3, 6, 9]]


def test_c_that_is_not_cpp(scope, program):
    out = scope.zeros(6, np.int32)
    program["template"](out, scope.upload(np.array([100], np.int32)), threads=6)
    assert out.download().tolist() == [118, 119, 120, 121, 0, 123]


@gpu.struct
class Particle:
    tag: gpu.i8
    at: gpu.float3
    big: gpu.i64
    wide: gpu.double4


def test_vectors_in_generated_structs(s):
    kernel = s.kernel(
        """__kernel void move(__global Particle *p) {
            float3 at = p->at;
            p->at = at + p->at * 2;
            p->at += length(p->at - p->at) + 1;
            p->wide = -p->wide;
            p->big = min(p->big, 5L) + max(p->tag, (char)-9);
        }""",
        structs=[Particle],
    )
    particle = s.upload(Particle(tag=-2, at=(1, 2, 3), big=9, wide=(1, 2, 3, 4)))
    kernel(particle, threads=1)
    moved = particle.download()
    assert (list(moved.at), moved.big, list(moved.wide)) == ([4, 7, 10], 3, [-1, -2, -3, -4])
