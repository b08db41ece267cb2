"""`pyopencl.tools`, with what its allocators and pools make scoped and counted."""

from typing import TYPE_CHECKING

from saferes.cl._core.pools import DeferredAllocator as DeferredAllocator
from saferes.cl._core.pools import ImmediateAllocator as ImmediateAllocator
from saferes.cl._core.pools import MemoryPool as MemoryPool
from saferes.cl._core.pools import PooledBuffer as PooledBuffer
from saferes.cl._core.pools import PooledSVM as PooledSVM
from saferes.cl._core.pools import SVMAllocator as SVMAllocator
from saferes.cl._core.pools import SVMPool as SVMPool

if TYPE_CHECKING:
    from pyopencl.tools import *  # type: ignore[assignment]  # noqa: F403
else:
    from saferes.cl._core.mirror import forward as _forward
    from saferes.cl._core.standin import publish as _publish

    _publish(globals())
    _forward(
        globals(),
        rebind=[
            "_CLFakeArrayModule",
            "_ContextFactory",
            "array_module",
            "get_pyopencl_fixture_arg_values",
            "pytest_generate_tests_for_pyopencl",
        ],
    )
