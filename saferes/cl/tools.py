"""`pyopencl.tools`, with what its allocators and pools make scoped and counted."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyopencl.tools import *  # noqa: F403
else:
    from saferes.cl._core.mirror import forward as _forward
    from saferes.cl._core.pools import (  # noqa: F401
        DeferredAllocator,
        ImmediateAllocator,
        MemoryPool,
        PooledBuffer,
        PooledSVM,
        SVMAllocator,
        SVMPool,
    )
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
