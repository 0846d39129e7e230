"""Judging a recorded operator by torch on the CPU, in float64, from its recorded inputs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Callable

import torch
from torch.utils._python_dispatch import _disable_current_modes

from . import _batches, _choices, _gradients, _registry
from ._arrays import flatten
from ._calls import Arguments, Output, Recorded
from ._measure import Measured, measure
from ._native import Call
from ._references import References, by_slot, explained
from ._registry import Function
from ._reruns import Compute, Reruns, as_real
from ._unjudged import NoValuesError, UnjudgedError

_MAX_MESSAGE_CHARS = 200
#: A list of sizes may ask for this many elements, or a few times as many as were recorded.
_MAX_UNRECORDED = 1 << 28


class Judge:
    def __init__(self, references: References | None) -> None:
        self._references = references

    def judge(
        self, call: Call, forward: Call | None, reference: int | None, wants_values: bool
    ) -> list[tuple[Any, ...]] | int | tuple[str, str]:
        """Each output's record and `Measured`; the record that has no values; or a reason and its detail.

        `forward` is the call of which this is the backward pass. `reference` picks one of the user's.
        """
        try:
            with _undisturbed():
                if self._references is not None and reference is not None:
                    judged = _by_reference(call, self._references, reference)
                elif call.label.endswith(".backward"):
                    judged = _backward(call, forward)
                else:
                    judged = _forward(call)
                return [_plain(*one, wants_values) for one in judged]
        except NoValuesError as lack:
            return lack.record
        except UnjudgedError as unjudged:
            return unjudged.reason, unjudged.detail
        except Exception as error:
            first_line = str(error).partition("\n")[0]
            return "raised", f"{type(error).__name__}: {first_line}"[:_MAX_MESSAGE_CHARS]


#: An output, its right values and how it compares with them.
_Judged = list[tuple[Output, torch.Tensor, Measured]]


def _plain(output: Output, right: torch.Tensor, measured: Measured, wants_values: bool) -> tuple[Any, ...]:
    if wants_values:
        measured = measured._replace(expected=flatten(as_real(right.to(output.values.dtype))))
    return output.record, *measured


@contextmanager
def _undisturbed() -> Iterator[None]:
    """The caller's modes do not reach the judge, and its random state stays as it is."""
    state = torch.get_rng_state()
    try:
        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch._C._DisableAutocast():  # noqa: SIM117
            with torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
    finally:
        torch.set_rng_state(state)


def _forward(call: Call) -> _Judged:
    function = _registry.function(call.operator)
    recorded = Recorded(call)
    if function.is_view and not recorded.has_input_values():
        raise UnjudgedError("computes-nothing")
    arguments = _arguments(function, recorded)
    outputs = [it for it in recorded.outputs() if not _choices.is_workspace(function.name, it.entry)]

    if function.is_api and len(outputs) == 1:
        arguments = _batches.aligned(function, arguments, outputs[0].values)

    def compute(given: Arguments, _: Callable[[Any], Any]) -> list[Any]:
        returned = function.run(*given.args, **given.kwargs)
        return [given.find(output.entry, returned) for output in outputs]

    judged = _judged(call, function, compute, arguments, outputs)
    if _is_wrong(judged) and _choices.has_several_answers(function.name):
        raise UnjudgedError("not-unique")
    return judged


def _backward(call: Call, forward: Call | None) -> _Judged:
    function = _registry.function(call.operator if forward is None else forward.operator)
    if forward is None:
        raise UnjudgedError("no-forward")
    try:
        arguments = _arguments(function, Recorded(forward))
    except NoValuesError as lack:
        raise UnjudgedError("no-forward") from lack
    recorded = Recorded(call)
    recorded.require_room(8)
    outputs = recorded.outputs()
    both = Arguments([recorded.arguments().args, *arguments.args], arguments.kwargs)
    count = 1 + max(entry.key for entry in recorded.entries if entry.place == "result")
    derivative = function._replace(name=f"{function.name}_backward", only_moves=False)
    wrong: _Judged = []
    for reading in _gradients.READINGS:
        compute = partial(_gradients.compute, function, reading, outputs, count)
        try:
            judged = _judged(call, derivative, compute, both, outputs)
        except UnjudgedError as unjudged:
            if unjudged.reason != "other-outputs":
                raise
            continue
        if not _is_wrong(judged):
            return judged
        wrong = min(wrong or judged, judged, key=_error)
    if not wrong:
        raise UnjudgedError("other-outputs")
    return wrong


def _by_reference(call: Call, references: References, chosen: int) -> _Judged:
    run = references.functions[chosen]
    recorded = Recorded(call)
    recorded.require_room(8)
    arguments = recorded.arguments()
    outputs = recorded.outputs()
    slots = [output.entry.slot for output in outputs]

    def compute(given: Arguments, _: Callable[[Any], Any]) -> list[Any]:
        returned = run(*given.args, **given.kwargs)
        if returned is None:
            return [given.find(output.entry, ()) for output in outputs]
        answers = dict(by_slot(returned, slots))
        return [None if answers.get(slot) is None else torch.as_tensor(answers[slot]) for slot in slots]

    try:
        return _judged(call, Function(run, call.operator), compute, arguments, outputs)
    except UnjudgedError as unjudged:
        if unjudged.reason != "other-outputs":
            raise
        shapes = [list(output.values.shape) for output in outputs]
        raise UnjudgedError(
            "reference-failed", f"it gave none of the outputs, whose shapes are {shapes}"
        ) from None
    except Exception as error:
        references.first_error = references.first_error or error
        raise UnjudgedError("reference-failed", explained(error, run)) from error


def _arguments(function: Function, recorded: Recorded) -> Arguments:
    recorded.require_room(2 if function.only_moves else 8)
    arguments = recorded.arguments(function.reads_values, guesses_dtype=function.is_api)
    largest = max((math.prod(it.value[1]) for it in recorded.entries if it.kind == "tensor"), default=0)
    # These take long lists of lengths that are no shapes.
    has_shapes = not any(word in function.name for word in ("split", "pad", "ctc"))
    for value in (*arguments.args, *arguments.kwargs.values()):
        is_shape = isinstance(value, list) and all(type(length) is int for length in value)
        if has_shapes and is_shape and math.prod(value) > max(_MAX_UNRECORDED, 4 * largest):
            raise UnjudgedError("too-large")
    if "max_pool" in function.name and "backward" in function.name:
        _require_inside(arguments.tensors(), 3 if "3d" in function.name else 2)
    return arguments


def _require_inside(tensors: list[torch.Tensor], dims: int) -> None:
    """torch writes where the indices of a pooling say, and does not check them."""
    size = math.prod(tensors[1].shape[-dims:])
    for indices in tensors:
        if indices.dtype == torch.int64 and ((indices < 0) | (indices >= size)).any():
            raise IndexError("an index lies outside the input")


def _judged(
    call: Call, function: Function, compute: Compute, arguments: Arguments, outputs: list[Output]
) -> _Judged:
    values = [output.values for output in outputs]
    state = torch.get_rng_state()
    reruns = Reruns(function, compute, arguments, values, _tf32(call))
    if not torch.equal(state, torch.get_rng_state()):
        raise UnjudgedError("random")
    rights = [it.detach() if isinstance(it, torch.Tensor) else None for it in reruns.right]
    rights = _choices.adopt(function.name, arguments, values, rights)
    judged: _Judged = []
    for index, (output, right) in enumerate(zip(outputs, rights)):
        if right is None:
            continue
        if right.shape != output.values.shape or right.is_complex() > output.values.is_complex():
            raise UnjudgedError("other-outputs")
        judged.append((output, right, measure(output.values, right, reruns, index)))
    if not judged:
        raise UnjudgedError("other-outputs")
    return judged


def _tf32(call: Call) -> frozenset[str]:
    """Where the capture does not tell, the defaults of GPUs and NPUs hold."""
    pin = call.pin("tf32")
    return frozenset(("convolution" if pin is None else pin).split(","))


def _is_wrong(judged: _Judged) -> bool:
    return any(measured.verdict == "differs" for _, _, measured in judged)


def _error(judged: _Judged) -> float:
    return max(math.inf if it.ratio is None else it.ratio for _, _, it in judged if it.verdict == "differs")
