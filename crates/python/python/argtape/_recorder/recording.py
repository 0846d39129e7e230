"""The dispatch mode behind `argtape.record`: each operator becomes a task of a tape."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .._literals import UNKNOWN
from .._native import TapeWriter
from .._operators import COMPLEX_SLOTS, Argument, Operator, Place, Plain, operator, results
from . import dispatch
from .callers import Assignment, Callers, stack
from .modules import Modules, Origin, Origins, inside_backward
from .selection import Patterns
from .slots import Keep, Slots
from .storages import Storage

#: Of a task's tensors, of its results and of its other values, so many have a slot.
_MAX_OF_A_KIND = 21_000


class Options(NamedTuple):
    modules: Patterns
    operators: Patterns
    fingerprint: bool
    max_bytes: int | None
    per_rank: bool
    force: bool


class _Output(NamedTuple):
    slot: int
    #: Its position in what the operator returned; `None` if it is all of it.
    part: int | None
    storage: Storage | None


@dataclass
class _Task:
    id: int
    operator: Operator
    #: The tensor arguments in the order of their slots, and the storage of each.
    tensors: list[Argument]
    storages: list[Storage | None]
    values: list[tuple[Place, Plain]]
    assignment: Assignment | None
    outputs: list[_Output] = field(default_factory=list)
    returned_list: bool = False


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, path: str, options: Options) -> None:
        super().__init__()
        dispatch.admit_higher_order_operators(type(self))
        self._options = options
        self._tape = TapeWriter(
            path,
            force=options.force,
            pins={"torch": str(torch.__version__), "tf32": _tf32()},
            per_rank=options.per_rank,
            ranks=_ranks(),
            is_subset=bool(options.modules.given or options.operators.given),
            only_fingerprints=options.fingerprint,
        )
        self._slots = Slots(self._tape, options.max_bytes)
        self._callers = Callers(os.path.dirname(torch.__file__))
        self._modules = Modules()
        self._origins = Origins()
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

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        # A forked child, such as a data loader's worker, inherits the mode but not the tape's thread.
        if self._closed or os.getpid() != self._process:
            return dispatch.call(func, args, kwargs)
        # The recorder's own use of tensors is hidden from other modes and from subclasses.
        with self._lock, torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            task = self._start(operator(func), args, kwargs)
        if task is None:
            return dispatch.call(func, args, kwargs)
        try:
            returned = dispatch.call(func, args, kwargs)
        except BaseException:
            self._raised = task.id
            raise
        with self._lock, torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            self._finish(task, returned)
        return returned

    def close(self, raised: BaseException | None) -> None:
        """Ends the tape. After an exception it says that its run stopped early."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._closed = True
            self._name_outputs()
            notes = [f"{gap}: {count}" for gap, count in self._slots.gaps.items()]
            if raised is None:
                self._forgive()
                self._tape.close(notes, None)
            else:
                self._tape.close(notes, f"the recorded code raised {type(raised).__name__}")

    def _forgive(self) -> None:
        """An operator whose exception the program handled is not a task that hangs."""
        if self._raised is not None:
            self._tape.finished(self._raised)
            self._raised = None

    def _start(self, called: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Task | None:
        """`None` if the operator is not to be recorded."""
        self._forgive()
        frames = list(stack(sys._getframe(1)))
        origin, node = self._origin(frames)
        tensors, values = called.arguments(args, kwargs)
        # Both are asked, so that each learns which of its names have run.
        is_chosen = self._options.operators.allows(called.name)
        is_in_chosen_module = self._options.modules.allows(origin.module)
        if not (is_chosen and is_in_chosen_module):
            self._skip(called, tensors, frames)
            return None
        if max(len(tensors), len(values)) > _MAX_OF_A_KIND:
            tensors, values = tensors[:_MAX_OF_A_KIND], [*values[:_MAX_OF_A_KIND], self._omitted()]
        storages = [self._slots.storage(argument.tensor) for argument in tensors]
        assignment = self._assignment(frames, called, storages)
        task = _Task(self._task_count, called, tensors, storages, values, assignment)
        self._task_count += 1

        deps: set[int] = set()
        for argument, storage in zip(tensors, storages):
            if storage is not None:
                deps.update(storage.use(task.id, writes=argument.role != "input"))
        if not called.is_view or called.result_count != 1:
            self._write_inputs(task, "all" if called.reads_values else "none")
        label = None if node is None else f"{called.name} of {node}"
        self._tape.started(task.id, called.name, label, origin.module, origin.source, sorted(deps))
        # So the tape of a process that dies tells in which operator, or that it was in none.
        if not called.is_view:
            self._tape.save()
        return task

    def _skip(self, called: Operator, tensors: list[Argument], frames: list[FrameType]) -> None:
        self._assignment(frames, called, [])
        for argument in tensors:
            if argument.role != "input":
                self._slots.forget(argument.tensor)

    def _omitted(self) -> tuple[Place, Plain]:
        """An argument that keeps anyone from running what is left of the call."""
        self._slots.gaps[f"operators with more than {_MAX_OF_A_KIND} arguments or results, cut short"] += 1
        return ("(omitted)", "(omitted)", ()), UNKNOWN

    def _origin(self, frames: list[FrameType]) -> tuple[Origin, str | None]:
        """The module and the user's line, and in a backward pass the name of the gradient's node."""
        node = torch._C._current_autograd_node()
        if node is None:
            origin = Origin(self._modules.path(frames), self._callers.source(frames))
            if threading.get_ident() == self._thread:
                self._origins.note(origin)
            return origin, None
        inner = inside_backward(frames)
        forward = self._origins.of(node)
        source = self._callers.source(inner) or forward.source
        source = source or self._callers.source(stack(sys._current_frames().get(self._thread)))
        return Origin(self._modules.path(inner) or forward.module, source), node.name()

    def _assignment(
        self, frames: list[FrameType], called: Operator, storages: list[Storage | None]
    ) -> Assignment | None:
        """The user's variable. It also settles the names of the task before."""
        if threading.get_ident() != self._thread:
            return None
        if self._is_part_of_last_call(frames, called, storages):
            self._unnamed = None
        self._name_outputs()
        return self._callers.assignment(frames)

    def _is_part_of_last_call(
        self, frames: list[FrameType], called: Operator, storages: list[Storage | None]
    ) -> bool:
        """One call, such as `a @ b`, may run several operators. Only the last one's result is assigned."""
        last = self._unnamed
        if last is None or last.assignment is None:
            return False
        repeats = called is last.operator and not called.is_view
        repeats = repeats and any(it.storage is not None and it.storage in storages for it in last.outputs)
        return self._callers.is_still_running(last.assignment, frames, repeats)

    def _write_inputs(self, task: _Task, keep: Keep) -> None:
        for slot, (argument, storage) in enumerate(zip(task.tensors, task.storages)):
            if argument.role != "output":
                self._slots.write(task.id, slot, "before", argument, storage, keep)

    def _finish(self, task: _Task, returned: Any) -> None:
        called = task.operator
        made = [(path, tensor, self._slots.storage(tensor)) for path, tensor in results(returned)]
        if called.is_view and called.result_count == 1:
            # Under `inference_mode`, `reshape` arrives whole, and only its result tells whether it copied.
            copied = any(storage is not None and storage not in task.storages for _, _, storage in made)
            self._write_inputs(task, "all" if copied else "none")
        if len(made) > _MAX_OF_A_KIND:
            made = made[:_MAX_OF_A_KIND]
            task.values.append(self._omitted())
        keep: Keep = "all" if called.has_results else "none"
        written = {}
        for slot, argument in enumerate(task.tensors):
            if argument.role != "input":
                written[id(argument.tensor)] = slot
                # The operator may have moved it, to make room.
                storage = self._slots.storage(argument.tensor)
                if storage is not None:
                    storage.use(task.id, writes=True)
                self._slots.write(task.id, slot, "after", argument, storage, keep)
        tensors = [argument.tensor for argument in task.tensors]
        for path, tensor, storage in made:
            slot = written.get(id(tensor), len(tensors))
            if slot == len(tensors):
                tensors.append(tensor)
                place = (None, -1 - (path[0] if path else 0), path[1:])
                self._write_result(task, slot, Argument(place, "output", tensor), storage, keep)
            task.outputs.append(_Output(slot, path[0] if path else None, storage))
        pairs = [slot for slot, tensor in enumerate(tensors) if tensor.is_complex()]
        if pairs:
            task.values.append(((COMPLEX_SLOTS, COMPLEX_SLOTS, ()), str(pairs)))
        self._tape.values(task.id, len(tensors), task.values)
        self._tape.finished(task.id)
        if not called.is_view:
            self._tape.save()
        if task.assignment is not None:
            task.tensors = []
            task.returned_list = isinstance(returned, list)
            self._unnamed = task

    def _write_result(
        self, task: _Task, slot: int, result: Argument, storage: Storage | None, keep: Keep
    ) -> None:
        # Not by the schema: under `inference_mode`, `to` may copy and `dropout` may return its input.
        if storage is None or storage not in task.storages or task.operator.adopts:
            if storage is not None:
                storage.use(task.id, writes=True)
            self._slots.write(task.id, slot, "after", result, storage, keep)
            return
        if task.operator.is_view:
            tensor = result.tensor
            is_whole = tensor.numel() * tensor.element_size() == storage.size and tensor.is_contiguous()
            keep = "held" if is_whole else "none"
        # A view writes no memory, so its record names none: lineage leads to what computed the values.
        self._slots.write(task.id, slot, "after", result, storage, keep, in_buffer=False)

    def _name_outputs(self) -> None:
        task, self._unnamed = self._unnamed, None
        if task is None or task.assignment is None:
            return
        variables = _variables(task, task.assignment.destination.names)
        if variables:
            self._tape.name_outputs(task.id, variables)


def _ranks() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def _tf32() -> str:
    """The kinds of operator that may round their float32 inputs to 11 bits, as TF32 and HF32 do."""
    npu = getattr(torch, "npu", None)
    has_device = torch.cuda.is_available() or npu is not None
    has_hf32 = getattr(getattr(npu, "matmul", None), "allow_hf32", False)
    try:
        has_tf32 = torch.get_float32_matmul_precision() != "highest"
    except RuntimeError:
        # Later releases raise this once the precision has been set for one backend.
        has_tf32 = True
    kinds = {"convolution": has_device, "matmul": has_hf32 or has_tf32}
    return ",".join(kind for kind, is_allowed in kinds.items() if is_allowed) or "none"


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
