"""The `argtape` command, and the files that its `--reference` names."""

from __future__ import annotations

import os
import re
import signal
import sys
import traceback
import types
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import Error

if TYPE_CHECKING:
    from ._references import References


def main() -> int:
    # Python's handler would only make a note that nothing reads.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Standard output is for results, whatever a reference prints.
    sys.stdout = sys.stderr
    return _native.main(["argtape", *sys.argv[1:]])


def load(
    file: str | os.PathLike[str], source: str, framework: str | None, names: Sequence[str]
) -> References:
    """The references that a file defines for a capture whose kernels have these names."""
    from ._references import References

    defined = _run(Path(file), source)
    functions = defined.get("REFERENCES", defined.get("references"))
    if functions is None:
        functions = _by_name(defined, names)
    if not functions:
        known = f" ({', '.join(sorted(set(names))[:24])})" if names else ""
        raise Error(
            "it defines no reference: give a dict REFERENCES from kernel names or func ids to functions, "
            f"or functions named func_0, func_1 and so on, or named as the kernels{known}"
        )
    return References(functions, framework or defined.get("FRAMEWORK", defined.get("framework", "numpy")))


def _run(path: Path, source: str) -> dict[str, Any]:
    """Runs the file as a module that can import its neighbours."""
    module = sys.modules["argtape_reference"] = types.ModuleType("argtape_reference")
    module.__file__ = str(path)
    sys.path.insert(0, str(path.resolve().parent))
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        raise Error(f"SyntaxError: {error}") from error
    except (Exception, SystemExit) as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [f"line {line}: " for frame, line in frames if frame.f_code.co_filename == str(path)]
        raise Error(f"{''.join(lines[-1:])}{type(error).__name__}: {error}") from error
    return vars(module)


def _by_name(defined: dict[str, Any], names: Sequence[str]) -> dict[int | str, Any]:
    """Of functions that differ only in case, the one spelled as the kernel is counts."""
    functions = {name: value for name, value in defined.items() if callable(value)}
    folded = {name.lower(): function for name, function in functions.items()}
    found: dict[int | str, Any] = {
        name: functions.get(name, folded[name.lower()]) for name in names if name.lower() in folded
    }
    for name, function in folded.items():
        if numbered := re.fullmatch(r"func_?([0-9]+)", name):
            found[int(numbered[1])] = function
    return found
