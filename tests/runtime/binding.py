"""What the parameters of a CUDA kernel take, tried with NVRTC on any device."""

import functools
from unittest import mock

import numpy as np

from saferes.backends.cuda.compiler import CudaBuild
from saferes.runtime.host.numbers import Misfit
from saferes.runtime.launch import launcher
from saferes.runtime.launch.fits import ParameterRules
from saferes.source.signature import Request

ECHO = "".join(
    f"""
    typedef struct {{ uchar bytes[{size}]; }} Bytes{size};
    __kernel void echo{size}(Bytes{size} value, __global Bytes{size} *out) {{ *out = value; }}"""
    for size in (1, 2, 4, 8, 128)
)


@functools.cache
def cuda_build(source):
    return CudaBuild(Request(source, "cuda"), 90)


class Binder:
    """Parameters go by name or by position."""

    def __init__(self, session, signature, build=None):
        self._session, self._signature, self._build = session, signature, build

    @functools.cached_property
    def _echoes(self):
        return self._session.program(ECHO)

    def _rules(self, which):
        parameters = self._signature.parameters
        index = which if isinstance(which, int) else [p.name for p in parameters].index(which)
        return ParameterRules(self._build, self._signature.name, 0, parameters[index])

    def bytes_for(self, which, value):
        """What a kernel receives, whose first argument is checked as this parameter."""
        rules = self._rules(which)
        size = rules.parameter.type.size

        def rules_for(build, kernel, index, parameter):
            return ParameterRules(build, kernel, index, parameter) if index else rules

        with mock.patch.object(launcher, "ParameterRules", rules_for):
            echo = self._echoes[f"echo{size}"]
        with echo, self._session.empty(1, [("bytes", np.uint8, (size,))]) as out:
            echo(value, out, threads=1)
            return out.download().tobytes()

    def last_axis(self, which, buffer):
        rules = self._rules(which)
        try:
            return rules.last_axis(buffer.dtype)
        except Misfit as misfit:
            raise rules.refusal(buffer, misfit) from None
