"""Runs of one recorded call: for its right result, and to learn what an honest kernel may make of it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, Callable

import torch

from .._operators import is_pointwise
from .calls import Arguments
from .registry import Function
from .unjudged import UnjudgedError

#: From arguments, and a function that disturbs what is kept for the backward pass, to each recorded output's
#: counterpart or `None`.
Compute = Callable[[Arguments, Callable[[Any], Any]], list[Any]]

#: The RMS error of one rounding, relative to the value and in units of the dtype's epsilon.
ROUNDING = 0.25
#: No kernel adds more terms than this one after another.
_LONGEST_SUM = 1 << 16
_TF32_EPSILON = 2.0**-10
#: They round several intermediate values to the dtype of their inputs.
_FUSED = re.compile(r"attention|transformer|rnn|lstm|gru")
_PRODUCTS = re.compile(r"mm$|matmul|linear|einsum|attention|mv$|dot$")
_WIDE_TYPES = {torch.float64: torch.complex128, torch.float32: torch.complex64}


def is_inexact(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _widened(value: Any, wide: torch.dtype | None) -> Any:
    """A tensor is always copied, since the call may change it."""
    dtype = value.dtype if isinstance(value, torch.Tensor) else value
    if isinstance(dtype, torch.dtype) and wide is not None:
        dtype = _WIDE_TYPES[wide] if dtype.is_complex else wide if dtype.is_floating_point else dtype
    return value.to(dtype, copy=True) if isinstance(value, torch.Tensor) else dtype


def _kept(value: Any) -> Any:
    return value


class Reruns:
    """Each run is made when it is first needed. Most calls need only the first."""

    def __init__(
        self,
        function: Function,
        compute: Compute,
        arguments: Arguments,
        outputs: list[torch.Tensor],
        tf32: frozenset[str],
    ) -> None:
        """`tf32` has `matmul` or `convolution` if the device may round their float32 inputs to 11 bits."""
        self._function = function
        self._compute = compute
        self._arguments = arguments
        self._outputs = outputs
        self._tf32 = tf32
        self._generator = torch.Generator().manual_seed(0)
        self._squares: dict[int, torch.Tensor] = {}
        self._samples = 0
        self._wide: torch.dtype | None = None
        #: The right outputs.
        self.right = self._first_run()

    def _first_run(self) -> list[Any]:
        if self._function.only_moves:
            return self._compute(self._arguments, _kept)
        # Some operators have no kernel for the wider types.
        for wide in _WIDE_TYPES:
            with suppress(RuntimeError, TypeError):
                right = self._run(wide)
                self._wide = wide
                return right
        return self._run(None)

    def _run(self, wide: torch.dtype | None) -> list[Any]:
        return self._compute(self._arguments.map(lambda value: _widened(value, wide)), _kept)

    @cached_property
    def native(self) -> list[Any]:
        """The outputs of torch's own kernel for the recorded dtypes, if the CPU has one."""
        try:
            found = self._run(None)
        except Exception:
            return [None] * len(self._outputs)
        return [
            it if it is not None and it.shape == own.shape else None for it, own in zip(found, self._outputs)
        ]

    @cached_property
    def _inputs(self) -> list[torch.Tensor]:
        return [tensor for tensor in self._arguments.tensors() if is_inexact(tensor)]

    @cached_property
    def reads_nan(self) -> bool:
        return any(tensor.isnan().any() for tensor in self._inputs)

    @cached_property
    def working_epsilon(self) -> float:
        """That of the type in which a kernel does its arithmetic."""
        floats = [as_real(tensor) for tensor in (*self._inputs, *self._outputs) if is_inexact(tensor)]
        is_double = all(tensor.dtype == torch.float64 for tensor in floats) and self._wide == torch.float64
        return float(torch.finfo(torch.float64 if is_double else torch.float32).eps)

    @cached_property
    def sum_error(self) -> float:
        """The relative error of adding, in turn, as many terms as an element of the result can have."""
        if self._function.only_moves or is_pointwise(self._function.name):
            return 0.0
        fewest = max(1, min(output.numel() for output in self._outputs))
        terms = max(
            (length for tensor in self._inputs for length in self._lengths(tensor, fewest)), default=1
        )
        return ROUNDING * self.working_epsilon * math.sqrt(min(terms, _LONGEST_SUM) / 2)

    def _lengths(self, tensor: torch.Tensor, results: int) -> Iterator[int]:
        yield tensor.numel() // results
        yield from tensor.shape
        if "conv" in self._function.name or "backward" in self._function.name:
            yield from (tensor.numel() // max(length, 1) for length in tensor.shape[:2])

    def spread(self, output: int, samples: int) -> torch.Tensor | None:
        """The mean square by which an output moves when the inputs are rounded once more.

        That is the measure of cancellation: a kernel is right if its result is that of such inputs.
        """
        if self._wide is None or not self._inputs:
            return None
        while self._samples < samples:
            try:
                moved = self._compute(self._arguments.map(self._disturbed), self._disturbed_copy)
            except (RuntimeError, ValueError, UnjudgedError):
                # Such as a probability that has passed 1.
                break
            for index, (it, right) in enumerate(zip(moved, self.right)):
                if is_inexact(it) and is_inexact(right) and it.shape == right.shape:
                    square = as_real(it - right).double().square_().nan_to_num_(nan=0.0, posinf=0.0)
                    self._squares[index] = square.add_(self._squares.get(index, 0))
            self._samples += 1
        return self._squares[output] / self._samples if output in self._squares else None

    def _disturbed(self, value: Any) -> Any:
        wide = _widened(value, self._wide)
        return self._shake(wide, self._disturbance(value.dtype)) if is_inexact(value) else wide

    def _disturbed_copy(self, kept: torch.Tensor) -> torch.Tensor:
        if not is_inexact(kept):
            return kept
        return self._shake(kept.detach().clone(), ROUNDING * self._coarsest_output)

    def _shake(self, tensor: torch.Tensor, size: float) -> torch.Tensor:
        real = as_real(tensor)
        reach = size * math.sqrt(3)
        real.mul_(torch.empty_like(real).uniform_(1 - reach, 1 + reach, generator=self._generator))
        return tensor

    @cached_property
    def _coarsest_output(self) -> float:
        return max((torch.finfo(it.dtype).eps for it in self._outputs if is_inexact(it)), default=0.0)

    def _disturbance(self, dtype: torch.dtype) -> float:
        """Half a rounding allows for one rounded intermediate value, and a whole one for rounded inputs."""
        name = self._function.name
        own = float(torch.finfo(dtype).eps)
        # 8-bit floats are stored, and never computed in.
        epsilon = 0.0 if dtype.itemsize == 1 else own if _FUSED.search(name) else own / 2
        if self._function.is_api and self._coarsest_output > own:
            # Under autocast, the call itself narrows its inputs.
            epsilon = self._coarsest_output
        kind = "convolution" if "conv" in name else "matmul" if _PRODUCTS.search(name) else None
        if dtype == torch.float32 and kind in self._tf32:
            epsilon = max(epsilon, _TF32_EPSILON)
        return math.hypot(ROUNDING * epsilon, self.sum_error)
