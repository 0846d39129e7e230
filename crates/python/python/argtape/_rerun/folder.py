"""A failed test's folder. It has the layout of pypto's build folders, which every command opens."""

from __future__ import annotations

import itertools
import pprint
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._capture import open as open_capture
from .._record import record

DUMP = "dfx_outputs"
LOG = "second-run.log"


def create(root: Path, test: str) -> Path:
    """A new folder, named by the test and the time."""
    if not root.exists():
        root.mkdir(parents=True, exist_ok=True)
        (root / ".gitignore").write_text("*\n")
    name = re.sub(r"[^A-Za-z0-9]+", "_", test)[:80].strip("_")
    stem = f"{name}_{time.strftime('%Y%m%d_%H%M%S')}"
    for count in itertools.count(1):
        folder = root / (stem if count == 1 else f"{stem}_{count}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def empty_dump(folder: Path) -> Path:
    """Makes room for a run's dump. Of a test's several runs the last is kept, since that one failed."""
    dump = folder / DUMP
    if dump.exists():
        shutil.rmtree(dump)
    dump.mkdir()
    return dump


def has_dump(folder: Path) -> bool:
    return any((folder / DUMP).rglob("args_dump.json"))


def save_tensors(folder: Path, side: str, tensors: Mapping[str, Any]) -> None:
    """Writes `data/in` or `data/out`."""
    import torch

    data = folder / "data" / side
    if data.exists():
        shutil.rmtree(data)
    for name, tensor in tensors.items():
        data.mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"^\.|[^\w.]", "_", name)[:60]
        while (data / f"{stem}.pt").exists():
            stem += "_"
        # torch saves all the storage of a view.
        is_view = tensor.untyped_storage().nbytes() > tensor.numel() * tensor.element_size()
        torch.save(tensor.clone() if is_view else tensor, data / f"{stem}.pt")


def save_kernels(folder: Path, kernels: list[dict[str, Any]], runtime: str | None) -> None:
    text = f"KERNELS = {pprint.pformat(kernels, width=10_000, sort_dicts=False)}\n"
    if runtime is not None:
        text += f"RUNTIME_CONFIG = {{'runtime': {runtime!r}}}\n"
    (folder / "kernel_config.py").write_text(text, "utf-8")


@contextmanager
def recording_steps(folder: Path) -> Iterator[None]:
    """Keeps the golden's steps, unless it raises or runs no torch operator."""
    tape = folder / "steps.tape"
    has_steps = False
    try:
        with record(tape, force=True):
            yield
        with open_capture(tape) as steps:
            has_steps = len(steps.tasks()) > 0
    finally:
        if not has_steps:
            tape.unlink(missing_ok=True)
