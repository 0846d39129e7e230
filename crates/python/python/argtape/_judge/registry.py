"""Which function a recorded operator's name stands for.

A capture is not trusted. A name leads only to an operator that torch's dispatcher lists in its own `aten`
namespace, or to an entry of a table here. Nothing is imported by name, and no dotted path is followed.
"""

from __future__ import annotations

import operator as python
import re
from functools import cache, lru_cache
from typing import Any, Callable, NamedTuple

import torch

from .._operators import UNINITIALISED, is_collective, operator
from .stand_ins import STAND_INS
from .unjudged import UnjudgedError

#: They reach beyond their arguments, depend on where memory lies, or trust an index or a packed buffer.
_REFUSED = re.compile(
    r"from_file|^_print$|^_backward$|^_foobar$|^_test_|assert|pin_memory|^record_stream$|^set_?$|^set_data$"
    r"|^_cufft|resize|as_strided|_reshape_alias|sparse|nested|jagged|^_sobol|^_cumm.._helper|prepack|^fbgemm"
    r"|^_embedding_bag.*backward|^mkldnn_(?!rnn_layer$)|^_ctc_loss_backward|^_make_|^_segment_reduce"
)
#: They only move values, so they run in the recorded dtypes.
_MOVES = {"embedding", "index", "index_select", "gather", "cat", "stack", "clone", "contiguous", "view"}
_CASTS = {
    *("to", "_to_copy", "type_as", "cpu", "float", "double", "half", "bfloat16"),
    *("long", "int", "short", "char", "byte", "bool"),
}
#: Functions of `torch.nn.functional` that are made of operators, and have none of their own name.
_FUNCTIONAL = {
    *("cross_entropy", "interpolate", "upsample", "normalize", "softmin", "softsign", "logsigmoid"),
    *("tanhshrink", "dropout1d", "dropout2d", "dropout3d", "gumbel_softmax", "local_response_norm", "fold"),
    *("upsample_nearest", "upsample_bilinear"),
    *("grid_sample", "affine_grid", "lp_pool1d", "lp_pool2d", "lp_pool3d", "max_unpool1d"),
    *("gaussian_nll_loss", "multilabel_soft_margin_loss", "multi_head_attention_forward"),
}
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_SYMBOLS = {
    *(f"__{side}{name}__" for name in (*_ARITHMETIC, "div", "lshift", "rshift") for side in ("", "r", "i")),
    *(f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert")),
}


class Function(NamedTuple):
    run: Callable[..., Any]
    #: Without its family, its overload and the underscore of one that works in place: `add`.
    name: str
    #: It is a function of torch's Python API, and not an operator of the dispatcher.
    is_api: bool = False
    is_view: bool = False
    only_moves: bool = False
    reads_values: bool = True


@cache
def _registered() -> frozenset[str]:
    """Each operator as `add` and as `add.Tensor`. Script-only ones, such as `save`, are not listed."""
    names = [
        name[len("aten::") :] for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")
    ]
    overloads = [name if "." in name else f"{name}.default" for name in names]
    return frozenset([*overloads, *(name.partition(".")[0] for name in names)])


@lru_cache(maxsize=4096)
def functions(recorded: str) -> list[Function]:
    """What the name may stand for. Raises `UnjudgedError` for an operator that is not to be run."""
    family, _, rest = recorded.partition(".")
    # msprobe calls both `torch.norm` and `torch.linalg.norm` `Torch.norm`.
    name = rest.removeprefix("linalg.").partition(".")[0]
    if family != "Torch" or f"linalg_{name}" not in _registered():
        return [_function(family, rest)]
    spellings = [name, f"linalg_{name}"] if callable(_api(family, name)) else [f"linalg_{name}"]
    return [_function(family, spelling) for spelling in spellings]


def _function(family: str, rest: str) -> Function:
    name = rest.partition(".")[0]
    plain = name if name.endswith("__") else name.removesuffix("_")
    if family == "Module" or name == "_efficientzerotensor":
        raise UnjudgedError("computes-nothing")
    if family == "Distributed" or is_collective(family):
        raise UnjudgedError("collective")
    if family == "aten" and rest in _registered() and "." in rest:
        return _overload(getattr(getattr(torch.ops.aten, name), rest.partition(".")[2]), name, plain)
    if name in UNINITIALISED:
        raise UnjudgedError("uninitialised")
    if family == "Tensor" and name in _CASTS:
        return Function(_unchanged, plain, is_api=True, only_moves=True)
    found = None if _REFUSED.search(name) else _api(family, name)
    if not callable(found):
        raise UnjudgedError("unknown")
    return Function(found, plain, is_api=True, only_moves=name in _MOVES)


def _overload(overload: Any, name: str, plain: str) -> Function:
    described = operator(overload)
    if described.is_uninitialised:
        raise UnjudgedError("uninitialised")
    if _REFUSED.search(name):
        raise UnjudgedError("computes-nothing" if described.is_view else "unknown")
    if name in _CASTS and described.result_count == 1 and not described.writes:
        return Function(_unchanged, plain, only_moves=True)
    return Function(
        STAND_INS.get(name, overload),
        plain,
        is_view=described.is_view,
        only_moves=described.is_view or (name in _MOVES and not described.writes),
        reads_values=described.reads_values or described.is_view,
    )


def _api(family: str, name: str) -> Any:
    """The function of torch's Python API that calls the operator of the same name."""
    is_operator = name in _registered()
    if family == "Tensor" and name in ("__getitem__", "__setitem__"):
        return _indexing(python.getitem if name == "__getitem__" else python.setitem)
    if family == "Tensor" and (is_operator or name in _SYMBOLS or name == "unique"):
        return getattr(torch.Tensor, name, None)
    if family == "Functional" and (is_operator or name in _FUNCTIONAL):
        return vars(torch.nn.functional).get(name)
    if family == "Torch" and name.startswith("linalg_") and is_operator:
        return vars(torch.linalg).get(name.removeprefix("linalg_"))
    if family == "Torch" and (is_operator or name == "unique"):
        return vars(torch).get(name)
    if family == "VF" and is_operator:
        return getattr(torch._C._VariableFunctions, name, None)
    if family == "Aten" and is_operator:
        return getattr(torch.ops.aten, name)
    return None


def _unchanged(tensor: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    """A cast. Its result is held against the values themselves, whatever its dtype and device."""
    return tensor


def _indexing(access: Callable[..., Any]) -> Callable[..., Any]:
    """A capture spells a tuple as a list."""

    def indexed(tensor: torch.Tensor, index: Any, *value: Any) -> Any:
        if isinstance(index, list) and all(type(item) is int for item in index):
            raise UnjudgedError("argument")
        return access(tensor, tuple(index) if isinstance(index, list) else index, *value)

    return indexed
