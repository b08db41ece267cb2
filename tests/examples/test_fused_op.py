import pytest

from tests.source.conftest import Compiler
from tests.support import programs

torch = pytest.importorskip("torch")

from examples import fused_op  # noqa: E402


def test_the_kernels_build_with_nvrtc():
    build = Compiler()(fused_op.SOURCE.read_text(), "cuda")
    assert {name: len(build.signature(name).parameters) for name in build.names()} == {
        "swiglu_forward": 4,
        "swiglu_backward": 6,
    }


@pytest.fixture
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(fused_op, "DEVICE", "cpu")
    monkeypatch.setattr(fused_op, "STEPS", 50)  # bfloat16 is slow there.


def by_formula(gate, up):
    g = gate.float()
    return (g * g.sigmoid() * up.float()).bfloat16()


def with_gelu(gate, up):
    return torch.nn.functional.gelu(gate) * up


def without_a_term_of_the_gradient(gate, up):
    return (gate.float() * gate.detach().float().sigmoid() * up.float()).bfloat16()


def check_training(swiglu):
    fused_op.check_losses(fused_op.train(swiglu), fused_op.train(fused_op.unfused))


@pytest.mark.parametrize("check", [fused_op.check_values_and_gradients, check_training])
def test_the_checks_tell_a_right_operation_from_a_wrong_one(on_the_cpu, check):
    check(by_formula)
    for wrong in (with_gelu, without_a_term_of_the_gradient):
        with pytest.raises(AssertionError, match="not close"):
            check(wrong)


@pytest.mark.parametrize("swiglu", [fused_op.SwiGLU.apply, fused_op.swiglu_op], ids=["class", "op"])
def test_unequal_shapes_are_refused_before_a_launch(swiglu):
    with pytest.raises(ValueError, match=r"gate is \(3,\), but up is \(2,\)"):
        swiglu(torch.ones(3), torch.ones(2))


@pytest.mark.cuda
@pytest.mark.skipif(not torch.version.cuda, reason="this PyTorch has no CUDA")
def test_the_example_agrees_with_pytorch_on_cuda():
    result = programs.run("from examples import fused_op; fused_op.main()")
    assert result.stdout.count("values and gradients agree") == 2
    assert result.stdout.count("the curve agrees") == 4
    assert "opcheck passes" in result.stdout
