"""Comparing a run in bfloat16 with one in float32, where the maths makes much of a rounding."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import Any, Callable

import argtape
import pytest
import torch
import torch.nn.functional as F
from planting import Fault, Planted


def fused(x: torch.Tensor, scale: float) -> torch.Tensor:
    query, key, value = x.chunk(3, -1)
    return F.scaled_dot_product_attention(query * scale, key * scale, value, is_causal=True)


def eager(x: torch.Tensor, scale: float) -> torch.Tensor:
    query, key, value = x.chunk(3, -1)
    return ((query * scale) @ (key * scale).mT / 32**0.5).softmax(-1) @ value


#: Each has its function, and the operator of its gradient.
PROGRAMS: dict[str, tuple[Callable[[torch.Tensor, float], torch.Tensor], str]] = {
    "fused": (fused, "_scaled_dot_product_flash_attention_for_cpu_backward"),
    "eager": (eager, "_softmax_backward_data"),
    "log_softmax": (lambda x, scale: (x * scale).log_softmax(-1), "_log_softmax_backward_data"),
    "sigmoid": (lambda x, scale: (x * scale).sigmoid(), "sigmoid_backward"),
    "tanh": (lambda x, scale: (x * scale).tanh(), "tanh_backward"),
}


def wrong_gradient(name: str, factor: float) -> Planted:
    def kernel(func: Any, *args: Any, **kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        (result if torch.is_tensor(result) else result[0]).mul_(factor)
        return result

    _, operator = PROGRAMS[name]
    return Planted(Fault("", (operator,), kernel, call=0, is_backward=True))


def compared(folder: Path, name: str, scale: float, kernels: Any = None) -> argtape.Diff:
    """`kernels` run only in bfloat16."""
    function, _ = PROGRAMS[name]
    for tape, dtype, own_kernels in [("a.tape", torch.bfloat16, kernels), ("b.tape", torch.float32, None)]:
        torch.manual_seed(0)
        x, gradient = torch.randn(2, 1, 2, 64, 96).to(dtype)
        x = x.clone().requires_grad_()
        with own_kernels or nullcontext(), argtape.record(folder / tape):
            result = function(x, scale)
            result.backward(gradient[..., : result.shape[-1]])
    return argtape.open(folder / "a.tape").diff(folder / "b.tape")


@pytest.mark.parametrize(
    ("name", "scale", "verdict"),
    [
        ("fused", 2, "equal"),
        ("fused", 20, "unchecked"),
        ("eager", 2, "equal"),
        ("eager", 20, "unchecked"),
        ("log_softmax", 50, "equal"),
        ("sigmoid", 10, "equal"),
        ("tanh", 10, "equal"),
    ],
)
def test_a_healthy_gradient_is_never_blamed(tmp_path: Path, name: str, scale: float, verdict: str) -> None:
    diff = compared(tmp_path, name, scale)
    assert (diff.verdict, diff.causes) == (verdict, []), diff


@pytest.mark.parametrize(
    ("name", "scale"), [("fused", 2), ("eager", 2), ("log_softmax", 50), ("sigmoid", 10), ("tanh", 10)]
)
def test_a_wrong_gradient_is_still_named(tmp_path: Path, name: str, scale: float) -> None:
    _, operator = PROGRAMS[name]
    diff = compared(tmp_path, name, scale, wrong_gradient(name, 1.3))
    assert [cause.details["kernel"] for cause in diff.causes] == [f"aten.{operator}.default"], diff


@pytest.mark.parametrize(("scale", "factor"), [(2.5, 3), (20, torch.nan)])
def test_large_scores_hide_no_gross_fault(tmp_path: Path, scale: float, factor: float) -> None:
    diff = compared(tmp_path, "fused", scale, wrong_gradient("fused", factor))
    assert (diff.verdict, len(diff.causes)) == ("differs", 1), diff
