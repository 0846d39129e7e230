"""The backward pass of a call of torch's Python API, as msprobe records it."""

from __future__ import annotations

import re
from typing import Any, Callable, Literal

import torch

from .calls import Arguments, Output, tensors_in
from .registry import Function
from .reruns import is_inexact
from .unjudged import UnjudgedError

#: msprobe records what the last node of a call's graph gives. A device that fuses the call has only that
#: node, which then gives the gradients of the call's inputs.
Reading = Literal["last node", "inputs"]
READINGS: tuple[Reading, ...] = ("last node", "inputs")
#: They refuse a gradient for some inputs, such as running statistics and the weights of classes.
_HAS_CONSTANTS = re.compile(r"batch_norm|instance_norm|loss|entropy")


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
    leaves = _leaves(function, forward)
    of_node: list[Any] = []
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda kept: kept):
        # A leaf cannot be changed in place.
        copies = {id(leaf): leaf.requires_grad_().clone() for leaf in leaves}
        forward = forward.map(lambda value: copies.get(id(value), value))
        earlier = [copy.grad_fn for copy in copies.values()]
        results = [it for it in tensors_in(function.run(*forward.args, **forward.kwargs)) if it.requires_grad]
        node = results[0].grad_fn if results else None
        if node is not None and node in earlier:
            # It returned its input, as `dropout` may, so what was recorded is the node of the call before.
            raise UnjudgedError("computes-nothing")
        seeded = [it for it in results if it.grad_fn is node and it.output_nr < len(incoming)]
        seeds = [(it, incoming[it.output_nr]) for it in seeded if torch.is_tensor(incoming[it.output_nr])]
        if node is None or not seeds or any(result.shape != seed.shape for result, seed in seeds):
            return [None] * len(outputs)
        is_in_place = any(results[0] is copy for copy in copies.values())
        if is_in_place and count == 1 and passes_on(incoming, outputs):
            # A view that is changed in place ends in a node that only places the gradient in its base.
            raise UnjudgedError("computes-nothing")
        node.register_hook(lambda gradients, _: of_node.extend(gradients))
        ends, gradients = zip(*seeds)
        of_inputs = torch.autograd.grad(ends, leaves, gradients, allow_unused=True)
    found = of_node if reading == "last node" else list(of_inputs)
    if len(found) != count:
        return [None] * len(outputs)
    return [given.find(output.entry, found) for output in outputs]


def _leaves(function: Function, forward: Arguments) -> list[torch.Tensor]:
    """The inputs that get a gradient. A dump's own word on that does not reach the judge."""
    inexact = [tensor for tensor in forward.tensors() if is_inexact(tensor)]
    if function.name == "scaled_dot_product_attention":
        # A mask that wants a gradient would take it off its fused path.
        return inexact[:3]
    if not _HAS_CONSTANTS.search(function.name):
        return inexact
    return [tensor for tensor in inexact if _is_differentiable(function, forward, tensor)]


def _is_differentiable(function: Function, forward: Arguments, tensor: torch.Tensor) -> bool:
    def copied(value: Any) -> Any:
        return value.detach().clone().requires_grad_(value is tensor) if torch.is_tensor(value) else value

    trial = forward.map(copied)
    try:
        with torch.enable_grad():
            return any(it.requires_grad for it in tensors_in(function.run(*trial.args, **trial.kwargs)))
    except RuntimeError:
        return False


def passes_on(incoming: list[Any], outputs: list[Output]) -> bool:
    """Whether the node gave the values that it got, among zeros, as that of a view or a cast does."""
    gradients = list(tensors_in(incoming))
    if len(gradients) != 1 or len(outputs) != 1 or gradients[0].is_complex():
        return False
    given = outputs[0].values
    one, other = (it[it != 0].sort().values for it in (gradients[0].to(given.dtype), given))
    return bool(torch.equal(one, other))
