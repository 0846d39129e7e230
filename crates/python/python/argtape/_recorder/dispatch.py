"""Keeping torch's dispatcher from treating a recorded program differently."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch


def _keys(*prefixes: str) -> Any:
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.Undefined)
    for name, key in torch._C.DispatchKey.__members__.items():
        if name.startswith(prefixes):
            keys = keys | torch._C.DispatchKeySet(key)
    return keys


_LAZY_VALUES = _keys("Conjugate", "Negative", "ZeroTensor")
_AUTOCAST = _keys("Autocast")


def call(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Runs an operator from inside a mode, as it would have run outside.

    torch turns off much of its dispatcher there. An operator that is made of others would then lose a
    lazy `conj`, and under `inference_mode`, where such operators arrive whole, ignore `autocast`.
    """
    if not isinstance(func, torch._ops.OpOverload):
        return func(*args, **kwargs)
    excluded = torch._C._dispatch_tls_local_exclude_set() - _LAZY_VALUES
    if torch.is_inference_mode_enabled():
        with torch.overrides.enable_reentrant_dispatch():
            outside = torch._C._dispatch_tls_local_exclude_set()
        excluded = (excluded - _AUTOCAST) | (outside & _AUTOCAST)
    with torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded):
        return func(*args, **kwargs)


def admit_higher_order_operators(mode: type) -> None:
    """`cond`, `flex_attention` and the like refuse to run under a mode for which they have no rule."""
    for func in torch._ops._higher_order_ops.values():
        if mode not in func.python_key_table:
            func.py_impl(mode)(partial(_as_one_operator, func))


def _as_one_operator(func: Any, mode: Any, /, *args: Any, **kwargs: Any) -> Any:
    return mode.__torch_dispatch__(func, (), args, kwargs)
