"""A block in host memory that stands for a device's, and a comparison of whole graphs."""

import dataclasses

import numpy as np

from saferes import structs
from saferes.backends.cuda.compiler import CudaBuild
from saferes.source.signature import Request
from saferes.structs.ctype import Target

CUDA, OPENCL, OFFSETS = Target("cuda"), Target("opencl"), Target("opencl", real_pointers=False)
TARGETS = {"cuda": CUDA, "opencl": OPENCL, "offsets": OFFSETS}
BASE = 0x7F12_3456_7800


class HostBlock:
    def __init__(self, value, target=CUDA, lengths=None, **keywords):
        self.target = target
        self.packed = structs.pack(value, target, lengths, **keywords)
        self.image = self.packed.image
        self.data = np.full(self.packed.nbytes, 0xA5, np.uint8)
        self.pieces = list(self.packed.pieces(BASE))
        for offset, piece in self.pieces:
            self.data[offset : offset + len(piece)] = piece

    def download(self):
        return self.image.unpack(self.data.copy(), BASE)

    def view(self, path):
        offset, shape, dtype = self.image.locate(path, self._read, BASE)
        return np.ndarray(shape, dtype, self.data, offset)

    def offset_of(self, path):
        return self.view(path).ctypes.data - self.data.ctypes.data

    def slot(self, name):
        return next(each.offset for each in self.image.struct.members if each.name == name)

    def store(self, offset, value):
        self.data[offset : offset + value.nbytes] = np.array([value]).view(np.uint8)

    def aim(self, slot, offset):
        """Rewire a pointer, as a kernel would."""
        word = BASE + offset if self.target.real_pointers else offset - slot - 1
        self.store(slot, np.int64(word))

    def _read(self, offset, nbytes):
        assert 0 <= offset <= len(self.data) - nbytes
        return self.data[offset : offset + nbytes].copy()


def assert_same_graph(got, expected):
    """Equal values, and a one-to-one match of structs, lists and arrays: the same sharing."""
    partner, matched, pending = {}, set(), [(got, expected)]
    for a, b in pending:
        if dataclasses.is_dataclass(b) or isinstance(b, list | np.ndarray):
            if id(b) in partner:
                assert partner[id(b)] is a, "sharing was lost"
                continue
            assert type(a) is type(b)
            assert a is not b and id(a) not in matched, "sharing was invented"
            partner[id(b)] = a
            matched.add(id(a))
        if dataclasses.is_dataclass(b):
            pending += [(getattr(a, f.name), getattr(b, f.name)) for f in dataclasses.fields(b)]
        elif isinstance(b, list):
            pending += zip(a, b, strict=True)
        elif isinstance(b, np.ndarray):
            np.testing.assert_array_equal(a, b, strict=True)
        else:
            assert a == b and type(a) is type(b)


def target_of(s):
    return Target(s.backend, s.device.real_pointers)


def kernels_for_cuda(source, classes, language="opencl"):
    """Compile with NVRTC, which needs no GPU."""
    request = Request(source, language, declarations=structs.declarations(classes, CUDA))
    return CudaBuild(request, 90).names()
