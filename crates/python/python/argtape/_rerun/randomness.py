"""Gives a second run the random inputs of the first, whose generators are read but never seeded."""

from __future__ import annotations

import importlib.util
import random
import sys

from .job import RandomState


def state() -> RandomState:
    found: RandomState = {"random": random.getstate()}
    if "torch" in sys.modules:
        found["torch"] = bytes(sys.modules["torch"].get_rng_state().tolist()).hex()
    if "numpy" in sys.modules:
        name, key, *rest = sys.modules["numpy"].random.get_state()
        found["numpy"] = [name, key.tolist(), *rest]
    return found


def restore(saved: RandomState) -> None:
    if "random" in saved:
        version, words, gauss = saved["random"]
        random.setstate((version, tuple(words), gauss))
    if "torch" in saved:
        import torch

        torch.set_rng_state(torch.tensor(list(bytes.fromhex(saved["torch"])), dtype=torch.uint8))
    if "numpy" in saved:
        import numpy as np

        np.random.set_state(tuple(saved["numpy"]))


def seed() -> None:
    """For what is drawn before the test begins, where the first run's state is not known."""
    import numpy as np

    random.seed(0)
    np.random.seed(0)
    if importlib.util.find_spec("torch") is not None:
        import torch

        torch.manual_seed(0)
