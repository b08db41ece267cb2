"""Every way to read or to write `WIDTH` cells on a stream, each beside its NumPy twin."""

import numpy as np

from tests.model.kernels import Link
from tests.model.streams.rig import WIDTH, Thing
from tests.witness import features


def mix(rig, x, y, **placement):
    """Gives the change to the model, which a graph makes at each replay."""
    a = rig.number()
    rig.mix_in(x.handle, y.handle, a, threads=WIDTH, **placement)
    source, target = x.cells, y.cells
    return lambda: np.copyto(target, 5 * target + 3 * source + np.uint32(a))


def copy(rig, x, y, **placement):
    y.handle.copy_from(x.handle, **placement)
    source, target = x.cells, y.cells
    return lambda: np.copyto(target, source)


def fill(rig, y, **placement):
    a, target = rig.number(), y.cells
    y.handle.fill(a, **placement)
    return lambda: target.fill(a)


def count(rig, y, **placement):
    a, target = rig.number(), y.cells
    rig.count_from(y.handle, a, threads=WIDTH, **placement)
    return lambda: np.copyto(target, np.arange(a, a + WIDTH, dtype=np.uint32))


def scale_image(rig, x, y, **placement):
    """On whole images."""
    a, source, target = rig.number(), x.cells, y.cells
    features.scale_image(rig.scale_image, x.handle, y.handle, a, **placement)
    return lambda: np.copyto(target, 3 * source + np.uint32(a))


def _launch_reads(rig, x, stream):
    mix(rig, x, stream.digest, **rig.on(stream))()


def _copy_reads(rig, x, stream):
    with rig.session.zeros(WIDTH, np.uint32, stream=stream.handle) as spare:
        spare = Thing("spare", spare, np.zeros(WIDTH, np.uint32))
        copy(rig, x, spare, **rig.on(stream))()
        _launch_reads(rig, spare, stream)


def _pinned_download(rig, x, stream):
    host = rig.choose(rig.pinned)
    rig.note(f"  into {host}")
    x.handle.download(host.handle, wait=False, **rig.on(stream))
    host.cells[:] = x.cells


def _graph_reads(rig, x, stream):
    """The graph is dropped with its replay in flight."""
    graph = rig.session.graph(lambda: mix(rig, x, stream.digest))
    graph(**rig.on(stream))
    graph.result()


def _launch_updates(rig, y, stream):
    mix(rig, stream.digest, y, **rig.on(stream))()


def _launch_in_place(rig, y, stream):
    mix(rig, y, y, **rig.on(stream))()


def _launch_writes(rig, y, stream):
    count(rig, y, **rig.on(stream))()


def _fill(rig, y, stream):
    fill(rig, y, **rig.on(stream))()


def _copy_writes(rig, y, stream):
    copy(rig, stream.digest, y, **rig.on(stream))()


def _upload(rig, y, stream):
    y.cells[:] = rig.new_cells()
    y.handle.upload(y.cells, **rig.on(stream))


def _pinned_upload(rig, y, stream):
    host = rig.choose(rig.pinned)
    rig.note(f"  from {host}")
    y.handle.upload(host.handle, wait=False, **rig.on(stream))
    y.cells[:] = host.cells


def _graph_writes(rig, y, stream):
    graph = rig.session.graph(lambda: mix(rig, y, y))
    graph(**rig.on(stream))
    graph.result()


def _through_a_pointer(rig, y, stream):
    if not rig.bump:
        return _launch_updates(rig, y, stream)
    a = rig.number()
    with rig.session.upload(Link(target=y.handle), stream=stream.handle) as link:
        rig.bump(link, a, threads=WIDTH, **rig.on(stream))
    y.cells[:] = 7 * y.cells + np.uint32(a)


def _graph_copies(rig, y, stream):
    graph = rig.session.graph(lambda: copy(rig, stream.digest, y))
    graph(**rig.on(stream))
    graph.result()


def _copy_in_place(rig, y, stream):
    """They overlap, so it goes through scratch memory, which is free again at once."""
    later, earlier = (Thing("end", y.handle[end], y.cells[end]) for end in np.s_[1:, :-1])
    copy(rig, earlier, later, **rig.on(stream))()


def _spare_image(rig, like, stream):
    cells = rig.new_cells(len(like.cells))
    handle = rig.session.image(cells.reshape(-1, WIDTH), stream=stream.handle)
    return Thing("spare", handle, cells, is_image=True)


def _sampler_reads(rig, image, stream):
    spare = _spare_image(rig, image, stream)
    scale_image(rig, image, spare, **rig.on(stream))()
    _copy_reads(rig, rig.part(spare), stream)


def _launch_paints(rig, image, stream):
    scale_image(rig, _spare_image(rig, image, stream), image, **rig.on(stream))()


_READS = [*[_launch_reads] * 5, _copy_reads, _pinned_download, _graph_reads]
_WRITES = [
    *[_launch_updates, _launch_writes, _fill] * 2,
    _launch_in_place,
    _copy_writes,
    _upload,
    _pinned_upload,
    _graph_writes,
    _through_a_pointer,
]
_PART_READS = [_copy_reads, _copy_reads, _pinned_download]
_PART_WRITES = [_fill, _copy_writes, _copy_in_place, _upload, _pinned_upload, _graph_copies]


def _use(rig, buffer, stream, of_window, of_part, of_image):
    buffer.last_stream = stream.name
    if buffer.is_image and rig.chance(0.4):
        way, window = of_image, buffer
    elif buffer.is_image or rig.chance(0.15):
        way, window = rig.choose(of_part), rig.part(buffer)
    else:
        way, window = rig.choose(of_window), rig.window(buffer)
    rig.note(f"{way.__name__.strip('_')}: {window} on {stream}")
    way(rig, window, stream)


def read(rig, buffer, stream):
    _use(rig, buffer, stream, _READS, _PART_READS, _sampler_reads)


def write(rig, buffer, stream):
    _use(rig, buffer, stream, _WRITES, _PART_WRITES, _launch_paints)


def touch(rig, buffer, stream):
    rig.choose((read, write))(rig, buffer, stream)
