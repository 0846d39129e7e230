"""Faulty kernels, and right ones that round unlike the CPU's. Enter them outside `argtape.record`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, Callable, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class Fault(NamedTuple):
    name: str
    #: The operators that it may strike, by their bare names.
    operators: tuple[str, ...]
    #: Runs in place of the operator, which is its first argument.
    kernel: Callable[..., Any]
    is_backward: bool = False
    #: Which of their calls it strikes, from 0.
    call: int = 1


class Planted(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, fault: Fault) -> None:
        super().__init__()
        self._fault = fault
        self._calls = 0
        #: The operator that was struck, and how many calls of it came before.
        self.struck: tuple[str, int] | None = None
        self._seen: list[str] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        fault = self._fault
        self._seen.append(str(func))
        is_backward = torch._C._current_autograd_node() is not None
        if func.overloadpacket.__name__ in fault.operators and is_backward == fault.is_backward:
            self._calls += 1
            if self._calls == fault.call + 1:
                self.struck = str(func), self._seen.count(str(func)) - 1
                return fault.kernel(func, *args, **kwargs or {})
        return func(*args, **kwargs or {})


def _first(result: Any) -> torch.Tensor:
    return result if isinstance(result, torch.Tensor) else result[0]


def _scaled_input(func: Any, first: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return func(first * 1.05, *args, **kwargs)


def _short_last_row(func: Any, *args: Any) -> Any:
    *bias, left, right = args
    left = left.clone()
    left[..., -1, -8:] = 0
    return func(*bias, left, right)


def _narrow_sums(func: Any, *args: Any) -> Any:
    """Keeps the running sum in bfloat16."""
    *bias, left, right = args
    total = (bias[0] if bias else left.new_zeros(())).bfloat16()
    for start in range(0, left.shape[1], 2):
        total = (total + left[:, start : start + 2].float() @ right[start : start + 2].float()).bfloat16()
    return total.to(left.dtype)


def _stale_tile(func: Any, *args: Any, **kwargs: Any) -> Any:
    result = func(*args, **kwargs)
    _first(result)[..., -2:, 8:12] = _first(result)[..., :2, :4]
    return result


def _one_nan(func: Any, *args: Any, **kwargs: Any) -> Any:
    result = func(*args, **kwargs)
    _first(result)[..., -1, 3] = torch.nan
    return result


def _scaled_output(func: Any, *args: Any, **kwargs: Any) -> Any:
    result = func(*args, **kwargs)
    _first(result).mul_(1.03)
    return result


def _next_row(func: Any, table: torch.Tensor, indices: torch.Tensor, *args: Any) -> Any:
    indices = indices.clone()
    indices[..., -1] += 1
    return func(table, indices, *args)


_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
_PRODUCTS = ("mm", "addmm")
FAULTS = [
    Fault("scores scaled by 1.05", ("_softmax", _ATTENTION), _scaled_input),
    Fault("the last row lacks 8 products", _PRODUCTS, _short_last_row),
    Fault("sums kept in bfloat16", _PRODUCTS, _narrow_sums),
    Fault("a stale tile of 2 by 4", _PRODUCTS, _stale_tile),
    Fault("a NaN", ("native_layer_norm", "silu"), _one_nan),
    Fault("an activation 3% too large", ("tanh", "silu", "gelu"), _scaled_output),
    Fault("a lookup one row off", ("embedding",), _next_row, call=0),
    Fault("a gradient's stale tile", _PRODUCTS, _stale_tile, is_backward=True, call=3),
    Fault(
        "attention's gradient scaled by 1.05",
        ("_softmax_backward_data", f"{_ATTENTION}_backward"),
        _scaled_input,
        is_backward=True,
    ),
]


def _product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Sums blocks of 16 products in float32, one after another."""
    blocks = zip(left.float().split(16, -1), right.float().split(16, -2))
    return reduce(torch.add, (one @ other for one, other in blocks)).to(left.dtype)


def _softmax(scores: torch.Tensor, dim: int, _: bool) -> torch.Tensor:
    wide = scores.float()
    powers = torch.exp2((wide - wide.amax(dim, keepdim=True)) * 1.4426950408889634)
    return (powers * powers.sum(dim, keepdim=True).reciprocal()).to(scores.dtype)


def _layer_norm(x: torch.Tensor, shape: Any, weight: torch.Tensor, bias: torch.Tensor, eps: float) -> Any:
    """Takes the variance in one pass, and rounds before the weight."""
    _, mean, scale = aten.native_layer_norm(x, shape, weight, bias, eps)
    centre = x.float().mean(-1, keepdim=True)
    variance = x.float().square().mean(-1, keepdim=True) - centre.square()
    normal = ((x - centre) * (variance + eps).rsqrt()).to(x.dtype)
    return (normal.float() * weight + bias).to(x.dtype), mean, scale


def _attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Rounds the weights before their product with the values, as a matrix unit needs."""
    output, logsumexp = getattr(aten, _ATTENTION)(query, key, value, *args, **kwargs)
    group = query.shape[1] // key.shape[1]
    scores = query.float() @ key.float().repeat_interleave(group, 1).mT
    scores *= kwargs.get("scale") or query.shape[-1] ** -0.5
    if kwargs.get("attn_mask") is not None:
        scores += kwargs["attn_mask"]
    if args[1:2] == (True,):
        scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    powers = (scores - scores.amax(-1, keepdim=True)).exp()
    mixed = powers.to(value.dtype).float() @ value.float().repeat_interleave(group, 1)
    return output.copy_(mixed / powers.sum(-1, keepdim=True)), logsumexp


_HONEST: dict[str, Callable[..., Any]] = {
    "mm": _product,
    "bmm": _product,
    # It rounds twice.
    "addmm": lambda bias, left, right: _product(left, right) + bias,
    "_softmax": _softmax,
    "native_layer_norm": _layer_norm,
    "tanh": lambda x: (1 - 2 / ((2 * x.float()).exp() + 1)).to(x.dtype),
    "silu": lambda x: (x.float() * (0.5 + 0.5 * (x.float() / 2).tanh())).to(x.dtype),
    "rsqrt": lambda x: x.float().sqrt().reciprocal().to(x.dtype),
    _ATTENTION: _attention,
}


class OtherDevice(TorchDispatchMode):  # type: ignore[misc]
    """Right kernels that take other roads than torch's own for the CPU, and so have other errors."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return _HONEST.get(func.overloadpacket.__name__, func)(*args, **kwargs or {})
