"""The drop-in modules have all that the bindings have, and account for every pair in them."""

import importlib
import inspect
import pickle
import re
from fnmatch import fnmatchcase

import pytest
from cuda.bindings import driver, runtime

from saferes.cuda.copies import COPIES
from saferes.cuda.hooks import HOOKS
from saferes.cuda.pairs import CREATES, DESTROYS
from tests.cuda_dropin.rig import run_python

FUNCTIONS = {
    name: member
    for module in (driver, runtime)
    for name, member in vars(module).items()
    if name.startswith("cu") and inspect.isroutine(member)
}
VERBS = {
    *("Create", "Alloc", "Malloc", "Load", "Open", "Import", "Retain", "Register", "Reserve"),
    *("Map", "Attach", "Clone", "Instantiate", "Connect", "Acquire", "Bind", "Begin", "Enable"),
    *("Destroy", "Free", "Unload", "Close", "Release", "Unregister", "Deregister", "Unmap"),
    *("Detach", "Disconnect", "Unbind", "End", "Disable", "Reset"),
}
NOT_TRACKED = {
    "*GraphAdd*Node *Graph*Node*Params *GraphDestroyNode *ConditionalHandleCreate* "
    "*GraphNodeFindInClone": "Nodes, and the memory that they allocate, belong to their graph.",
    "*UserObject*": "Graphs share the reference count, so the program's share is unknown.",
    "*Callback *AsyncNotification": "A callback is a setting of the process, and holds no memory.",
    "*ablePeerAccess": "A setting of the context, which other libraries rely on too.",
    "*GraphicsMapResources *GraphicsUnmapResources *GraphicsResourceSetMapFlags": (
        "A state of a graphics resource, which is tracked."
    ),
    "cuMemMapArrayAsync cuMulticastBind* cuMulticastUnbind": "It ends with the object bound to.",
    "*EGLStream* cuLogicalEndpoint*": "Its end is agreed with a peer, outside this process.",
    "cuStream*CaptureToCig": "It records into a graphics API's command list.",
    "*StreamAttachMemAsync cuFuncLoad cudaCreateChannelDesc *CtxResetPersistingL2Cache "
    "cuTensorMap*": "It creates nothing that needs freeing.",
}


def unaccounted(names):
    excused = " ".join(NOT_TRACKED).split()
    return [
        name
        for name in names
        if VERBS & set(re.findall("[A-Z][a-z]+", name))
        and name not in HOOKS
        and not any(fnmatchcase(name, pattern) for pattern in excused)
    ]


def test_every_create_and_destroy_is_tracked_or_has_a_reason():
    assert unaccounted([*FUNCTIONS, "cuWidgetCreate"]) == ["cuWidgetCreate"]


def test_every_space_that_is_filled_can_be_emptied_by_the_same_api():
    def spaces(kinds, is_runtime):
        return {k.space for name, k in kinds.items() if name.startswith("cuda") == is_runtime}

    made = {name: creation.kind for name, creation in CREATES.items()}
    for is_runtime in (False, True):
        assert spaces(made, is_runtime) == spaces(DESTROYS, is_runtime)


def test_every_copy_and_fill_is_checked():
    assert {name for name in FUNCTIONS if re.match("cu(da)?Mem(cpy|set)", name)} <= set(COPIES)


def test_the_checks_of_linear_copies_read_the_parameters_they_mean():
    checked = 0
    for name in COPIES.keys() & FUNCTIONS.keys():
        parameters = list(inspect.signature(FUNCTIONS[name]).parameters)
        counts = [p for p in parameters if p in ("ByteCount", "count", "size")]
        if "Memcpy" in name and "Batch" not in name and counts:
            operands = COPIES[name](*range(len(parameters)))
            to, source = [(parameters[at], parameters[count]) for _, _, at, count in operands]
            assert re.fullmatch("dst(Device|Host|Array)?", to[0]), name
            assert re.fullmatch("src(Device|Host|Array)?", source[0]), name
            assert to[1] == source[1] == counts[0], name
            checked += 1
    assert checked >= 25


@pytest.mark.parametrize("name", ["driver", "runtime", "nvrtc"])
def test_same_names_and_signatures(name):
    real = importlib.import_module(f"cuda.bindings.{name}")
    theirs, ours = {}, {}
    exec(f"from cuda.bindings.{name} import *", theirs)
    exec(f"from saferes.cuda.{name} import *", ours)
    assert ours.keys() == theirs.keys()
    for key, member in theirs.items():
        if key in HOOKS:
            assert inspect.signature(ours[key]) == inspect.signature(member)
            assert ours[key].__doc__ == getattr(real, key).__doc__
            assert pickle.loads(pickle.dumps(ours[key])) is ours[key]
        else:
            assert ours[key] is member


def test_every_way_to_import():
    script = """
import saferes.cuda
print(saferes.cuda.runtime.__name__, hasattr(saferes.cuda, "nothing"))
import saferes.cuda.driver
from saferes.cuda import *
from saferes.cuda import utils
from saferes.cuda.driver import cuInit
print(driver.__name__, nvrtc.__name__, utils.__name__, cuInit.__name__)
"""
    assert run_python("-c", script).stdout.split() == [
        *("saferes.cuda.runtime", "False", "saferes.cuda.driver", "saferes.cuda.nvrtc"),
        *("cuda.bindings.utils", "cuInit"),
    ]


def test_missing_bindings_say_what_to_install():
    script = """
import sys
class Absent:
    def find_spec(name, path, target=None):
        if name == "cuda":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
sys.modules.pop("cuda", None)
try:
    from saferes.cuda import driver
except ImportError as error:
    print(error)
"""
    assert 'pip install "saferes[cuda]"' in run_python("-c", script).stdout
