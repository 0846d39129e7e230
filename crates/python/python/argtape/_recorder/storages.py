"""Which memory a tensor lies in, and which operators have used that memory."""

from __future__ import annotations

import torch
from torch.multiprocessing.reductions import StorageWeakRef


class Storage:
    """One life of a torch storage at one address. It does not keep the memory alive."""

    def __init__(self, storage: torch.UntypedStorage, generation: int) -> None:
        self.address: int = storage.data_ptr()
        self.generation = generation
        self.size: int = storage.nbytes()
        self._alive = StorageWeakRef(storage)
        self._writer: int | None = None
        self._readers: list[int] = []

    def is_alive(self) -> bool:
        return not self._alive.expired()

    def use(self, task: int, writes: bool) -> list[int]:
        """Notes a task's use, and returns the earlier tasks that it must follow."""
        earlier = [] if self._writer is None else [self._writer]
        if writes:
            earlier += self._readers
            self._writer, self._readers = task, []
        else:
            self._readers.append(task)
        return [other for other in earlier if other != task]


class Storages:
    def __init__(self) -> None:
        # By the address of torch's own object, which is not reused while a weak reference to it lasts.
        self._known: dict[int, Storage] = {}
        self._generations = 0
        self._sweep_at = 1024

    def forget(self, tensor: torch.Tensor) -> None:
        """Something that is not recorded writes it, so its next use starts a new life."""
        self._known.pop(tensor.untyped_storage()._cdata, None)

    def of(self, tensor: torch.Tensor) -> Storage:
        storage = tensor.untyped_storage()
        known = self._known.get(storage._cdata)
        if known is not None and known.address == storage.data_ptr():
            return known
        if len(self._known) >= self._sweep_at:
            self._known = {key: kept for key, kept in self._known.items() if kept.is_alive()}
            self._sweep_at = 1024 + 2 * len(self._known)
        self._generations += 1
        known = self._known[storage._cdata] = Storage(storage, self._generations % (1 << 32))
        return known
