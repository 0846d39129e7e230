"""pypto-lib's golden tests: calls of `golden.run` or `golden.run_jit`, from a script or from a test."""

from __future__ import annotations

import functools
import inspect
import math
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

from . import folder, randomness, runtime
from .job import Failure, Job

#: Takes the harness's function and its arguments by name, and gives its result.
Listener = Callable[[Callable[..., Any], dict[str, Any]], Any]


class Harness:
    """Hands every call of the harness to `listener`.

    Tests import its functions by name, so they are wrapped as their module loads.
    """

    def __init__(self) -> None:
        self.listener: Listener | None = None
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        self.listener = None
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == "golden.runner" else None
        if spec is None:
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_wrap(module: ModuleType) -> None:
            load(module)
            if all(hasattr(module, it) for it in ("run", "run_jit", "RunResult")):
                vars(module).update(run=self._wrap(module.run), run_jit=self._wrap(module.run_jit))

        loader.exec_module = load_and_wrap
        return spec

    def _wrap(self, run: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(run)
        def wrapped(*args: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            if self.listener is None:
                return run(*args, **keywords)
            return self.listener(run, dict(inspect.signature(run).bind(*args, **keywords).arguments))

        return wrapped


class Watcher:
    """Notes a test's first call that does not pass, and changes nothing."""

    def __init__(self, changed: Callable[[Failure | None], None] = lambda _: None) -> None:
        self.failure: Failure | None = None
        self._changed = changed
        self._calls = 0

    def __call__(self, run: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        index = self._calls
        self._calls += 1
        if self.failure is not None or arguments.get("compile_only"):
            return run(**arguments)
        # It has failed until it returns: it may raise, or kill the process.
        self._note(Failure("golden", index, _weights(arguments["specs"]), randomness.state()))
        result = run(**arguments)
        if result.passed:
            self._note(None)
        return result

    def _note(self, failure: Failure | None) -> None:
        self.failure = failure
        self._changed(failure)


class Dumper:
    """Makes the failed call again, in a copy of its build folder."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._calls = 0

    def __call__(self, run: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        index = self._calls
        self._calls += 1
        if index != self._job.failure.index:
            return run(**arguments)
        try:
            result = self._dump(run, arguments)
        except Exception as error:
            self._job.end(f"{type(error).__name__}: {error}")
            raise
        self._job.end(None if result.passed else str(result.error))
        # The test's later calls would only take time.
        raise SystemExit(0)

    def _dump(self, run: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        job = self._job
        randomness.restore(job.failure.state_at_inputs)
        build = arguments.get("runtime_dir")
        if build is None:
            compiled = run(**{**arguments, "compile_only": True})
            if not compiled.passed:
                return compiled
            build = compiled.work_dir
        _copy_build(Path(build), job.folder)
        if (job.folder / "kernel_config.py").is_file():
            job.progress.kernel_flags = runtime.kernel_flags()

        changes: dict[str, Any] = {"runtime_dir": str(job.folder), "save_data": True}
        golden = arguments.get("golden_fn")
        if arguments.get("golden_data") is not None:
            self._use_saved_data(Path(arguments["golden_data"]), arguments["specs"], golden)
        elif golden is not None:
            changes["golden_fn"] = functools.partial(self._trace, golden)
        with self._marked() as is_marked:
            if is_marked:
                tensors = _tensor_specs(arguments["specs"])
                job.progress.left_out = [tensors[place].name for place in job.failure.weights]
            job.save()
            level = runtime.level("hybrid" if is_marked else "full")
            dumping = {"enable_dump_args": level, "enable_dep_gen": True}
            changes["runtime_cfg"] = {**(arguments.get("runtime_cfg") or {}), **dumping}
            return run(**{**arguments, **changes})

    def _trace(self, golden: Callable[[dict[str, Any]], Any], values: dict[str, Any]) -> None:
        with folder.recording_steps(self._job.folder):
            golden(values)

    def _use_saved_data(self, data: Path, specs: list[Any], golden: Callable[..., Any] | None) -> None:
        """Given saved data, the harness neither copies it nor calls the golden."""
        import torch

        for side in ("in", "out"):
            if (data / side).is_dir():
                shutil.copytree(data / side, self._job.folder / "data" / side)
        if golden is None:
            return
        values = {}
        for spec in specs:
            is_tensor = hasattr(spec, "shape")
            if is_tensor and spec.is_output and spec.init_value is None:
                values[spec.name] = torch.zeros(spec.shape, dtype=spec.dtype)
            else:
                saved = torch.load(data / "in" / f"{spec.name}.pt", weights_only=True)
                values[spec.name] = saved if is_tensor else saved.item()
        self._trace(golden, values)

    @contextmanager
    def _marked(self) -> Iterator[bool]:
        """Puts the wrapper in the place of the orchestration, for as long as the run takes."""
        sources = list((self._job.folder / "orchestration").glob("*.cpp"))
        if not self._job.failure.weights or len(sources) != 1:
            yield False
            return
        source = sources[0]
        own = source.with_suffix(".own")
        text = runtime.marking_source(Path(own.name), "aicpu_orchestration_entry", self._job.failure.weights)
        if text is None:
            yield False
            return
        source.rename(own)
        source.write_text(text, "utf-8")
        source.with_suffix(".so").unlink(missing_ok=True)
        try:
            yield True
        finally:
            own.replace(source)
            source.with_suffix(".so").unlink(missing_ok=True)


def _copy_build(build: Path, copy: Path) -> None:
    """Without what earlier runs left in it."""

    def left_by_runs(parent: str, names: list[str]) -> list[str]:
        at_top = ["data", "cache", "steps.tape", folder.DUMP, folder.LOG] if Path(parent) == build else []
        return at_top + [name for name in names if Path(parent, name).resolve() in (copy, copy.parent)]

    shutil.copytree(build, copy, ignore=left_by_runs, dirs_exist_ok=True)


def _tensor_specs(specs: list[Any]) -> list[Any]:
    return [spec for spec in specs if hasattr(spec, "shape")]


def _weights(specs: list[Any]) -> list[int]:
    return [
        place
        for place, spec in enumerate(_tensor_specs(specs))
        if not spec.is_output and math.prod(spec.shape) * spec.dtype.itemsize >= runtime.WEIGHT_BYTES
    ]
