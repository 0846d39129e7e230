"""A recorded output's error, over the error that rounding explains."""

from __future__ import annotations

from typing import Literal, NamedTuple

import torch

from .._arrays import Flat, flatten
from .choices import same
from .regions import ALARM, Survey, survey
from .reruns import Reruns, as_real, is_inexact

#: So many elements are widened at a time.
_CHUNK = 1 << 18
#: How many runs on disturbed inputs are made, for as long as the output seems wrong.
_SAMPLES = (2, 4, 16)
#: After the second round of those, an output that strains its allowance this much stays wrong.
_HOPELESS = 10
#: The error of a function such as `exp` or `erf`, in epsilons of the type that it is computed in.
_FUNCTION_ERROR = 2
#: Values from this size on, such as masks, say nothing of the scale of the others.
_LARGE = 1e3
#: Keeps the sums of squares finite.
_MAX_SQUARE = 1e24


class Measured(NamedTuple):
    verdict: Literal["exact", "close", "differs"]
    ratio: float | None = None
    region: tuple[list[tuple[int, int]], float] | None = None
    #: For a wrong output, itself with its wrong elements put right.
    expected: Flat | None = None


def measure(recorded: torch.Tensor, right: torch.Tensor, reruns: Reruns, output: int) -> Measured:
    """`right` has the shape of `recorded`, which is the output with this index in `reruns`."""
    if not is_inexact(recorded):
        return _measure_integers(recorded, right.to(recorded.dtype), reruns, output)
    rounded = as_real(right.to(recorded.dtype))
    right = as_real(right)
    recorded = as_real(recorded)
    # torch compares no 8-bit floats.
    seen, wanted = (it.float() if it.element_size() == 1 else it for it in (recorded, rounded))
    if torch.equal(seen, wanted):
        return Measured("exact")
    is_finite = seen.isfinite() & wanted.isfinite()
    if not is_finite.all():
        is_equal = same(seen, wanted)
        if is_equal.all():
            return Measured("exact")
        is_wrong = ~is_finite & ~is_equal & ~_may_be_so(recorded, right, reruns, output)
        if is_wrong.any():
            return Measured(
                "differs", expected=flatten(torch.where(is_wrong, wanted, seen).to(recorded.dtype))
            )
    errors = _Errors(recorded, torch.where(is_finite, right, 0), is_finite, reruns)
    found = errors.survey()
    if found.strain > 1 and reruns.native[output] is not None:
        errors.allow_as_much_as(as_real(reruns.native[output]))
        found = errors.survey()
    for round_, samples in enumerate(_SAMPLES):
        if found.strain <= 1 or (round_ > 1 and found.strain > _HOPELESS):
            break
        errors.spread = reruns.spread(output, samples)
        found = errors.survey()
    if found.strain <= 1:
        return Measured("close", found.overall)
    expected = torch.where(errors.squares > ALARM**2, wanted, seen).to(recorded.dtype)
    return Measured("differs", found.overall, found.region, flatten(expected))


def _measure_integers(recorded: torch.Tensor, right: torch.Tensor, reruns: Reruns, output: int) -> Measured:
    if torch.equal(recorded, right):
        return Measured("exact")
    is_wrong = recorded != right
    # `x > 0.1` depends on the type that 0.1 is rounded to.
    native = reruns.native[output]
    if native is not None:
        is_wrong &= recorded != native.to(recorded.dtype)
    if is_inexact(reruns.right[output]):
        # A cast of a value that does not fit is not defined.
        is_wrong &= (reruns.right[output].double() - right.double()).abs() < 1
    if not is_wrong.any():
        return Measured("close")
    return Measured("differs", expected=flatten(torch.where(is_wrong, right, recorded)))


def _may_be_so(recorded: torch.Tensor, right: torch.Tensor, reruns: Reruns, output: int) -> torch.Tensor:
    """Where a right kernel may give the recorded value, although it or the right one is not finite."""
    limits = torch.finfo(recorded.dtype)
    seen, right = recorded.double(), right.double()
    edge = limits.max * (1 - 4 * limits.eps)
    # A value at the edge of the dtype may overflow, and one beyond it may be held at the edge.
    is_huge = (seen * right.sign() >= edge) | (seen.isnan() & (recorded.element_size() == 1))
    allowed = right.isnan() | (is_huge & (right.abs() >= edge))
    if reruns.reads_nan:
        allowed |= seen.isnan()
    if reruns.native[output] is not None:
        allowed |= same(seen, as_real(reruns.native[output]).double())
    return allowed


class _Errors:
    """The elements' errors, and all that is known to explain them."""

    def __init__(
        self, recorded: torch.Tensor, right: torch.Tensor, is_finite: torch.Tensor, reruns: Reruns
    ) -> None:
        self._recorded = recorded
        self._right = right
        self._is_finite = is_finite
        self._limits = torch.finfo(recorded.dtype)
        function_error = _FUNCTION_ERROR * reruns.working_epsilon
        self._relative = function_error**2 + reruns.sum_error**2
        # In its tails, a function such as `gelu` is only as exact as its usual values are.
        size = right.double().abs() if right.dtype != torch.float64 else right.abs()
        usual = float(size.masked_fill_(size >= _LARGE, 0).square_().mean())
        # Devices flush what is too small for a float32 to zero.
        flushed = min(self._limits.tiny, torch.finfo(torch.float32).tiny)
        self._floor = max(function_error**2 * usual, flushed**2, 1e-300)
        self._native: torch.Tensor | None = None
        self.spread: torch.Tensor | None = None
        self.squares = torch.empty(recorded.shape, dtype=torch.float32)

    def _spacing(self, values: torch.Tensor) -> torch.Tensor:
        """The distance between neighbours of the recorded dtype, at these float64 values."""
        exponent_only = (values.view(torch.int64) & (0x7FF << 52)).view(torch.float64)
        return exponent_only.clamp_(min=self._limits.tiny).mul_(self._limits.eps)

    def allow_as_much_as(self, native: torch.Tensor) -> None:
        """Allows what torch's own kernel loses beyond a last rounding, in that element and in its row."""
        right = self._right.double()
        lost = (native.double() - right).abs_().sub_(self._spacing(right), alpha=0.5).clamp_(min=0)
        lost = lost.square_().nan_to_num_(nan=0.0, posinf=0.0).masked_fill_(~self._is_finite, 0)
        self._native = lost.add_(lost.mean(-1, keepdim=True)) if lost.dim() > 1 else lost.add_(lost.mean())

    def survey(self) -> Survey:
        known = [it for it in (self._native, self.spread) if it is not None]
        tensors = (self.squares, self._recorded, self._right, self._is_finite, *known)
        for squares, recorded, right, is_finite, *more in zip(
            *(it.reshape(-1).split(_CHUNK) for it in tensors)
        ):
            right = right.double()
            variance = self._spacing(right).square_().div_(12).addcmul_(right, right, value=self._relative)
            variance.add_(sum(more, self._floor))
            error = (recorded.double() - right).masked_fill_(~is_finite, 0)
            squares.copy_(error.square_().div_(variance).nan_to_num_(nan=0.0).clamp_(max=_MAX_SQUARE))
        return survey(self.squares)
