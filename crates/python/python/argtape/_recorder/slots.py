"""Writing one tensor of a recorded operator."""

from __future__ import annotations

from collections import Counter
from typing import Literal

import torch

from .._native import TapeWriter
from .._operators import Argument
from . import tensors
from .storages import Storage, Storages

#: Which bytes of a tensor to keep: all, those that the tape holds anyway, or none.
Keep = Literal["all", "held", "none"]
#: A broadcast tensor is not spelt out to more bytes than this.
_MAX_BROADCAST_BYTES = 1 << 30


class Slots:
    """Whatever a tensor of an unforeseen kind or a device raises, the program must go on."""

    def __init__(self, tape: TapeWriter, max_bytes: int | None) -> None:
        self._tape = tape
        self._max_bytes = max_bytes
        self._storages = Storages()
        #: How often each thing could not be kept.
        self.gaps: Counter[str] = Counter()

    def storage(self, tensor: torch.Tensor) -> Storage | None:
        try:
            return self._storages.of(tensor) if tensors.has_storage(tensor) else None
        except Exception:
            return None

    def forget(self, tensor: torch.Tensor) -> None:
        if self.storage(tensor) is not None:
            self._storages.forget(tensor)

    def write(
        self,
        task: int,
        slot: int,
        stage: Literal["before", "after"],
        argument: Argument,
        storage: Storage | None,
        keep: Keep,
        in_buffer: bool = True,
    ) -> None:
        """The values are hashed at every use, since numpy, `.data` and foreign kernels change them unseen."""
        place, role, tensor = argument
        layout, buffer, values = tensors.OPAQUE, None, None
        try:
            layout, size = tensors.describe(tensor, storage is not None)
            if storage is not None and size is not None and in_buffer:
                buffer = storage.address, storage.generation, storage.size
            gap = None if keep == "none" else self._gap(tensor, storage, size)
            if keep != "none" and gap is None:
                values = tensors.row_major(tensor)
            elif keep == "all" and stage == "after":
                self.gaps[f"outputs without values, since they are {gap}"] += 1
        except Exception as error:
            self.gaps[f"tensors without values, since reading them raised {type(error).__name__}"] += 1
        address = None if values is None else values.data_ptr()
        self._tape.tensor(task, slot, place, stage, role, layout, buffer, address, keep == "held")

    def _gap(self, tensor: torch.Tensor, storage: Storage | None, size: int | None) -> str | None:
        """Why its values cannot be kept."""
        if size is None or storage is None or not tensors.can_read_now(tensor):
            return "sparse, meta or otherwise not in plain memory"
        if self._max_bytes is not None and size > self._max_bytes:
            return f"larger than max_bytes={self._max_bytes}"
        if size > max(_MAX_BROADCAST_BYTES, storage.size):
            return "broadcast to more than 1 GiB"
        return None
