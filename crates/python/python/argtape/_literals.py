"""Plain values as a capture spells them. A spelling is parsed, and never evaluated."""

from __future__ import annotations

import ast
import math
from typing import Any

import torch

#: The spelling of a value that has none.
UNKNOWN = "?"
_CONSTANT_TYPES = (torch.dtype, torch.layout, torch.memory_format)
_CONSTANTS = {name: value for name, value in vars(torch).items() if isinstance(value, _CONSTANT_TYPES)}
_NAMES = {"inf": math.inf, "nan": math.nan, "Ellipsis": ...}


class UndescribedError(Exception):
    """The text spells no plain value."""


def spell(value: object) -> str:
    kind = type(value)
    if value is None or kind in (int, float, bool, str, complex) or kind in _CONSTANT_TYPES:
        return repr(value)
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(spell, value))}]"
    if kind is torch.device:
        return f"torch.device({str(value)!r})"
    return UNKNOWN


def parse(text: str) -> Any:
    """The value. Every device is read as the CPU."""
    try:
        return _value(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise UndescribedError from error


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Constant) and not isinstance(node.value, bytes):
        return node.value
    if isinstance(node, (ast.List, ast.Tuple)):
        return [_value(item) for item in node.elts]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -_value(node.operand)
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Sub)):
        imaginary = complex(_value(node.right))
        return complex(_value(node.left)) + (imaginary if isinstance(node.op, ast.Add) else -imaginary)
    if isinstance(node, ast.Call):
        return _constructed(node)
    name = _name(node)
    if name in _NAMES:
        return _NAMES[name]
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    raise UndescribedError


def _constructed(call: ast.Call) -> Any:
    name = _name(call.func)
    if name == "device":
        return torch.device("cpu")
    if name == "slice":
        return slice(*map(_value, call.args))
    if name == "Size" and len(call.args) == 1:
        return _value(call.args[0])
    raise UndescribedError


def _name(node: ast.expr) -> str:
    """`x`, of `x` or of `torch.x`."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "torch":
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
