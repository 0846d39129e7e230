"""Records a small model on a make-believe device, whose matrix product cuts its last row short."""

from typing import Any

import argtape
import torch
from torch.utils._python_dispatch import TorchDispatchMode


class FaultyDevice(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # It takes 16 products at a time, and forgets the rest in the last row.
        if func is torch.ops.aten.addmm.default and (rest := args[1].shape[1] % 16):
            args = (args[0], args[1].clone(), args[2])
            args[1][-1, -rest:] = 0
        return func(*args, **kwargs or {})


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.up = torch.nn.Linear(64, 200)
        self.down = torch.nn.Linear(200, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = torch.nn.functional.gelu(self.up(x))
        return (x + self.down(hidden)).softmax(-1)


torch.manual_seed(0)
model, x = Model().bfloat16(), torch.randn(24, 64).bfloat16()
with FaultyDevice(), argtape.record("run.tape", force=True):
    model(x)
