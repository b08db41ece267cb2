"""Everything that pyopencl offers is there, and pyopencl itself is left alone."""

import importlib
import inspect
import pickle
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pyopencl
import pytest

import saferes.cl as cl
from saferes.cl._core import cpython
from saferes.errors import UnsupportedError
from tests.cl.support import RW, SOURCE, SUBMODULES, VALUES, download, upload
from tests.support import programs


def import_or_missing_package(name):
    try:
        return importlib.import_module(name)
    except ImportError as error:
        missing = (error.__cause__ or error).name
        assert missing.partition(".")[0] in ("IPython", "mako")
        return missing


@pytest.mark.parametrize("suffix", ["", *SUBMODULES])
def test_every_public_name_is_there(suffix):
    theirs = import_or_missing_package(f"pyopencl{suffix}")
    ours = import_or_missing_package(f"saferes.cl{suffix}")
    if isinstance(theirs, str):
        assert ours == theirs
        return
    for name, value in list(vars(theirs).items()):
        if not name.startswith("_"):
            mine = getattr(ours, name)
            assert name in dir(ours)
            if inspect.isclass(value):
                assert not {member for member in dir(value) if member[0] != "_"} - set(dir(mine))


def test_every_exported_name_is_declared_for_type_checkers():
    folder = Path(cl.__file__).parent
    text = (folder / "__init__.py").read_text() + (folder / "_core/unchanged.pyi").read_text()
    declared = {*re.findall(r" as (\w+)", text), *re.findall(r"(\w+) = ", text)}
    assert set(getattr(pyopencl, "__all__", ())) - declared == set()


def test_every_function_that_queues_work_is_ours():
    names = [name for name in dir(pyopencl) if name.startswith("enqueue_")]
    assert len(names) > 10
    assert [name for name in names if getattr(cl, name) is getattr(pyopencl, name)] == []


def test_functions_keep_their_signatures():
    for name, theirs in vars(pyopencl).items():
        if inspect.isfunction(theirs) and not name.startswith("_"):
            assert inspect.signature(getattr(cl, name)) == inspect.signature(theirs), name


def test_star_import_gives_what_pyopencl_promises():
    namespace = {}
    exec("from saferes.cl import *", namespace)
    assert namespace["Buffer"] is cl.Buffer
    assert {"mem_flags", "enqueue_copy", "Error"} <= set(namespace)


def test_classes_answer_for_pyopencls_objects(queue, program):
    context = queue.context
    assert isinstance(context, cl.Context)
    assert isinstance(pyopencl.Buffer(context, RW, 4), cl.Buffer)
    assert isinstance(upload(context), pyopencl.Buffer)
    assert isinstance(upload(context), cl.MemoryObject | None)
    assert not isinstance(upload(context), cl.Image)
    assert isinstance(program.add.program, cl.Program)
    assert issubclass(cl.Buffer, pyopencl.Buffer) and issubclass(pyopencl.Buffer, cl.MemoryObject)
    assert {cl.Buffer: "found"}[type(upload(context))] == "found"


def test_programs_can_subclass(context, ledger):
    class Labelled(cl.Buffer):
        def __init__(self, label):
            cl.Buffer.__init__(self, context, RW, size=64)
            self.label = label

    buffer = Labelled("mine")
    assert (buffer.label, buffer.size, ledger.bytes) == ("mine", 64, 64)
    assert isinstance(buffer, cl.Buffer) and not isinstance(upload(context), Labelled)


def test_a_programs_own_attributes_do_not_collide_with_ours(queue):
    queue = cl.CommandQueue(queue.context)
    program = cl.Program(queue.context, SOURCE).build()
    kernel, buffer = cl.Kernel(program, "add"), upload(queue.context)
    names = ["name", "released", "_kernels", "_arguments", "_count", "_launch", "_stream", "_token"]
    for value in queue, program, kernel, buffer:
        for name in names:
            setattr(value, name, "mine")
    for add in kernel, program.add:
        add(queue, (1,), None, buffer, np.int32(1))
    cl.enqueue_marker(queue)
    assert download(queue, buffer)[0] == VALUES[0] + 2
    assert {getattr(value, name) for value in (program, kernel) for name in names} == {"mine"}


def test_patching_a_class_reaches_its_objects_and_can_be_undone(queue):
    with mock.patch.object(cl.CommandQueue, "flush", lambda queue: "patched"):
        assert queue.flush() == "patched"
    assert queue.flush() is None
    with (
        mock.patch.object(cl.MemoryObject, "added", 1, create=True),
        mock.patch.object(cl.Context, "added", 2, create=True),
    ):
        assert (upload(queue.context).added, queue.context.added) == (1, 2)
    assert not any(hasattr(cls, "added") for cls in (cl.Buffer, cl.Context, pyopencl.Context))


def test_modules_functions_and_classes_pickle_by_name():
    """A function that goes to a worker process takes these along."""
    for value in cl, cl.tools:
        assert pickle.loads(pickle.dumps(value)) is value
    for module in cl, cl.tools:
        for name, value in vars(module).items():
            ours = value is not getattr(
                pyopencl.tools if module is cl.tools else pyopencl, name, value
            )
            if ours and callable(value) and not name.startswith("__"):
                assert pickle.loads(pickle.dumps(value)) is value


@pytest.mark.parametrize(
    ("name", "shift"),
    [
        ("_WORD", 8),
        ("_TP_FLAGS", 8),
        ("_TP_FLAGS", 1 << 30),
        ("_TP_VECTORCALL_OFFSET", 8),
        ("_BASETYPE", -768),
        ("UNUSED", 1),
    ],
)
def test_a_python_with_another_layout_is_refused(monkeypatch, name, shift):
    cpython.verify_layout()
    monkeypatch.setattr(cpython, name, getattr(cpython, name) + shift)
    with pytest.raises(UnsupportedError, match="standard build of CPython"):
        cpython.verify_layout()


def test_errors_are_pyopencls(queue, program):
    buffer = upload(queue.context)
    with pytest.raises(pyopencl.LogicError, match="INVALID_BUFFER_SIZE"):
        cl.Buffer(queue.context, RW, 0)
    with pytest.raises(pyopencl.LogicError, match="arg#2"):
        program.add(queue, (1,), None, buffer, 5)
    with pytest.raises(TypeError, match="missing 1 required"):
        program.add(queue, (1,), None, buffer)
    with pytest.raises(TypeError, match="host-to-host"):
        cl.enqueue_copy(queue, np.zeros(1), np.zeros(1))
    assert not hasattr(program, "no_such_kernel")


def test_importing_it_leaves_pyopencl_as_it_was():
    programs.run("""
        import sys
        import pyopencl, pyopencl.array, pyopencl.tools, pyopencl.clmath

        def snapshot():
            found = {}
            for name in names:
                for key, value in vars(sys.modules[name]).items():
                    if not isinstance(value, type(sys)):
                        found[name, key] = id(value)
                    if isinstance(value, type):
                        found[name, key, 0] = dict(vars(value)), type(value).__flags__ & 1 << 10
            return found

        names = [name for name in sys.modules if name.startswith("pyopencl")]
        before = snapshot()
        import saferes.cl, saferes.cl.array, saferes.cl.tools, saferes.cl.clmath
        assert snapshot() == before
    """)


def test_a_replaced_setting_reaches_pyopencl(context, monkeypatch):
    monkeypatch.setattr(cl, "_DEFAULT_BUILD_OPTIONS", ["-DNAME=chosen"])
    program = cl.Program(context, "__kernel void NAME() {}").build()
    assert program.chosen.function_name == "chosen"


def test_submodules_are_attributes_without_an_import():
    programs.run("""
        import saferes.cl as cl
        assert cl.tools.__name__ == "saferes.cl.tools"
        assert cl.array.Array.__module__ == "saferes.cl.array"
        assert cl.cltypes.float4.itemsize == 16
        assert not hasattr(cl, "no_such_name")
    """)
