"""An open capture."""

from __future__ import annotations

import numbers
import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Literal, TypeVar

from ._errors import CaptureWarning, Error
from ._native import Handle, Record, Task, read_text
from ._results import Answer, Check, Diff, Info, Listing, Replay, Why

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from . import _keywords as kw
    from ._references import References

_T = TypeVar("_T")


def open(path: kw.Path) -> Capture:
    """Opens a tape, a simpler dump (its manifest, its folder or the run folder) or a folder of ranks."""
    capture = Capture(path)
    return capture._with_warnings(capture)


class Capture:
    """A tape, a dump or a folder of ranks, from `argtape.open`.

    The keywords of its methods are the flags of the commands. A filter (`task`, `func`, `slot`, `stage`,
    `role`, `rank`, `dispatch`) is one value or several. Outputs are compared by `rtol`, `atol`, `exact`,
    `compare`, `ignore` and `rules`; with none of them, a difference that is only rounding passes.
    """

    def __init__(self, path: kw.Path) -> None:
        self._open: Handle | None = Handle(path)
        self._warned: set[str] = set()
        self.path = Path(path)

    @property
    def _handle(self) -> Handle:
        if self._open is None:
            raise Error(f"{self.path} is closed")
        return self._open

    def _with_warnings(self, result: _T, more: Iterable[str] = ()) -> _T:
        """Returns `result`, and passes each warning on once, as coming from the user's call."""
        for warning in [*(self._open.warnings() if self._open else ()), *more]:
            if warning not in self._warned:
                self._warned.add(warning)
                warnings.warn(warning, CaptureWarning, stacklevel=3)
        return result

    def close(self) -> None:
        """Lets go of the files. Tasks, records, arrays and results that it gave stay valid."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<argtape.Capture {str(self.path)!r}{'' if self._open else ', closed'}>"

    def _repr_html_(self) -> str | None:
        return self.info()._repr_html_() if self._open else None

    def info(self, **filters: Unpack[kw.Filters]) -> Info:
        """What the capture holds and what it lacks."""
        return self._with_warnings(Info(self._handle.info(filters)))

    def tasks(self, **filters: Unpack[kw.Filters]) -> Listing[Task]:
        """The tasks that pass the filters, as submitted."""
        return self._with_warnings(Listing(self._handle.tasks(filters)))

    def records(self, **filters: Unpack[kw.Filters]) -> Listing[Record]:
        """The records that pass the filters. No payload is read."""
        return self._with_warnings(Listing(self._handle.records(filters)))

    def debug(
        self,
        *,
        golden: Callable[[], Any] | None = None,
        kernels: kw.Kernels | None = None,
        kernel: Mapping[Any, kw.Path] | None = None,
        reference: Mapping[Any, Callable[..., Any]] | kw.Path | None = None,
        framework: Literal["numpy", "torch"] | None = None,
        **options: Unpack[kw.Debugging],
    ) -> Answer:
        """Runs every check that its arguments allow, and gives one answer.

        `golden` is called once. Its torch operators are the `steps`, and the arrays that it returns are the
        goldens of the results, unless `against` is given. `kernels` is as in `replay`, and `reference` is
        what `verify` takes, or a file of such functions. In a build folder, `against`, `steps` and `inputs`
        default to its data/out, steps.tape and data/in. Where torch is installed, it judges each operator
        of a torch tape or an msprobe dump.
        """
        handle, native = self._handle, _native_options(options)
        native["_read_files"] = [path for path in (options.get("rules"), reference) if _is_path(path)]
        sources = (
            None if kernels is None and kernel is None else _sources(kernels or []) + _sources(kernel or [])
        )
        functions = None if reference is None else self._references(reference, framework)
        with ExitStack() as stack:
            if golden is not None:
                from ._golden import traced

                if native.get("steps") is not None:
                    raise TypeError("golden gives the steps, so steps cannot be used with it")
                native["steps"], results = stack.enter_context(traced(golden))
                if results and native.get("against") is None:
                    native["_results"] = results
            views, more = handle.debug(sources, functions, native)
        return self._with_warnings(Answer(views, functions.first_error if functions else None), more)

    def _references(
        self, given: Mapping[Any, Callable[..., Any]] | kw.Path, framework: str | None
    ) -> References:
        from ._command import load
        from ._references import References

        if isinstance(given, Mapping):
            return References(given, framework or "numpy")
        source = read_text(given)
        try:
            return load(given, source, framework, self._handle.kernel_names())
        except Error as error:
            raise Error(f"{os.fspath(given)}: {error}") from error

    def check(self, **filters: Unpack[kw.Filters]) -> Check:
        """Finds NaNs, races, unfinished tasks and lost or damaged data."""
        return self._with_warnings(Check(self._handle.check(filters)))

    def diff(self, other: Capture | kw.Path, **options: Unpack[kw.Diffing]) -> Diff:
        """Finds where this run parts from another, or from goldens."""
        views, more = self._handle.diff(_native_form(other), options)
        return self._with_warnings(Diff(views), more)

    def why(self, task: int | str, slot: int | str, **options: Unpack[kw.Tracing]) -> Why:
        """Traces a slot, or one `element` of it, back through the tasks that wrote it."""
        return self._with_warnings(Why(self._handle.why(task, slot, options)))

    def verify(
        self,
        references: Mapping[Any, Callable[..., Any]],
        *,
        framework: Literal["numpy", "torch"] = "numpy",
        **options: Unpack[kw.Verifying],
    ) -> Replay:
        """Judges each task's recorded outputs by the reference for its kernel's name or func id.

        A reference gets the task's inputs, in-outs and scalars in slot order, each its own to change.
        It returns its first output, a tuple of its outputs in slot order with None for any to skip,
        or a dict by slot.
        """
        from ._references import References

        functions = References(references, framework)
        if self._handle.has_operators():
            views, brief = self._handle.judge(functions, True, _native_options(options))
        else:
            views, brief = self._handle.verify(functions, _native_options(options))
        return self._with_warnings(Replay(views, brief, functions.first_error))

    def replay(
        self,
        kernels: kw.Kernels | None = None,
        *,
        reference: Mapping[Any, Callable[..., Any]] | kw.Path | None = None,
        **options: Unpack[kw.Replaying],
    ) -> Replay:
        """Runs the tasks again with native kernels, in worker processes, and judges each.

        `kernels` is a scene, a callable.bin or a folder; a dict from kernel names or func ids to .c, .cpp
        or .so files; or a list of those, in which the later wins. `inputs` supplies weights that were not
        captured: tensor files, or a dict of arrays.

        A torch tape or an msprobe dump needs none: torch judges each operator, and `reference` covers
        custom ones.
        """
        if kernels is None:
            if not self._handle.has_operators():
                raise TypeError(f"{self.path} holds no torch operators, so replay needs kernels")
            functions = None if reference is None else self._references(reference, "torch")
            views, brief = self._handle.judge(functions, False, _native_options(options))
            return self._with_warnings(Replay(views, brief, functions.first_error if functions else None))
        if reference is not None:
            raise TypeError("reference cannot be used with kernels; verify judges a run by references")
        return self._with_warnings(Replay(*self._handle.replay(_sources(kernels), _native_options(options))))


def _is_path(value: object) -> bool:
    return isinstance(value, (str, os.PathLike))


def _sources(kernels: kw.Kernels) -> list[tuple[int | str | None, kw.Path]]:
    sources: list[tuple[int | str | None, kw.Path]] = []
    for source in [kernels] if isinstance(kernels, (str, os.PathLike, Mapping)) else kernels:
        sources.extend(source.items() if isinstance(source, Mapping) else [(None, source)])
    return sources


def _native_form(other: Capture | kw.Path) -> Handle | kw.Path:
    return other._handle if isinstance(other, Capture) else os.fspath(other)


def _native_options(options: Mapping[str, Any]) -> dict[str, Any]:
    native = dict(options)
    if native.get("against") is not None:
        native["against"] = _native_form(native["against"])
    if native.get("set_arg") is not None:
        native["set_arg"] = [(slot, _replacement(value)) for slot, value in native["set_arg"].items()]
    if isinstance(native.get("inputs"), Mapping):
        from ._arrays import flatten

        tensors = {name: value for name, value in native["inputs"].items() if hasattr(value, "shape")}
        native["inputs"] = [(name, flatten(value)) for name, value in tensors.items()]
    return native


def _replacement(value: Any) -> object:
    from ._arrays import flatten

    if isinstance(value, (str, os.PathLike)):
        return Path(value)
    return str(+value) if isinstance(value, numbers.Real) else flatten(value)
