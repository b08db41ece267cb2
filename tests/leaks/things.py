"""Resources that need no device."""

import sys

from saferes.lifetime.record import Record, attach
from saferes.lifetime.resource import Resource


class ThingRecord(Record):
    pass


class Thing(Resource):
    """Like a buffer or an event, it is released once nothing refers to it."""

    def __init__(self, scope, nbytes=0, kind="event", name=None):
        self._record = record = ThingRecord()
        record.kind, record.nbytes = kind, nbytes
        record.release_when_dropped(self)
        attach(record, scope._record, name)
        caller = sys._getframe(1)
        record.made = caller.f_code, caller.f_lasti
        record.stack = record.stack and record.stack[:-1]


def line_of(marker):
    """`file.py:N` for the line of the calling test that ends in the comment `marker`."""
    code = sys._getframe(1).f_code
    with open(code.co_filename) as file:
        lines = list(enumerate(file, 1))[code.co_firstlineno :]
    number = next(n for n, text in lines if text.rstrip().endswith(f"# {marker}"))
    return f"{code.co_filename.rpartition('/')[2]}:{number}"
