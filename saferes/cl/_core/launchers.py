"""A function for each list of argument types that kernels are called with.

pyopencl launches a kernel in about 2 µs, and a loop over the arguments alone would add half of
that. So the checks are written out. A launcher returns None, having queued nothing, whenever the
call is not the plain one that it was made for.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyopencl
from pyopencl.array import Array

from saferes.cl._core.call_arguments import PLAIN_TYPES
from saferes.cl._core.owned import CHECKED_TYPES, LAUNCH_LOCK

# Takes the kernel, its arguments, the queue, the two sizes and the options of a call.
GeneratedLaunch = Callable[..., pyopencl.Event | None]

_BY_VALUE = frozenset({np.ndarray, *np.sctypeDict.values()})

_RawKernel: Any = pyopencl.Kernel
_TEMPLATE = """
def launch(
    kernel, args, queue, global_size, local_size,
    wait_for=None, global_offset=None, g_times_l=False, allow_empty_ndrange=False,
):
    try:
        ({names}) = args
    except ValueError:
        return None
    if not ({same_types}):
        return None
    ({records}) = records = ({find_records})
    with lock:
        if not ({all_live}):
            return None
        kernel._sr_arguments = records
{queue_it}
"""
_DECLARED = """
        return kernel._sr_typed_call(
            kernel, queue, global_size, local_size, {names}
            global_offset, g_times_l, allow_empty_ndrange, wait_for,
        )
"""
# pyopencl finds out that an argument is a scalar by way of six C++ exceptions, so tell it.
_UNDECLARED = """
        try:
            {set_handles}
            {set_values}
        except Error:
            return None
        return enqueue(
            queue, kernel, global_size, local_size,
            global_offset, wait_for, g_times_l, allow_empty_ndrange,
        )
"""


class _ArgumentKind(NamedTuple):
    type: type
    data: Any  # For an array, the type of its memory.


def decline(*call: object, **options: object) -> None:
    """The launcher of a kernel that has not been called yet."""


def launcher_for(args: tuple[Any, ...], declared: bool) -> GeneratedLaunch:
    kinds = []
    for value in args:
        data = type(value.base_data) if declared and type(value) == Array else None  # noqa: E721
        if (data or type(value)) not in CHECKED_TYPES and (data or type(value)) not in PLAIN_TYPES:
            return decline
        kinds.append(_ArgumentKind(type(value), data))
    return _generate(tuple(kinds), declared)


@functools.lru_cache(maxsize=512)
def _generate(kinds: tuple[_ArgumentKind, ...], declared: bool) -> GeneratedLaunch:
    namespace: dict[str, Any] = {
        "lock": LAUNCH_LOCK,
        "Error": pyopencl.Error,
        "enqueue": pyopencl.enqueue_nd_range_kernel,
        "set_handles": _RawKernel._set_arg_multi,
        "set_values": _RawKernel._set_arg_buf_multi,
    }
    same_types, all_live = [], []
    names = records = find_records = handles = values = ""
    for index, kind in enumerate(kinds):
        namespace[f"type{index}"], namespace[f"data{index}"] = kind
        memory = name = f"a{index}"
        same_types.append(f"type({name}) is type{index}")
        if kind.data is not None:
            memory += ".__dict__['base_data']"
            same_types.append(f"type({memory}) is data{index}")
        checked = (kind.data or kind.type) in CHECKED_TYPES
        if checked:
            all_live.append(f"r{index}.ended is None")
        names += f"{name}, "
        records += f"r{index}, "
        find_records += f"{memory}._record, " if checked else "None, "
        if kind.type in _BY_VALUE:
            values += f"{index}, {name}, "
        else:
            handles += f"{index}, {name}, "
    queue_it = (_DECLARED if declared else _UNDECLARED).format(
        names=names,
        set_handles=f"set_handles(kernel, ({handles}))" if handles else "pass",
        set_values=f"set_values(kernel, ({values}))" if values else "pass",
    )
    source = _TEMPLATE.format(
        names=names,
        records=records,
        find_records=find_records,
        same_types=" and ".join(same_types) or "True",
        all_live=" and ".join(all_live) or "True",
        queue_it=queue_it,
    )
    exec(compile(source, "<saferes kernel launcher>", "exec"), namespace)
    launch: GeneratedLaunch = namespace["launch"]
    return launch
