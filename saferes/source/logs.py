"""Turns a compiler's output into errors and warnings that show the user's own lines."""

from __future__ import annotations

import re

from saferes.errors import ArgumentError, CompileError
from saferes.source.dialect import read_file
from saferes.source.signature import Request

_SHOWN_LINES = 60
# As clang writes it (PoCL puts the severity first), or NVRTC.
_DIAGNOSTIC = re.compile(
    r"(?:(?P<severity>error|warning|note): )?"
    r"(?P<file>\S.*?)(?::(?P<line>\d+)(?::\d+)?|\((?P<row>\d+)\))(?: <Spelling=[^>]*>+)?: "
    r"(?P<message>.*)"
)
_SEVERITY = re.compile(r"^\S.*?: (?:\w+ )?(warning|error)\b")
_CARET = re.compile(r"[\s|]*[~^][\s~^]*")
_NOISE = re.compile(
    r"Remark: The warnings|\d+ \w*\s?errors? detected in|Device .* failed to build"
    r"|\(\): Warning: Function \w+ is a kernel|compilation terminated"
    # Intel's runtime tells of each step.
    r"|(Compilation|Linking|Device build) (started|done|failed)$|Options used by backend|Done\.$"
    r'|remark: <unknown>|Kernel "\w+" was (not|successfully) vectorized'
)
_LINE_DIRECTIVE = re.compile(r'#line (\d+) "(.*)"')
_QUOTED_VALUE = re.compile(r'(?m)(?:-D\s*)?(\w+=)"([^"]* [^"]*)"$')
_UNNAMED = ("input.cl", "<kernel>")  # What compilers that ignore `#line` call their input.


def compile_error(request: Request, log: str, compiled: str = "", advice: str = "") -> CompileError:
    """`compiled` is the text that the compiler saw."""
    tidied = _tidy(request, log, compiled)
    shown = _without_warnings(tidied)[:_SHOWN_LINES] or tidied[:_SHOWN_LINES]
    if len(tidied) > len(shown):
        shown.append(f"({len(tidied) - len(shown)} more lines are in this error's .log)")
    if twice := _declared_twice(request, log):
        advice = (
            f"structs= declares {twice} already. Delete the source's own, or leave it out there."
        )
    quoted = _QUOTED_VALUE.search("\n".join(request.options))
    if quoted and request.language == "opencl":  # Some drivers drop such quotes for pyopencl.
        option = quoted[0].replace("\n", " ")
        advice += (
            f"\nThe quotes in {option} make its value a string. If it is none, give the option "
            f"as {'-D' + quoted[1] + quoted[2]!r}, in a list."
        )
    names = ", ".join(name for name, _ in request.sources)
    message = "\n".join([f"{names} did not compile:", *shown, advice.lstrip()])
    return CompileError(message.rstrip(), "\n".join(tidied))


def warnings(request: Request, log: str, compiled: str = "") -> str:
    """What a compile that succeeded had to say."""
    return "\n".join(_tidy(request, log, compiled))


def _declared_twice(request: Request, log: str) -> str | None:
    complaints = re.findall(r"redefinition.*|\S+ has already been defined", log)
    blamed = set(re.findall(r"\w+", " ".join(complaints)))
    return next((n for n in re.findall(r"struct (\w+)", request.declarations) if n in blamed), None)


def _tidy(request: Request, log: str, compiled: str) -> list[str]:
    said = log.splitlines()
    carets = {index for index, line in enumerate(said) if _CARET.fullmatch(line)}
    sources = {name: text.split("\n") for name, text in request.sources}
    origins = _origins(compiled)
    tidied: list[str] = []
    for index, text in enumerate(said):
        if _NOISE.match(text):
            continue
        match = _DIAGNOSTIC.fullmatch(text)
        if not match:
            # What the compiler quotes may be generated text, so the user's line replaces it.
            if text.strip() and not {index, index + 1} & carets:
                tidied.append(text)
            continue
        file, line = match["file"], int(match["line"] or match["row"])
        if "\\" not in file.replace("\\\\", ""):  # Intel's runtime doubles each backslash.
            file = file.replace("\\\\", "\\")
        if file in _UNNAMED and file not in dict(request.sources) and 0 < line <= len(origins):
            file, line = origins[line - 1]
        severity = f"{match['severity']}: " if match["severity"] else ""
        tidied.append(f"{file}:{line}: {severity}{match['message']}")
        if file not in sources:
            sources[file] = _lines_of(file)
        if 0 < line <= len(sources[file]):
            tidied.append(f"{line:5} | {sources[file][line - 1][:200]}")
    return tidied


def _without_warnings(tidied: list[str]) -> list[str]:
    kept, in_warning = [], False
    for text in tidied:
        if match := _SEVERITY.search(text):
            in_warning = match[1] == "warning"
        if not in_warning:
            kept.append(text)
    return kept


def _origins(compiled: str) -> list[tuple[str, int]]:
    """The file and line that each line of the text stands for."""
    origins = []
    file, line = "<saferes>", 1
    for text in compiled.split("\n"):
        origins.append((file, line))
        match = _LINE_DIRECTIVE.fullmatch(text)
        file, line = (
            (re.sub(r"\\(.)", r"\1", match[2]), int(match[1])) if match else (file, line + 1)
        )
    return origins


def _lines_of(file: str) -> list[str]:
    try:
        return read_file(file).split("\n")
    except ArgumentError:
        return []
