import gc

import pyopencl
import pytest

import saferes.cl as cl
from tests.cl.support import SOURCE, Ledger, context_on


@pytest.fixture(scope="module", autouse=True)
def quiet_compiler():
    """NVIDIA's compiler logs a remark for every kernel, and pyopencl warns of any log."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cl, "compiler_output", lambda text: None)
        yield


@pytest.fixture(scope="module")
def context(opencl_device):
    return context_on(opencl_device)


@pytest.fixture
def queue(context):
    made = cl.CommandQueue(context)
    yield made
    pyopencl.CommandQueue.finish(made)


@pytest.fixture(scope="module")
def program(context):
    return cl.Program(context, SOURCE).build()


@pytest.fixture
def ledger(queue, program):
    """What the process has gained since the test began."""
    gc.collect()
    return Ledger()
