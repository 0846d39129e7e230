"""The backward pass of a call of torch's Python API, as msprobe records it."""

from __future__ import annotations

from typing import Any, Callable, Literal

import torch

from ._calls import Arguments, Output, tensors_in
from ._registry import Function
from ._reruns import is_inexact

#: msprobe records what the last node of a call's graph gives. A device that fuses the call has only that
#: node, which then gives the gradients of the call's inputs.
Reading = Literal["last node", "inputs"]
READINGS: tuple[Reading, ...] = ("last node", "inputs")


def compute(
    function: Function,
    reading: Reading,
    outputs: list[Output],
    count: int,
    given: Arguments,
    keep: Callable[[Any], Any],
) -> list[Any]:
    """`given` has the incoming gradients and then the call's arguments. There were `count` results."""
    incoming, *positional = given.args
    forward = Arguments(positional, given.kwargs)
    leaves = [tensor for tensor in forward.tensors() if is_inexact(tensor)]
    if function.name == "scaled_dot_product_attention":
        # A mask that wants a gradient would take it off its fused path.
        leaves = leaves[:3]
    of_node: list[Any] = []
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda kept: kept):
        # A leaf cannot be changed in place.
        copies = {id(leaf): leaf.requires_grad_().clone() for leaf in leaves}
        forward = forward.map(lambda value: copies.get(id(value), value))
        results = [it for it in tensors_in(function.run(*forward.args, **forward.kwargs)) if it.requires_grad]
        node = results[0].grad_fn if results else None
        seeded = [it for it in results if it.grad_fn is node and it.output_nr < len(incoming)]
        seeds = [(it, incoming[it.output_nr]) for it in seeded if torch.is_tensor(incoming[it.output_nr])]
        if node is None or not seeds or any(result.shape != seed.shape for result, seed in seeds):
            return [None] * len(outputs)
        node.register_hook(lambda gradients, _: of_node.extend(gradients))
        ends, gradients = zip(*seeds)
        of_inputs = torch.autograd.grad(ends, leaves, gradients, allow_unused=True)
    found = of_node if reading == "last node" else list(of_inputs)
    if len(found) != count:
        return [None] * len(outputs)
    return [given.find(output.entry, found) for output in outputs]
