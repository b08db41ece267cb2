"""A library that imports plain pyopencl sees the same classes."""

import copy
import functools
import importlib
import pickle
from collections.abc import Hashable
from unittest import mock

import numpy as np
import pyopencl
import pyopencl.array
import pyopencl.elementwise
import pytest

import saferes.cl as cl
import saferes.cl.array as cla
from saferes.cl import elementwise, tools
from saferes.lifetime.owner import owner
from tests.cl.support import RW, SUBMODULES, VALUES, upload

# Making one counts it, and only the class can tell whether the drop-in was asked or pyopencl.
ONLY_MADE_BY_US = {"Context", "CommandQueue", "Sampler", "MemoryObject"}
# Their objects have methods of ours too, and nanobind fixes the hash of an object's class.
COMPILED = {"Buffer", "Image", "Pipe", "GLBuffer", "GLRenderBuffer", "GLTexture", "MemoryMap"}
COMPILED |= {"Kernel", "UserEvent", "SVM", "SVMAllocation", "PooledBuffer", "PooledSVM"}
COMPILED |= {"DeferredAllocator", "ImmediateAllocator", "MemoryPool", "SVMAllocator", "SVMPool"}
# Their methods make device objects or queue work, and must do so through the drop-in.
INTERPRETED = {"Program", "SVMMap", "Array", "ElementwiseKernel", "ElementwiseTemplate"}
INTERPRETED |= {"ReductionKernel", "ReductionTemplate", "ScanTemplate", "GenericScanKernelBase"}
INTERPRETED |= {"GenericScanKernel", "GenericDebugScanKernel", "_LegacyScanKernelBase"}
INTERPRETED |= {"InclusiveScanKernel", "ExclusiveScanKernel", "_GeneratedScanKernelInfo"}
INTERPRETED |= {"_GeneratedFinalUpdateKernelInfo", "RadixSort", "ListOfListsBuilder"}
INTERPRETED |= {"KeyValueSorter", "BitonicSort", "Random123GeneratorBase", "PhiloxGenerator"}
INTERPRETED |= {"ThreefryGenerator", "HostDeviceTransferBase", "HostToDeviceTransfer"}
INTERPRETED |= {"DeviceToHostTransfer", "DeviceToDeviceTransfer", "PyOpenCLMagics"}
INTERPRETED |= {"_ContextFactory", "_CLFakeArrayModule"}


@functools.cache
def class_pairs():
    """Every class in every submodule, as the drop-in gives it and as pyopencl does."""
    pairs = []
    for suffix in "", *SUBMODULES:
        try:
            theirs = importlib.import_module(f"pyopencl{suffix}")
        except ImportError:  # test_names.py checks that only an optional package is missing.
            continue
        ours = importlib.import_module(f"saferes.cl{suffix}")
        classes = {name: value for name, value in vars(theirs).items() if isinstance(value, type)}
        pairs += [(getattr(ours, name), value) for name, value in classes.items()]
    return pairs


def stand_ins():
    return [(ours, theirs) for ours, theirs in class_pairs() if ours is not theirs]


def test_every_class_is_pyopencls_own_unless_it_is_listed_here():
    names = {theirs.__name__ for _, theirs in stand_ins()}
    assert ONLY_MADE_BY_US <= names <= ONLY_MADE_BY_US | COMPILED | INTERPRETED


def test_classes_have_the_same_relatives():
    for ours, theirs in stand_ins():
        assert ours == theirs and theirs == ours and ours.__name__ == theirs.__name__
        assert (hash(ours) == hash(theirs)) == (theirs.__name__ not in COMPILED), theirs
        assert pickle.loads(pickle.dumps(ours)) is ours
        if theirs.__name__ in INTERPRETED:  # cloudpickle sends it along with a program's subclass.
            assert pickle.loads(pickle.dumps(type(ours))) is type(ours)
        assert getattr(ours, "__abstractmethods__", frozenset()) == getattr(
            theirs, "__abstractmethods__", frozenset()
        )
        for our_other, their_other in stand_ins():
            related = issubclass(theirs, their_other)
            assert issubclass(ours, our_other) == issubclass(theirs, our_other) == related
            assert issubclass(ours, their_other) == related
            assert (ours != our_other) == (theirs is not their_other)


def test_what_is_added_to_a_class_of_either_side_is_on_both():
    for ours, theirs in stand_ins():
        before = dict(vars(theirs))
        for patched in ours, theirs:
            with mock.patch.object(patched, "added", 7, create=True):
                assert ours.added == theirs.added == 7 and "added" in dir(ours)
            assert not hasattr(ours, "added") and dict(vars(theirs)) == before


def test_contexts_queues_and_samplers_are_pyopencls_own_objects(context, ledger):
    sampler = cl.Sampler(context, False, cl.addressing_mode.NONE, cl.filter_mode.NEAREST)
    made = {"Context": cl.Context(context.devices), "CommandQueue": cl.CommandQueue(context)}
    for name, value in {**made, "Sampler": sampler}.items():
        ours, theirs = getattr(cl, name), getattr(pyopencl, name)
        assert type(value) is theirs is type(ours.from_int_ptr(value.int_ptr))
        assert {ours: "found"}[type(value)] == "found"
    assert ledger.live == {"context": 1, "queue": 1, "sampler": 1}


def test_dispatch_on_a_type(queue):
    def finds(cls, value):
        find = functools.singledispatch(lambda value: False)
        find.register(cls, lambda value: True)
        return find(value)

    arrays = [module.empty(queue, 4, np.int8) for module in (cla, pyopencl.array)]
    ours, theirs = (array.data for array in arrays)
    assert all(finds(cls, array) for cls in (cla.Array, pyopencl.array.Array) for array in arrays)
    assert [type(ours), type(theirs)] == [cl.Buffer] * 2 and finds(cl.Buffer, ours)
    assert finds(pyopencl.Buffer, ours) and finds(pyopencl.Buffer, theirs)


def patch_by_mock(cls, name, value):
    patcher = mock.patch.object(cls, name, value)
    patcher.start()
    return patcher.stop


def patch_by_pytest(cls, name, value):
    patcher = pytest.MonkeyPatch()
    patcher.setattr(cls, name, value)
    return patcher.undo


@pytest.mark.parametrize("patch", [patch_by_mock, patch_by_pytest])
@pytest.mark.parametrize("module", [cla, pyopencl.array], ids=["ours", "theirs"])
@pytest.mark.parametrize("name", ["get", "copy", "__add__"])
def test_a_wrapped_method_serves_both_and_scopes_only_ours(queue, patch, module, name):
    before, calls = dict(vars(pyopencl.array.Array)), []
    method = getattr(module.Array, name)
    undo = patch(module.Array, name, lambda *args: calls.append(args) or method(*args))
    try:
        with owner():
            arrays = cla.to_device(queue, VALUES), pyopencl.array.to_device(queue, VALUES)
            results = [getattr(array, name)(*[1][: name == "__add__"]) for array in arrays]
    finally:
        undo()
    assert len(calls) == 2 and dict(vars(pyopencl.array.Array)) == before
    if name != "get":
        assert results[0].data.released and results[1].get()[9] == 9 + (name == "__add__")


def test_a_patch_of_a_compiled_class_reaches_the_objects_of_both(queue):
    ours, theirs = upload(queue.context), pyopencl.Buffer(queue.context, RW, 4)
    with mock.patch.object(pyopencl.MemoryObjectHolder, "get_info", lambda *_: "patched"):
        assert ours.get_info(0) == theirs.get_info(0) == "patched"
    plain = pyopencl.CommandQueue(queue.context)
    with mock.patch.object(cl.CommandQueue, "finish") as finish:
        queue.finish()
        plain.finish()
    assert finish.call_count == 2 and ours.size == VALUES.nbytes


def test_a_patch_of_what_the_drop_in_does_its_own_way_stays_with_its_objects(context):
    calls, initialize = [], cl.Buffer.__init__
    with mock.patch.object(cl.Buffer, "__init__", lambda *a: calls.append(a) or initialize(*a)):
        assert cl.Buffer(context, RW, 4).size == pyopencl.Buffer(context, RW, 4).size == 4
    assert len(calls) == 1


def test_an_array_can_change_to_a_class_of_the_other_side(queue):
    class Ours(cla.Array):
        def __add__(self, other):
            return super().__add__(2 * other)

    class Theirs(pyopencl.array.Array):
        pass

    ours, theirs = cla.to_device(queue, VALUES), pyopencl.array.to_device(queue, VALUES)
    assert vars(ours).keys() == vars(theirs).keys() and isinstance(ours, Hashable)
    assert isinstance(Theirs(queue, 1, np.int8), cla.Array) and cla.Array != Ours
    ours.__class__, theirs.__class__ = Theirs, Ours
    np.testing.assert_array_equal((ours + 1).get(), VALUES + 1)
    np.testing.assert_array_equal((copy.copy(theirs) + 1).get(), VALUES + 2)


def test_a_class_may_derive_from_both_sides(queue, ledger):
    class Library(pyopencl.elementwise.ElementwiseKernel):
        def __call__(self, array):
            super().__call__(array)
            return array

    class Mine(Library, elementwise.ElementwiseKernel):
        pass

    doubled = Mine(queue.context, "int *x", "x[i] *= 2")(cla.to_device(queue, VALUES))
    np.testing.assert_array_equal(doubled.get(), VALUES * 2)
    assert ledger.created["program"] == 1


def test_objects_that_pickle_come_back_as_ours(queue, ledger):
    template = pickle.loads(pickle.dumps(elementwise.ElementwiseTemplate("int *x", "x[i] = 3")))
    assert isinstance(template, pyopencl.elementwise.ElementwiseTemplate)
    assert isinstance(template, tools.KernelTemplateBase)
    array = cla.empty(queue, 4, np.int32)
    template.build(queue.context)(array)
    assert array.get().tolist() == [3] * 4 and ledger.created["program"] == 1
    assert pickle.loads(pickle.dumps(cla.Array.copy)) is cla.Array.copy
    for value in queue, queue.context, array, array.data:
        with pytest.raises(TypeError, match="pickle"):
            pickle.dumps(value)
