"""A torch tensor as a tape holds it: a layout of at most five dimensions, and row-major bytes."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ._native import TapeWriter

MAX_DIMS = 5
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


class Described(NamedTuple):
    layout: Layout
    #: Whether the strides and the offset say where the elements lie in the tensor's storage.
    is_placed: bool
    #: The size of its values; `None` if they cannot be kept.
    size: int | None


def has_storage(tensor: torch.Tensor) -> bool:
    """Whether its elements lie in plain memory. Those of a meta, sparse or wrapping tensor do not."""
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        return False
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or tensor._is_zerotensor():
        return False
    is_lazy = not tensor.is_cpu and tensor.device.type in ("xla", "lazy")
    return not is_lazy and torch._C._has_storage(tensor)


def describe(tensor: torch.Tensor) -> Described:
    if tensor.is_nested or not all(type(length) is int for length in tensor.shape):
        return Described(OPAQUE, False, None)
    dtype = str(tensor.dtype)[len("torch.") :]
    shape = list(tensor.shape)
    readable = has_storage(tensor) and _fits_storage(tensor)
    strides = list(tensor.stride()) if readable else _row_major(shape)
    offset = int(tensor.storage_offset()) if readable else 0
    if dtype in _COMPLEX_PARTS:
        dtype, offset = _COMPLEX_PARTS[dtype], 2 * offset
        shape, strides = [*shape, 2], [*(2 * stride for stride in strides), 1]
    elif dtype not in _DTYPES:
        dtype, readable = _UNKNOWN, readable and tensor.element_size() == 1
    is_placed = readable
    if len(shape) > MAX_DIMS:
        leading = len(shape) - MAX_DIMS + 1
        stride = _one_stride(shape[:leading], strides[:leading])
        shape, strides = [math.prod(shape[:leading]), *shape[leading:]], [stride or 0, *strides[leading:]]
        is_placed = is_placed and stride is not None
    if not is_placed:
        strides, offset = _row_major(shape), 0
    size = tensor.numel() * tensor.element_size()
    if max(0, 0, *shape, *strides) > _MAX_LENGTH or size > _MAX_BYTES:
        return Described(OPAQUE, False, None)
    return Described(Layout(dtype, shape, strides, offset), is_placed, size if readable else None)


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


def _one_stride(shape: Sequence[int], strides: Sequence[int]) -> int | None:
    """The stride that walks these dimensions as one, if there is any."""
    dims = [(length, stride) for length, stride in zip(shape, strides) if length > 1]
    if any(outer != length * inner for (_, outer), (length, inner) in zip(dims, dims[1:])):
        return None
    return dims[-1][1] if dims else shape[0] * strides[0]


def can_read_now(tensor: torch.Tensor) -> bool:
    """While a device graph is captured, nothing runs, and a copy to the host would end the capture."""
    if tensor.is_cpu:
        return True
    capturing = getattr(getattr(torch, tensor.device.type, None), "is_current_stream_capturing", None)
    return capturing is None or not capturing()


def pieces(tensor: torch.Tensor) -> list[bytes]:
    """The values of a tensor that `describe` gave a size.

    They are read by address, since `numpy()` would forbid the program to resize the tensor ever after.
    """
    if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_conj() or tensor.is_neg():
        with torch.no_grad():
            tensor = tensor.detach().resolve_conj().resolve_neg().contiguous().cpu()
    address, size = tensor.data_ptr(), tensor.numel() * tensor.element_size()
    step = TapeWriter.PIECE_BYTES
    return [ctypes.string_at(address + start, min(step, size - start)) for start in range(0, size, step)]
