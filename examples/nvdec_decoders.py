"""Restarts NVIDIA's video decoder from several threads in one context: with adopt, then a pool.

Needs 64-bit Linux and an NVIDIA GPU with NVDEC. It has no Python binding, so this uses ctypes.
"""

import argparse
import ctypes
import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from cuda.bindings import driver

from saferes import gpu

H264, CHROMA_420 = 4, 1
SIZE = (1280, 720)
MIB = 1 << 20


class CreateInfo(ctypes.Structure):
    """CUVIDDECODECREATEINFO. The fields that stay zero are left unnamed."""

    _fields_ = (
        ("width", ctypes.c_ulong),
        ("height", ctypes.c_ulong),
        ("decode_surfaces", ctypes.c_ulong),
        ("codec", ctypes.c_int),
        ("chroma", ctypes.c_int),
        ("_flags_to_deinterlace", ctypes.c_byte * 64),
        ("target_width", ctypes.c_ulong),
        ("target_height", ctypes.c_ulong),
        ("output_surfaces", ctypes.c_ulong),
        ("_lock_to_end", ctypes.c_byte * 56),
    )


@functools.cache
def nvcuvid():
    return ctypes.CDLL("libnvcuvid.so.1")


def check(call, status):
    if status:
        raise RuntimeError(f"{call} failed with CUDA error {int(status)}")


def create_decoder(width, height):
    """Needs a current context. Pools and `s.activate()` give it one."""
    info = CreateInfo(width=width, height=height, target_width=width, target_height=height)
    info.codec, info.chroma, info.decode_surfaces, info.output_surfaces = H264, CHROMA_420, 8, 2
    handle = ctypes.c_void_p()
    check(
        "cuvidCreateDecoder", nvcuvid().cuvidCreateDecoder(ctypes.byref(handle), ctypes.byref(info))
    )
    return handle


def destroy_decoder(handle):
    check("cuvidDestroyDecoder", nvcuvid().cuvidDestroyDecoder(handle))


def used_mib(s):
    with s.activate():
        status, free, total = driver.cuMemGetInfo()
    check("cuMemGetInfo", status)
    return (total - free) / MIB


def restart(s):
    """A new decoder, which is destroyed at the end of its `with` block however that ends."""
    with s.activate():
        return s.adopt(create_decoder(*SIZE), destroy_decoder, kind="decoder")


def play_waves(s, open_decoder, threads, waves):
    """Every thread opens a decoder once a wave. Gives the time, and the memory after each wave."""
    all_open = threading.Barrier(threads)

    def play(_):
        try:
            with open_decoder():
                all_open.wait()  # A real program would decode here.
        except BaseException:
            all_open.abort()
            raise

    memory = []
    began = time.perf_counter()
    with ThreadPoolExecutor(threads) as workers:
        for _ in range(waves):
            list(workers.map(play, range(threads)))
            memory.append(used_mib(s))
    return time.perf_counter() - began, memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--waves", type=int, default=10)
    arguments = parser.parse_args()
    load = arguments.threads, arguments.waves
    if min(load) < 1:
        parser.error("--threads and --waves must be at least 1")

    with gpu.session(backend="cuda") as s:
        with restart(s):
            with_one = used_mib(s)
        idle = used_mib(s)
        print(f"one decoder holds {with_one - idle:.0f} MiB on {s.device.name}")

        def show(title, seconds, memory):
            made = s.stats().created["decoder"] - made_before
            levels = " ".join(f"{used - idle:+.0f}" for used in memory)
            print(f"{title}: {seconds:.3f} s, {made} decoders made, MiB after each wave: {levels}")

        made_before = s.stats().created["decoder"]
        with gpu.no_leaks():
            restarting, memory = play_waves(s, lambda: restart(s), *load)
        show("adopt", restarting, memory)

        made_before = s.stats().created["decoder"]
        with s.pool(create_decoder, destroy_decoder, kind="decoder", max_idle=load[0]) as pool:
            reusing, memory = play_waves(s, lambda: pool.lease(*SIZE), *load)
            show("pool", reusing, memory)
        print(f"the pool was {restarting / reusing:.1f} times as fast")
        print(f"after the pool's end: {used_mib(s) - idle:+.0f} MiB")


if __name__ == "__main__":
    main()
