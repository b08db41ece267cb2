"""Oclgrind, a simulated OpenCL 1.2 device that reports bad memory accesses."""

import glob
import os
import re
import sys
from pathlib import Path

_LIBRARIES = ("/usr/lib/oclgrind", "/usr/lib*", "/usr/lib*/oclgrind", "/usr/local/lib*")
_REPORT = re.compile(
    r"^(Invalid (read|write|memory)|Unaligned address|OCLGRIND |Oclgrind[:-]|Oclgrind - "
    r"|\t(Kernel|Entity): )",
    re.MULTILINE,
)


def find_library():
    for folder in _LIBRARIES:
        for library in sorted(glob.glob(f"{folder}/liboclgrind-rt-icd.so")):
            return library
    return None


def _registered_drivers():
    """The libraries that the OpenCL loader would open now."""
    chosen = os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OPENCL_VENDOR_PATH")
    if chosen and not os.path.isdir(chosen):
        path = Path("/etc/OpenCL/vendors", chosen)
        return [path.read_text().strip() if path.suffix == ".icd" else chosen]
    folders = [chosen] if chosen else ["/etc/OpenCL/vendors", f"{sys.prefix}/etc/OpenCL/vendors"]
    files = [file for folder in folders for file in sorted(Path(folder).glob("*.icd"))]
    return list(dict.fromkeys(file.read_text().strip() for file in files))


def register(folder):
    """Make Oclgrind a platform beside the others, for this process and its children."""
    os.environ.setdefault("OCLGRIND_MAX_ERRORS", "1000000")  # It falls silent after this many.
    library = find_library()
    if library is None:
        return
    drivers = _registered_drivers()
    if any("oclgrind" in driver for driver in drivers):
        return
    for index, driver in enumerate([*drivers, library]):
        Path(folder, f"{index}.icd").write_text(driver + "\n")
    os.environ["OCL_ICD_VENDORS"] = str(folder)


def has_report(stderr):
    return _REPORT.search(stderr) is not None
