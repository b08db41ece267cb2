"""How tensors are read, as far as that can be shown without a GPU."""

import types

import numpy as np
import pytest

from saferes import gpu
from saferes.backends import dlpack
from saferes.backends.cuda.arrays import take_capsule
from saferes.backends.cuda.frameworks import Torch
from saferes.backends.cuda.torch_spy import spy_on
from saferes.backends.foreign import ForeignArray
from saferes.backends.protocol import Watched
from saferes.backends.steps import NOWHERE, Span
from saferes.backends.touches import Touches
from tests.support.programs import run


def read(value, device=0):
    """As if it were on a CUDA device."""

    def export(stream, **options):
        capsule = value.__dlpack__(**options)
        dlpack.relabel(capsule, (dlpack.CUDA, device), np.dtype("u1"), False)
        return capsule

    array = ForeignArray()
    array.wants_shape = True
    take_capsule(array, types.SimpleNamespace(__dlpack__=export), 1, 0)
    return array


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: x,
        lambda x: x[1:],
        lambda x: x[1, 1:3],
        lambda x: x[:, 1],
        lambda x: x[:1, ::2, :1],
        lambda x: x[1:2, 1:2],
        lambda x: x.permute(2, 1, 0),
        lambda x: x[0, 0, 0],
        lambda x: x[0, 0, :1].expand(5),
    ],
)
def test_the_layout_is_pytorchs(torch, cut):
    tensor = cut(torch.zeros(3, 4, 5))
    array = read(tensor)
    assert (array.address, array.shape) == (tensor.data_ptr(), tensor.shape)
    assert array.is_contiguous == tensor.is_contiguous()
    last = tensor[(-1,) * tensor.ndim]
    assert array.nbytes == last.data_ptr() + 4 - tensor.data_ptr()


@pytest.mark.parametrize(
    "name", ["bool", "uint8", "int64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
)
def test_dtypes_keep_their_names(torch, name):
    assert read(torch.zeros(2, dtype=getattr(torch, name))).dtype.name == name


def test_another_device_is_refused(torch):
    with pytest.raises(gpu.ArgumentError, match=r"device 1, and the session on 0.*cuda\(0\)"):
        read(torch.zeros(1), device=1)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy sets no flag")
def test_the_read_only_flag_is_seen():
    array = np.zeros(2)
    assert not read(array).read_only
    array.flags.writeable = False
    assert read(array).read_only


def test_the_c_table_describes_a_tensor(torch):
    inside = types.SimpleNamespace(_cuda_getCurrentRawStream=None)
    reader = Torch(types.SimpleNamespace(Tensor=torch.Tensor, _C=inside), None, 0)
    array, tensor = ForeignArray(), torch.zeros(3, 4, requires_grad=True)[1:]
    with pytest.raises(gpu.ArgumentError, match=r"host memory.*cuda\(\)"):
        reader.read(tensor, array)
    assert (array.tensor.address, array.tensor.ndim) == (tensor.data_ptr(), 2)
    with pytest.raises(gpu.ArgumentError, match="no dense tensor"):
        reader.read(torch.eye(2).to_sparse(), array)


@pytest.mark.parametrize(
    ("work", "is_seen"),
    [
        (lambda torch, x: x.add_(1), True),
        (lambda torch, x: torch.ones(2) + x, True),
        (lambda torch, x: torch.add(torch.ones(2), 1, out=x), True),
        (lambda torch, x: torch._foreach_add_([x], 1), True),
        (lambda torch, x: x[1:].reshape(1, 1).detach(), False),
        (lambda torch, x: (torch.empty_like(x), torch.zeros_like(x), x.new_ones(3)), False),
        (lambda torch, x: x[0].item(), False),
        (lambda torch, x: x._base[2:].add_(1), False),
    ],
)
def test_the_spy_tells_work_on_a_tensor_from_a_look_at_it(torch, work, is_seen):
    x, touches = torch.zeros(4)[:2], Touches()
    touches.watch(Watched(str, Span(NOWHERE, x.data_ptr(), 8)))
    with spy_on(torch, touches, "cpu"):
        work(torch, x)
    assert (touches.first_found() is not None) == is_seen


def test_no_framework_is_imported():
    run("""
        import sys
        from saferes import gpu

        with gpu.session() as s:
            x = s.zeros(1, "f4")
            s.graph(lambda: x.fill(1), capture=True)()
            s.graph(lambda: x.fill(1))()
            assert x.item() == 1
        assert not {"torch", "cupy", "jax", "numba", "ml_dtypes"} & set(sys.modules)
    """)
