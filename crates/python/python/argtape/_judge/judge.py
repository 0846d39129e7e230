"""Judging a recorded operator by torch on the CPU, in float64, from its recorded inputs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Callable

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .._arrays import flatten
from .._native import Call
from .._references import References, by_slot, explained
from . import batches, choices, gradients, registry
from .calls import Arguments, Output, Recorded, tensors_in
from .limits import require_safe
from .measure import Measured, measure
from .registry import Function
from .reruns import Compute, Reruns, as_real
from .unjudged import NoValuesError, UnjudgedError

_MAX_MESSAGE_CHARS = 200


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
                    judged = _best([partial(_forward, call, it) for it in registry.functions(call.operator)])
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
    with ExitStack() as stack:
        # Not by `DisableTorchFunction`, under which torch cannot finish the imports that it has put off.
        for _ in torch.overrides._get_current_function_mode_stack():
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        stack.enter_context(_disable_current_modes())
        stack.enter_context(torch._C._DisableAutocast())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield


def _best(readings: list[Callable[[], _Judged]]) -> _Judged:
    """Of the ways to read an ambiguous record, the first in which it is right, or else the least wrong."""
    wrong: list[_Judged] = []
    failures: list[Exception] = []
    for reading in readings:
        try:
            judged = reading()
        except Exception as failure:
            failures.append(failure)
            continue
        if not _is_wrong(judged):
            return judged
        wrong.append(judged)
    excuses = [it for it in failures if isinstance(it, UnjudgedError) and it.reason != "other-outputs"]
    if excuses or not wrong:
        raise (excuses or failures)[0]
    return min(wrong, key=_error)


def _forward(call: Call, function: Function) -> _Judged:
    recorded = Recorded(call)
    if function.is_view and not recorded.has_input_values():
        raise UnjudgedError("computes-nothing")
    arguments = _arguments(function, recorded)
    outputs = [it for it in recorded.outputs() if not choices.is_workspace(function.name, it.entry)]

    if function.is_api and len(outputs) == 1:
        arguments = batches.aligned(function, arguments, outputs[0].values)

    def compute(given: Arguments, _: Callable[[Any], Any]) -> list[Any]:
        returned = function.run(*given.args, **given.kwargs)
        return [given.find(output.entry, returned) for output in outputs]

    judged = _judged(call, function, compute, arguments, outputs)
    if _is_wrong(judged) and choices.has_several_answers(function.name):
        raise UnjudgedError("not-unique")
    return judged


def _backward(call: Call, forward: Call | None) -> _Judged:
    functions = registry.functions(call.operator if forward is None else forward.operator)
    if forward is None:
        raise UnjudgedError("no-forward")
    recorded = Recorded(call)
    recorded.require_room(8)
    incoming, outputs = recorded.arguments().args, recorded.outputs()
    count = 1 + max(entry.key for entry in recorded.entries if entry.place == "result")

    def read(function: Function, reading: gradients.Reading) -> _Judged:
        try:
            arguments = _arguments(function, Recorded(forward))
        except NoValuesError as lack:
            raise UnjudgedError("no-forward") from lack
        derivative = function._replace(name=f"{function.name}_backward", only_moves=False)
        compute = partial(gradients.compute, function, reading, outputs, count)
        both = Arguments([incoming, *arguments.args], arguments.kwargs)
        return _judged(call, derivative, compute, both, outputs)

    # With other dtypes or strides than the judge's, a call may end in one more cast or view.
    is_cast = any(it.dtype != outputs[0].values.dtype for it in tensors_in(incoming))
    if is_cast and count == 1 and gradients.passes_on(incoming, outputs):
        raise UnjudgedError("computes-nothing")
    try:
        return _best([partial(read, it, reading) for it in functions for reading in gradients.READINGS])
    except UnjudgedError as unjudged:
        if unjudged.reason == "other-outputs" and gradients.passes_on(incoming, outputs):
            raise UnjudgedError("computes-nothing") from None
        raise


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
    largest = max((math.prod(entry.shape) for entry in recorded.tensors), default=0)
    require_safe(function, arguments, largest)
    return arguments


def _judged(
    call: Call, function: Function, compute: Compute, arguments: Arguments, outputs: list[Output]
) -> _Judged:
    values = [output.values for output in outputs]
    state = torch.get_rng_state()
    reruns = Reruns(function, compute, arguments, values, _tf32(call))
    if not torch.equal(state, torch.get_rng_state()):
        raise UnjudgedError("random")
    rights = [it.detach() if isinstance(it, torch.Tensor) else None for it in reruns.right]
    rights = choices.adopt(function.name, arguments, values, rights)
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
