"""simpler's scene tests: subclasses of `SceneTestCase`, whose one test runs each of the `CASES`."""

from __future__ import annotations

import collections
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, Callable

from . import constants, folder, guards, randomness, runtime
from .constants import same_bytes, tensors_of
from .job import Failure, Job, RandomState

#: The most tensors that a task can have.
_MAX_TENSORS = 32


def is_scene(test_class: type | None) -> bool:
    base = getattr(sys.modules.get("simpler_setup"), "SceneTestCase", None)
    return base is not None and test_class is not None and issubclass(test_class, base)


class Watcher:
    """Notes what the case in progress was made from, and changes nothing."""

    def __init__(self, scene: Any, begun: Callable[[Failure | None], None]) -> None:
        self._scene = scene
        self._begun = begun
        self._state: RandomState | None = None
        self._weights: list[int] = []
        self._twins: list[int] = []
        self._generate_args = scene.generate_args
        scene.generate_args = self._watch

    def _watch(self, params: Any, *more: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        self._state = randomness.state()
        args = self._generate_args(params, *more, **keywords)
        tensors = list(tensors_of(args).values())
        self._weights = [
            place
            for place, (tensor, direction) in enumerate(zip(tensors, _directions(self._scene)))
            if direction == "IN" and tensor.numel() * tensor.element_size() >= runtime.WEIGHT_BYTES
        ]
        kinds = [(tensors[place].dtype, tensors[place].numel()) for place in self._weights]
        self._twins = [place for place, kind in zip(self._weights, kinds) if kinds.count(kind) > 1]
        self._begun(self._case_in(traceback.walk_stack(inspect.currentframe())))
        return args

    def failure(self, trace: TracebackType) -> Failure | None:
        """None unless the exception came out of a case that had begun."""
        return self._case_in(traceback.walk_tb(trace))

    def _case_in(self, frames: Iterable[tuple[FrameType, int]]) -> Failure | None:
        if self._state is None:
            return None
        running = [frame.f_locals.get("case") for frame, _ in frames]
        for index, case in enumerate(self._scene.CASES):
            if any(case is it for it in running):
                name = str(case.get("name"))
                return Failure("scene", index, self._weights, self._state, twins=self._twins, case_name=name)
        return None


class Dumper:
    """Makes a scene run its failed case only, and fill the folder."""

    def __init__(self, scene_class: Any, job: Job) -> None:
        """Changes the class, before a fixture builds its programs."""
        self._job = job
        self._given: dict[str, Any] = {}
        self._dispatches: collections.Counter[int] = collections.Counter()
        scene_class.CASES = [scene_class.CASES[job.failure.index]]
        entries = scene_class.CALLABLE.get("callables", [scene_class.CALLABLE])
        programs = [entry for entry in entries if "incores" in entry]
        self._save_kernels(programs, getattr(scene_class, "_st_runtime", None))
        for program in programs:
            _widen_signatures(program)
        self._leaves_weights_out = bool(job.failure.weights) and self._mark(scene_class.CALLABLE)
        if job.failure.has_crashed:
            self._guard([kernel for program in programs for kernel in program["incores"]])
        if "callables" in scene_class.CALLABLE:
            self._part_dispatches()
        job.save()

    def attach(self, scene: Any) -> None:
        self._scene = scene
        self._own_generate_args = scene.generate_args
        self._own_compute_golden = scene.compute_golden
        self._own_build_config = scene._build_config
        scene.generate_args = self._generate_args
        scene.compute_golden = self._compute_golden
        scene._build_config = self._build_config

    def _save_kernels(self, programs: list[dict[str, Any]], runtime_name: str | None) -> None:
        if len(programs) != 1:
            note = f"The scene has {len(programs)} chip programs, so no kernel is named or replayed."
            self._job.progress.notes.append(note)
            return
        kernels = programs[0]["incores"]
        folder.save_kernels(self._job.folder, [_describe(kernel) for kernel in kernels], runtime_name)
        self._job.progress.kernel_flags = runtime.kernel_flags()

    def _mark(self, program: dict[str, Any]) -> bool:
        own = program["orchestration"]
        failure = self._job.failure
        # pypto's comments name a kernel's arguments. Without them, only recorded bytes tell twins apart.
        is_named = all(b"// Unpack tensor:" in Path(it["source"]).read_bytes() for it in program["incores"])
        shown_once = [] if is_named else failure.twins
        text = runtime.marking_source(Path(own["source"]), own["function_name"], failure.weights, shown_once)
        if text is None:
            return False
        wrapper = self._job.scratch / "marked_orchestration.cpp"
        wrapper.write_text(text, "utf-8")
        program["orchestration"] = {**own, "source": str(wrapper)}
        return True

    def _guard(self, kernels: list[dict[str, Any]]) -> None:
        for number, kernel in enumerate(kernels):
            wrapper = self._job.scratch / f"guarded_{number}.cpp"
            kernel["source"] = str(guards.guarded(Path(kernel["source"]), wrapper))

    def _part_dispatches(self) -> None:
        """Gives each dispatch to a chip its own folder, since simpler writes them all to one."""
        orchestrator = importlib.import_module("simpler.orchestrator").Orchestrator
        own_submit = orchestrator.submit_next_level
        own_submit_group = orchestrator.submit_next_level_group

        def aim(config: Any, rank: int) -> None:
            if config is not None:
                dump = self._job.folder / folder.DUMP / f"rank{rank}" / f"d{self._dispatches[rank]}"
                dump.mkdir(parents=True, exist_ok=True)
                config.output_prefix = str(dump)
                self._dispatches[rank] += 1

        def submit(host: Any, program: Any, args: Any, config: Any = None, *, worker: int) -> Any:
            aim(config, worker)
            return own_submit(host, program, args, config, worker=worker)

        def submit_group(host: Any, program: Any, args_list: Any, config: Any = None, *, workers: Any) -> Any:
            if len(workers) == 1:
                aim(config, workers[0])
            elif config is not None:
                # A group shares one config, and its chips would write over each other's dump.
                config.enable_dump_args = 0
                config.enable_dep_gen = False
                self._job.progress.notes.append("A dispatch to a group of chips cannot be dumped.")
                self._job.save()
            try:
                return own_submit_group(host, program, args_list, config, workers=workers)
            finally:
                if config is not None:
                    self._turn_on(config)

        orchestrator.submit_next_level = submit
        orchestrator.submit_next_level_group = submit_group

    def _generate_args(self, params: Any, *args: Any, **keywords: Any) -> Any:
        progress = self._job.progress
        if not self._given:
            randomness.restore(self._job.failure.state_at_inputs)
        made = self._own_generate_args(params, *args, **keywords)
        self._given = tensors_of(made)
        directions = dict(zip(self._given, _directions(self._scene)))
        inputs = {name: tensor for name, tensor in self._given.items() if directions.get(name) != "OUT"}
        progress.constants = [name for name, tensor in inputs.items() if constants.is_constant(tensor)]
        if self._job.varies_constants:
            progress.varied = constants.vary(
                made, progress.constants, lambda trial: self._own_compute_golden(trial, params)
            )
        folder.save_tensors(self._job.folder, "in", inputs)
        if self._leaves_weights_out:
            names = list(self._given)
            progress.left_out = [names[place] for place in self._job.failure.weights]
        self._job.save()
        return made

    def _compute_golden(self, golden_args: Any, *args: Any, **keywords: Any) -> Any:
        with folder.recording_steps(self._job.folder):
            returned = self._own_compute_golden(golden_args, *args, **keywords)
        # A scene that compares in its own way may leave an output's golden unset.
        base = sys.modules["simpler_setup"].SceneTestCase
        compares_all = type(self._scene).compare_outputs is base.compare_outputs
        directions = dict(zip(self._given, _directions(self._scene)))
        goldens = {}
        for name, golden in tensors_of(golden_args).items():
            direction = directions.get(name)
            if direction == "IN" or name not in self._given:
                continue
            if (compares_all and direction is not None) or not same_bytes(golden, self._given[name]):
                goldens[name] = golden
        folder.save_tensors(self._job.folder, "out", goldens)
        return returned

    def _build_config(self, *args: Any, **keywords: Any) -> Any:
        config = self._own_build_config(*args, **keywords)
        config.output_prefix = str(folder.empty_dump(self._job.folder))
        self._dispatches.clear()
        self._turn_on(config)
        return config

    def _turn_on(self, config: Any) -> None:
        config.enable_dump_args = runtime.level("hybrid" if self._leaves_weights_out else "full")
        config.enable_dep_gen = True


def _directions(scene: Any) -> list[str]:
    """Those of the program's tensors. A scene of several chips has none."""
    orchestration = scene.CALLABLE.get("orchestration")
    signature = orchestration.get("signature", []) if isinstance(orchestration, dict) else []
    return [direction.name for direction in signature]


def _describe(kernel: dict[str, Any]) -> dict[str, Any]:
    return {
        "func_id": int(kernel["func_id"]),
        "name": str(kernel.get("name") or Path(kernel["source"]).stem),
        "source": str(kernel["source"]),
        "core_type": str(kernel["core_type"]),
        "extra_include_dirs": [os.path.expandvars(it) for it in kernel.get("extra_include_dirs") or []],
    }


def _widen_signatures(program: dict[str, Any]) -> None:
    """simpler dumps only the slots that a signature lists, and a test passes with one that is too short.

    All grow by the same number, since the longest signature of a mixed task gives its roles.
    """
    in_out = importlib.import_module("simpler.task_interface").ArgDirection.INOUT
    kernels = program["incores"]
    longest = max((len(kernel.get("signature", [])) for kernel in kernels), default=0)
    more = [in_out] * (_MAX_TENSORS - longest)
    program["incores"] = [{**it, "signature": [*it.get("signature", []), *more]} for it in kernels]
