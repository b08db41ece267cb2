"""Links what NVRTC compiled. It needs no GPU or driver."""

from __future__ import annotations

from saferes.backends.cuda.nvrtc import INSTALL
from saferes.errors import CompileError, UnsupportedError


def link(binaries: dict[str, bytes], target: str, device_runtime: bool) -> bytes:
    """A `CompileError` from here carries the raw log."""
    from cuda.bindings import nvjitlink
    from cuda.pathfinder import find_static_lib

    try:
        libraries = [find_static_lib("cudadevrt")] if device_runtime else []
        linker = nvjitlink.create(1, [f"-arch={target}"])
    except nvjitlink.nvJitLinkError as error:
        raise UnsupportedError(
            f"nvJitLink cannot link for {target} ({error}). Upgrade NVIDIA's packages, or give "
            'compiler="nvcc".'
        ) from None
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise UnsupportedError(
            f"this program must be linked, and a library for that is missing ({reason}); {INSTALL}"
        ) from None
    try:
        for name, binary in binaries.items():
            kind = nvjitlink.InputType.PTX if name.endswith(".ptx") else nvjitlink.InputType.CUBIN
            nvjitlink.add_data(linker, kind, binary, len(binary), name)
        for path in libraries:
            nvjitlink.add_file(linker, nvjitlink.InputType.LIBRARY, path)
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    except nvjitlink.nvJitLinkError as error:
        said = bytearray(nvjitlink.get_error_log_size(linker) + 1)
        nvjitlink.get_error_log(linker, said)
        log = said.rstrip(b"\0").decode(errors="replace") or str(error)
        raise CompileError(log, log) from None
    finally:
        nvjitlink.destroy(linker)
