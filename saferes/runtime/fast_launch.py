"""The hot path of a launch.

The function is generated for each signature, because unpacking `*args` and looping over the
parameters would cost as much as the driver's call. It runs only launches whose every argument is
of a kind that has passed the full checks before, and hands all others to those checks.
"""

from __future__ import annotations

import struct
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

from saferes.backends.arguments import generate, number_format
from saferes.backends.protocol import Function
from saferes.runtime.context import Context
from saferes.structs.ctype import Scalar

_MISSING = object()

# `launcher.note` is the `threads` and `more` that the launcher is configured for.
_SOURCE = """
def launch({heads}*extra, threads=None, **more):
    try:
        with lock:
            noted_threads, noted_more = launcher.note
            if (
                not extra{checks}
                and (lane.tick < lane.fast_until or extend())
                and (
                    (threads is noted_threads or type(threads) is int and threads == noted_threads)
                    and more == noted_more
                    or resize(threads, more)
                )
            ):
                lane.tick += 1
                remember(name)
{fire}
                return
    except misfits:
        pass
    general(tuple(a for a in ({names}*extra,) if a is not MISSING), threads, **more)
"""


def fast_launch(
    context: Context,
    function: Function,
    accepted: list[set[object]],
    resize: Callable[[Any, dict[str, Any]], bool],
    general: Callable[..., None],
) -> Callable[..., None]:
    fire, namespace = function.launcher.inline()
    namespace.update(
        MISSING=_MISSING,
        misfits=(AttributeError, ValueError, OverflowError, struct.error),
        lock=context.lock,
        lane=context.default,
        extend=context.extend_fast_path,
        launcher=function.launcher,
        remember=context.backend.recent.append,
        name=function.signature.name,
        resize=resize,
        general=general,
    )
    names, checks = [], []
    for i, parameter in enumerate(function.signature.parameters):
        namespace[f"ok{i}"] = accepted[i]
        names.append(f"a{i}" if parameter.kind == "pointer" else f"v{i}")
        ctype = parameter.type
        if parameter.kind == "pointer":
            checks.append(f"(v{i} := a{i}._record).token in ok{i}")
        elif not number_format(parameter):
            checks.insert(0, "False")
        elif isinstance(ctype, Scalar) and ctype.dtype.kind == "f":
            exact = 2 ** (np.finfo(ctype.dtype).nmant + 1)
            checks.append(f"(type(v{i}) in ok{i} or type(v{i}) is int and abs(v{i}) <= {exact})")
        else:
            checks.append(f"type(v{i}) in ok{i}")
    source = _SOURCE.format(
        heads="".join(f"{name}=MISSING, " for name in names) + ("/, " if names else ""),
        checks="".join(f"\n                and {check}" for check in checks),
        fire=textwrap.indent(fire, " " * 12),
        names="".join(f"{name}, " for name in names),
    )
    return generate(source, "launch", namespace)
