"""Gives a scene whose inputs are constants values that tell its steps apart.

Many scenes fill their inputs with one number. Every step is then a constant, which could be any other.
"""

from __future__ import annotations

from typing import Any, Callable

#: Each element is multiplied by 1 plus or minus up to this, which keeps its sign and its size.
_SPREAD = 0.25


def tensors_of(args: Any) -> dict[str, Any]:
    """The tensors among a scene's arguments, by name."""
    specs = getattr(args, "specs", [])
    return {spec.name: spec.value for spec in specs if hasattr(spec.value, "element_size")}


def same_bytes(one: Any, other: Any) -> bool:
    import torch

    one = one.contiguous().reshape(-1)
    other = other.contiguous().reshape(-1)
    return bool(torch.equal(one.view(torch.uint8), other.view(torch.uint8)))


def is_constant(tensor: Any) -> bool:
    """Whether it is many copies of one float that a factor would change."""
    if not tensor.is_floating_point() or tensor.element_size() < 2 or tensor.numel() < 8:
        return False
    first = tensor[(0,) * tensor.dim()]
    return bool(first != 0) and bool(first.isfinite()) and bool((tensor == first).all())


def vary(args: Any, names: list[str], golden: Callable[[Any], object]) -> list[str]:
    """Varies those of these inputs that the golden reads element by element, and returns their names.

    A golden that has an input's value written into it would be wrong for any other.
    """
    import torch

    usual = args.clone()
    golden(usual)
    usual_tensors = tensors_of(usual)
    noise = torch.Generator().manual_seed(0)
    varied = {}
    for name in names:
        trial = args.clone()
        tensor = tensors_of(trial)[name]
        tensor.mul_(torch.empty(tensor.shape).uniform_(1 - _SPREAD, 1 + _SPREAD, generator=noise))
        before = tensors_of(trial.clone())
        golden(trial)
        for other, result in tensors_of(trial).items():
            is_as_usual = same_bytes(result, before[other]) or same_bytes(result, usual_tensors[other])
            if not is_as_usual and not is_constant(result):
                varied[name] = before[name]
    for name, values in varied.items():
        tensors_of(args)[name].copy_(values)
    return list(varied)
