"""The dispatch mode behind `argtape.record`: each operator becomes a task of a tape."""

from __future__ import annotations

import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import _dispatch, _tensors
from ._callers import Assignment, Callers, stack
from ._native import TapeWriter
from ._operators import Argument, Operator, Role, operator, results
from ._storages import Storage, Storages

MAX_TENSORS = 32
MAX_SCALARS = 16

#: Which bytes of a tensor to keep: all, those that the tape holds anyway, or none.
Keep = Literal["all", "held", "none"]


class _Output(NamedTuple):
    slot: int
    #: Its position in what the operator returned; `None` if it is all of it.
    part: int | None
    storage: Storage | None


@dataclass
class _Task:
    id: int
    operator: Operator
    source: tuple[str, int] | None
    #: The tensor arguments that have a slot, in its order.
    tensors: list[Argument]
    scalars: list[Argument]
    assignment: Assignment | None
    lacks_tensors: bool
    names: dict[int, str] = field(default_factory=dict)
    outputs: list[_Output] = field(default_factory=list)
    returned_list: bool = False


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, path: str, max_bytes: int | None, force: bool) -> None:
        super().__init__()
        _dispatch.admit_higher_order_operators(type(self))
        self._tape = TapeWriter(path, force, str(torch.__version__))
        self._max_bytes = max_bytes
        self._callers = Callers(os.path.dirname(torch.__file__))
        self._storages = Storages()
        self._process = os.getpid()
        self._thread = threading.get_ident()
        # Autograd runs a device's backward pass on threads of its own, which inherit the mode.
        self._lock = threading.Lock()
        self._closed = False
        self._task_count = 0
        #: The last task, while it is not known whether the call that ran it will run more operators.
        self._unnamed: _Task | None = None
        #: The task whose operator raised, until the program is seen to go on.
        self._raised: int | None = None
        self._gaps: Counter[str] = Counter()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        # A forked child, such as a data loader's worker, inherits the mode but not the tape's thread.
        if self._closed or os.getpid() != self._process:
            return _dispatch.call(func, args, kwargs)
        with self._unobserved():
            task = self._start(operator(func), args, kwargs)
        try:
            returned = _dispatch.call(func, args, kwargs)
        except BaseException:
            self._raised = task.id
            raise
        with self._unobserved():
            self._finish(task, returned)
        return returned

    def close(self, raised: BaseException | None) -> None:
        """Ends the tape. After an exception it says that its run stopped early."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._closed = True
            self._name_outputs()
            notes = [f"{gap}: {count}" for gap, count in self._gaps.items()]
            if raised is None:
                self._forgive()
                self._tape.close(notes, None)
            else:
                self._tape.close(notes, f"the recorded code raised {type(raised).__name__}")

    @contextmanager
    def _unobserved(self) -> Iterator[None]:
        """Hides the recorder's own use of tensors from other modes and from subclasses."""
        with self._lock, torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            yield

    def _forgive(self) -> None:
        """An operator whose exception the program handled is not a task that hangs."""
        if self._raised is not None:
            self._tape.finished(self._raised)
            self._raised = None

    def _start(self, called: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Task:
        self._forgive()
        arguments = called.arguments(args, kwargs)
        tensors = [argument for argument in arguments if isinstance(argument.value, torch.Tensor)]
        scalars = [argument for argument in arguments if _is_scalar(argument.value)][:MAX_SCALARS]
        source, assignment = self._locate(called, tensors)
        kept = _choose(tensors, MAX_TENSORS - min(called.result_count, MAX_TENSORS // 2))
        task = _Task(self._task_count, called, source, kept, scalars, assignment, len(kept) < len(tensors))
        self._task_count += 1

        for slot, (name, role, tensor) in enumerate(kept):
            if role != "output":
                self._write(task, slot, "before", role, tensor, "all" if called.reads_values else "none")
            if role == "input":
                task.names[slot] = name
        deps = set()
        for _, role, tensor in tensors:
            storage = self._storage(tensor)
            if storage is not None:
                deps.update(storage.use(task.id, writes=role != "input"))
        self._tape.started(task.id, (called.name, source, task.names), sorted(deps))
        return task

    def _locate(
        self, called: Operator, tensors: list[Argument]
    ) -> tuple[tuple[str, int] | None, Assignment | None]:
        """The user's line and variable. It also settles the names of the task before."""
        if threading.get_ident() != self._thread:
            own = self._callers.source(stack(sys._getframe(1)))
            return own or self._callers.source(stack(sys._current_frames().get(self._thread))), None
        frames = list(stack(sys._getframe(1)))
        if self._is_part_of_last_call(frames, called, tensors):
            self._unnamed = None
        self._name_outputs()
        return self._callers.source(frames), self._callers.assignment(frames)

    def _is_part_of_last_call(
        self, frames: list[FrameType], called: Operator, tensors: list[Argument]
    ) -> bool:
        """One call, such as `a @ b`, may run several operators. Only the last one's result is assigned."""
        last = self._unnamed
        if last is None or last.assignment is None:
            return False
        made = [output.storage for output in last.outputs if output.storage is not None]
        repeats = called is last.operator and not called.is_view
        repeats = repeats and any(self._storage(argument.value) in made for argument in tensors)
        return self._callers.is_still_running(last.assignment, frames, repeats)

    def _finish(self, task: _Task, returned: Any) -> None:
        called = task.operator
        written = {}
        for slot, (_, role, tensor) in enumerate(task.tensors):
            if role != "input":
                written[id(tensor)] = slot
                self._write(task, slot, "after", role, tensor, "none" if called.is_uninitialised else "all")
        slots = len(task.tensors)
        for part, tensor in results(returned):
            storage = self._storage(tensor)
            if id(tensor) in written:
                task.outputs.append(_Output(written[id(tensor)], part, storage))
            elif slots < MAX_TENSORS:
                self._write_result(task, slots, tensor, storage)
                task.outputs.append(_Output(slots, part, storage))
                slots += 1
            else:
                task.lacks_tensors = True
        for slot, (name, _, value) in enumerate(task.scalars, slots):
            self._tape.scalar(task.id, slot, value)
            task.names[slot] = name
        if task.scalars:
            self._tape.rename(task.id, (called.name, task.source, task.names))
        if task.lacks_tensors:
            self._gaps[f"operators of which only {MAX_TENSORS} tensors were recorded"] += 1
        self._tape.finished(task.id)
        if task.assignment is not None:
            task.tensors = []
            task.returned_list = isinstance(returned, list)
            self._unnamed = task

    def _write_result(self, task: _Task, slot: int, tensor: torch.Tensor, storage: Storage | None) -> None:
        # Not by the schema: under `inference_mode`, `to` may copy and `dropout` may return its input.
        shared = any(self._storage(argument.value) is storage for argument in task.tensors)
        if storage is not None and shared and not task.operator.adopts:
            # A view writes no memory, so its record names none: lineage leads to what computed the values.
            whole = tensor.numel() * tensor.element_size() == storage.buffer[2]
            keep: Keep = "held" if whole and tensor.is_contiguous() else "none"
            self._write(task, slot, "after", "output", tensor, keep, in_buffer=False)
            return
        if storage is not None:
            storage.use(task.id, writes=True)
        self._write(
            task, slot, "after", "output", tensor, "none" if task.operator.is_uninitialised else "all"
        )

    def _write(
        self,
        task: _Task,
        slot: int,
        stage: Literal["before", "after"],
        role: Role,
        tensor: torch.Tensor,
        keep: Keep,
        in_buffer: bool = True,
    ) -> None:
        layout, buffer = _tensors.OPAQUE, None
        pieces: list[bytes] = []
        # Whatever a tensor of an unforeseen kind or a device raises, the program must go on.
        try:
            layout, is_placed, size = _tensors.describe(tensor)
            if is_placed and in_buffer:
                buffer = self._storages.of(tensor).buffer
            if keep != "none":
                pieces = self._read(tensor, size, count_gaps=keep == "all" and stage == "after")
        except Exception as error:
            self._gaps[f"tensors without values, since reading them raised {type(error).__name__}"] += 1
        self._tape.tensor(task.id, slot, stage, role, layout, buffer, pieces, keep == "held")

    def _read(self, tensor: torch.Tensor, size: int | None, count_gaps: bool) -> list[bytes]:
        if size is None or not _tensors.can_read_now(tensor):
            gap = "outputs without values, since they are sparse, meta or otherwise not in plain memory"
        elif self._max_bytes is not None and size > self._max_bytes:
            gap = f"outputs without values, since they are larger than max_bytes={self._max_bytes}"
        else:
            return _tensors.pieces(tensor)
        if count_gaps:
            self._gaps[gap] += 1
        return []

    def _storage(self, tensor: torch.Tensor) -> Storage | None:
        try:
            return self._storages.of(tensor) if _tensors.has_storage(tensor) else None
        except Exception:
            # `_write` meets the same failure, and notes it.
            return None

    def _name_outputs(self) -> None:
        task, self._unnamed = self._unnamed, None
        if task is None or task.assignment is None:
            return
        variables = _variables(task, task.assignment.destination.names)
        if variables:
            self._tape.rename(task.id, (task.operator.name, task.source, {**task.names, **variables}))


def _is_scalar(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and -(1 << 63) <= value < 1 << 63)


def _choose(tensors: list[Argument], room: int) -> list[Argument]:
    """As many as there is room for, in their order. Those that the operator writes come first."""
    if len(tensors) <= room:
        return tensors
    ranked = sorted(range(len(tensors)), key=lambda position: tensors[position].role == "input")
    return [tensors[position] for position in sorted(ranked[:room])]


def _variables(task: _Task, names: Mapping[int | None, str]) -> dict[int, str]:
    """The variable that each output slot went to."""
    whole = names.get(None)
    if whole is None:
        return {output.slot: names[output.part] for output in task.outputs if output.part in names}
    if task.returned_list:
        return {output.slot: f"{whole}[{output.part}]" for output in task.outputs}
    # Of several outputs, `layer_norm` passes on the first and `argsort` the second. The others are freed.
    for output in task.outputs:
        if len(task.outputs) == 1 or (output.storage is not None and output.storage.is_alive()):
            return {output.slot: whole}
    return {}
