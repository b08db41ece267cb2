"""The hot path of a launch.

The function is generated for each signature, because unpacking `*args` and looping over the
parameters would cost as much as the driver's call. It runs only launches whose every argument is
of a kind that has passed the full checks before, and hands all others to those checks.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from saferes.backends.arguments import generate, number_format
from saferes.backends.protocol import Function
from saferes.runtime.context import Context
from saferes.structs.ctype import Scalar

_MISSING = object()

_SOURCE = """
def launch({heads}*extra, threads=None, grid=None, block=None, shared=0, stream=None, after=None):
    try:
        with lock:
            if (
                lane.tick < lane.fast_until
                and stream is None
                and after is None
                and not extra{checks}
                and (
                    (type(threads), threads, grid, block, shared) == launcher.note
                    or resize(threads, grid, block, shared)
                )
            ):
                lane.tick += 1
                remember(name)
                fire({values})
                return
    except misfits:
        pass
    given = tuple(argument for argument in ({names}*extra,) if argument is not MISSING)
    general(given, threads, grid, block, shared, stream, after)
"""


def fast_launch(
    context: Context,
    function: Function,
    accepted: list[set[object]],
    resize: Callable[..., bool],
    general: Callable[..., None],
) -> Callable[..., None]:
    namespace: dict[str, Any] = {
        "MISSING": _MISSING,
        "misfits": (AttributeError, ValueError, OverflowError, struct.error),
        "lock": context.lock,
        "lane": context.default,
        "launcher": function.launcher,
        "fire": function.launcher.fire,
        "remember": context.backend.recent.append,
        "name": function.signature.name,
        "resize": resize,
        "general": general,
    }
    checks, values = [], []
    for i, parameter in enumerate(function.signature.parameters):
        namespace[f"ok{i}"] = accepted[i]
        values.append(f"r{i}" if parameter.kind == "pointer" else f"a{i}")
        ctype = parameter.type
        if parameter.kind == "pointer":
            checks.append(f"(r{i} := a{i}._record).token in ok{i}")
        elif not number_format(parameter):
            checks.insert(0, "False")
        elif isinstance(ctype, Scalar) and ctype.dtype.kind == "f":
            exact = 2 ** (np.finfo(ctype.dtype).nmant + 1)
            checks.append(f"(type(a{i}) in ok{i} or type(a{i}) is int and abs(a{i}) <= {exact})")
        else:
            checks.append(f"type(a{i}) in ok{i}")
    count = len(values)
    source = _SOURCE.format(
        heads="".join(f"a{i}=MISSING, " for i in range(count)) + ("/, " if count else ""),
        checks="".join(f"\n                and {check}" for check in checks),
        values=", ".join(values),
        names="".join(f"a{i}, " for i in range(count)),
    )
    launch = generate(source, "launch", namespace)
    launch.__qualname__ = function.signature.name
    return launch
