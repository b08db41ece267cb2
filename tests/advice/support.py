import contextlib

import pytest

from saferes import gpu


@contextlib.contextmanager
def advised(*phrases, error=gpu.Error):
    """The block must fail, with each of `phrases` in its message."""
    with pytest.raises(error) as caught:
        yield caught
    for phrase in phrases:
        assert phrase in str(caught.value)


def result_of(s, kernel, *others):
    x = s.zeros(1, "i4")
    kernel(*others, x, threads=1)
    return x.item()


def held(data):
    return data.download().tolist()


def struct_of(name="S", /, **fields):
    """A struct class. Each field is an annotation, or a pair of one and a default."""
    hints = {key: each[0] if isinstance(each, tuple) else each for key, each in fields.items()}
    defaults = {key: each[1] for key, each in fields.items() if isinstance(each, tuple)}
    return gpu.struct(type(name, (), {"__annotations__": hints, **defaults}))
