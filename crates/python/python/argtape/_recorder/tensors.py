"""A torch tensor as a tape holds it: a layout, and row-major bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch

_MAX_LENGTH = (1 << 32) - 1
_MAX_BYTES = 1 << 56
#: The dtype, of one byte, that a tape gives to those that it does not have.
_UNKNOWN = "unknown"
_DTYPES = {
    *("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn_x2"),
    *("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8", "bool"),
}
_COMPLEX_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


class Layout(NamedTuple):
    dtype: str
    shape: Sequence[int]
    strides: Sequence[int]
    start_offset: int


#: Stands for a tensor whose shape cannot be told or held.
OPAQUE = Layout(_UNKNOWN, (), (), 0)


def has_storage(tensor: torch.Tensor) -> bool:
    """Whether its elements lie in plain memory. Those of a meta, sparse or wrapping tensor do not."""
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        return False
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or tensor._is_zerotensor():
        return False
    is_lazy = not tensor.is_cpu and tensor.device.type in ("xla", "lazy")
    return not is_lazy and torch._C._has_storage(tensor)


def describe(tensor: torch.Tensor, in_storage: bool) -> tuple[Layout, int | None]:
    """Its layout, and the size of its values if they can be kept. `in_storage` is what `has_storage` says.

    Without a size, the layout says nothing of its storage.
    """
    if not in_storage and (tensor.is_nested or not all(type(length) is int for length in tensor.shape)):
        return OPAQUE, None
    dtype, is_complex = _spelled(tensor.dtype)
    shape = tuple(tensor.shape)
    readable = in_storage and _fits_storage(tensor) and (dtype != _UNKNOWN or tensor.element_size() == 1)
    strides = tensor.stride() if readable else _row_major(shape)
    offset = tensor.storage_offset() if readable else 0
    if is_complex:
        offset = 2 * offset
        shape, strides = (*shape, 2), (*(2 * stride for stride in strides), 1)
    size = tensor.numel() * tensor.element_size()
    if max(0, 0, *shape, *strides) > _MAX_LENGTH or size > _MAX_BYTES:
        return OPAQUE, None
    return Layout(dtype, shape, strides, offset), size if readable else None


@cache
def _spelled(dtype: torch.dtype) -> tuple[str, bool]:
    """The name of the tape's dtype, and whether two of its elements make one of the tensor's."""
    name = str(dtype).removeprefix("torch.")
    return _COMPLEX_PARTS.get(name, name if name in _DTYPES else _UNKNOWN), name in _COMPLEX_PARTS


def _fits_storage(tensor: torch.Tensor) -> bool:
    """A sharded model frees a parameter by shrinking its storage, and keeps the shape."""
    if tensor.numel() == 0:
        return True
    extent = tensor.numel()
    if not tensor.is_contiguous():
        extent = 1 + sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride()))
    return bool(
        (tensor.storage_offset() + extent) * tensor.element_size() <= tensor.untyped_storage().nbytes()
    )


def _row_major(shape: Sequence[int]) -> list[int]:
    return [math.prod(max(length, 1) for length in shape[dim + 1 :]) for dim in range(len(shape))]


def can_read_now(tensor: torch.Tensor) -> bool:
    """While a device graph is captured, nothing runs, and a copy to the host would end the capture."""
    if tensor.is_cpu:
        return True
    capturing = getattr(getattr(torch, tensor.device.type, None), "is_current_stream_capturing", None)
    return capturing is None or not capturing()


def row_major(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor that `describe` gave a size, with its values in a row at its address on the CPU.

    They are read by address, since `numpy()` would forbid the program to resize the tensor ever after.
    """
    if tensor.is_cpu and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        return tensor
    with torch.no_grad():
        return tensor.detach().resolve_conj().resolve_neg().contiguous().cpu()
