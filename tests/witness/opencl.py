"""Builds layer.c, puts it in the OpenCL loader, and reads its counts."""

import ctypes
import functools
import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.witness.base import Counts, Witness

KINDS = ("context", "queue", "mem", "svm", "program", "kernel", "event", "sampler", "mapping")
INVALID_OPERATION = -59  # pyopencl retries a call once after the out-of-memory codes, -4 to -6.
_SLOTS = 149
_SOURCE = Path(__file__).with_name("layer.c")


class NoCompilerError(RuntimeError):
    pass


def _compilers():
    yield from ([name] for name in ("cc", "gcc", "clang") if shutil.which(name))
    if importlib.util.find_spec("ziglang"):
        yield [sys.executable, "-m", "ziglang", "cc"]


def build():
    """The path of the compiled layer."""
    if built := os.environ.get("SAFERES_TEST_WITNESS"):  # For Windows, by a cross compiler.
        return Path(built)
    digest = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]
    library = _SOURCE.parents[2] / "build" / f"witness-{platform.machine()}-{digest}.so"
    if library.exists():
        return library
    library.parent.mkdir(exist_ok=True)
    draft = library.with_suffix(f".{os.getpid()}.so")
    complaints = ""
    for compiler in _compilers():
        command = [*compiler, "-O1", "-shared", "-fPIC", "-pthread", "-o", draft, _SOURCE]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode == 0:
            return draft.replace(library)
        complaints += result.stderr
    raise NoCompilerError(f"the witness needs a C compiler; `make test` gets one\n{complaints}")


def install():
    """The loader reads its layers at the first OpenCL call, so this must come before."""
    layers = [layer for layer in os.environ.get("OPENCL_LAYERS", "").split(os.pathsep) if layer]
    os.environ["OPENCL_LAYERS"] = os.pathsep.join(dict.fromkeys([*layers, str(build())]))


@functools.cache
def _layer():
    import pyopencl

    layer = ctypes.CDLL(str(build()))
    pyopencl.get_platforms()
    if not ctypes.c_int.in_dll(layer, "witness_installed").value:
        raise RuntimeError("the OpenCL loader has no witness: call install() before using OpenCL")
    layer.witness_call_name.restype = ctypes.c_char_p
    layer.witness_references.restype = ctypes.c_int64
    return layer


@functools.cache
def _call_names():
    return [(_layer().witness_call_name(slot) or b"").decode() for slot in range(_SLOTS)]


def _read(symbol, names):
    values = (ctypes.c_int64 * len(names)).in_dll(_layer(), symbol)
    return Counter({name: value for name, value in zip(names, values, strict=True) if value})


def _totals():
    return (
        _read("witness_created", KINDS),
        _read("witness_double_frees", KINDS),
        _read("witness_calls", _call_names()),
    )


class OpenCLWitness(Witness):
    _planned = False

    def start(self):
        self._serial = ctypes.c_int64(ctypes.c_int64.in_dll(_layer(), "witness_serial").value)
        self._before = _totals()

    def stop(self):
        if self._planned:
            self.fail(0)

    def count(self):
        live = (ctypes.c_int64 * (len(KINDS) + 1))()
        _layer().witness_live(self._serial, live)
        slot = ctypes.c_int.in_dll(_layer(), "witness_failed_slot").value
        return Counts(
            +Counter(dict(zip(KINDS, live[:-1], strict=True))),
            live[-1],
            *(now - before for now, before in zip(_totals(), self._before, strict=True)),
            _call_names()[slot] if self._planned and slot >= 0 else None,
        )

    def fail(self, n, *, only=None, code=INVALID_OPERATION, sticky=False):
        """Fail the `n`th call from now; 0 cancels the plan."""
        self._planned = self._planned or n > 0
        slot = -1 if only is None else _call_names().index(only)
        _layer().witness_fail(ctypes.c_int64(n), slot, code, sticky)

    @staticmethod
    def references(handle):
        """How many references the process holds to an object (`int_ptr`) or an SVM address."""
        return _layer().witness_references(ctypes.c_size_t(handle))
