"""Row-major bytes as numpy arrays and torch tensors, and back. torch is imported only when asked for."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ._errors import Error

#: A dtype's name, a shape and row-major bytes.
Flat = tuple[str, Sequence[int], bytes]

_SPELLINGS = {"fp8e4m3fn": "float8_e4m3fn", "fp8e8m0": "float8_e8m0fnu", "fp4e2m1": "float4_e2m1fn"}


def _spelled(dtype: str) -> str:
    if dtype == "unknown":
        raise Error("the tensor's dtype is unknown to this release, so its values cannot be read")
    return _SPELLINGS.get(dtype, dtype)


@cache
def _numpy_dtype(dtype: str) -> np.dtype[Any]:
    name = _spelled(dtype)
    return np.dtype(getattr(ml_dtypes, name, name))


def to_numpy(dtype: str, shape: Sequence[int], data: bytearray) -> NDArray[Any]:
    if dtype == "fp4e2m1":
        # A capture packs two values in a byte, and ml_dtypes one.
        pairs = np.frombuffer(data, np.uint8)
        values = np.stack([pairs & 15, pairs >> 4], axis=-1).view(_numpy_dtype(dtype))
        return values.reshape(*shape[:-1], 2 * shape[-1] if shape else 2)
    return np.ndarray(shape, _numpy_dtype(dtype), data)


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


@cache
def import_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise Error(f"torch tensors need torch, which cannot be imported: {error}") from error
    return torch


@cache
def torch_dtype(dtype: str) -> Any:
    torch = import_torch()
    name = "float4_e2m1fn_x2" if dtype == "fp4e2m1" else _spelled(dtype)
    if not hasattr(torch, name):
        raise Error(f"torch {torch.__version__} has no {name}; use numpy or a later torch")
    return getattr(torch, name)


def to_torch(dtype: str, shape: Sequence[int], data: bytearray) -> Any:
    torch = import_torch()
    if not data:
        return torch.empty(shape, dtype=torch_dtype(dtype))
    flat = torch.frombuffer(data, dtype=torch_dtype(dtype))
    return flat if len(shape) == 1 else flat.view(shape)


@cache
def _name(dtype: np.dtype[Any]) -> str:
    """`dtype.name`, which takes microseconds."""
    return dtype.name


def flatten(value: Any) -> Flat:
    """An array, a tensor on any device, a number or a nested list of numbers."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        try:
            value = value.numpy()
        except (TypeError, RuntimeError):
            # numpy lacks its dtype, or it is on another device, lazily negated or part of a graph.
            plain = value.detach().resolve_neg()
            if plain.element_size() == 1:
                # torch cannot copy FP4.
                plain = plain.view(torch.uint8)
            dense = plain.cpu().flatten().clone(memory_format=torch.contiguous_format)
            return str(value.dtype), tuple(value.shape), dense.view(torch.uint8).numpy().tobytes()
    array = np.asarray(value)
    if _name(array.dtype) == "float4_e2m1fn":
        array = array.astype(np.float32)
    elif array.dtype.kind in "OUS":
        raise TypeError(f"expected an array or a number, not {type(value).__name__}")
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    return _name(array.dtype), array.shape, array.tobytes()
