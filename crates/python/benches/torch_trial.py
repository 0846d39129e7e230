"""Judges real models, healthy and with planted faults: `python torch_trial.py [--layers N] [--vocabulary N]`.

It needs torch and transformers, and downloads two models. It exits 1 for a false alarm or a miss.
"""

from __future__ import annotations

import argparse
import itertools
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import argtape
import torch
from planting import FAULTS, OtherDevice, Planted
from transformers import AutoModelForCausalLM, logging

MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
TOKENS = 24


def load(name: str, dtype: str, attention: str, layers: int, vocabulary: int) -> Any:
    model = AutoModelForCausalLM.from_pretrained(
        name, dtype=getattr(torch, dtype), attn_implementation=attention, num_hidden_layers=layers
    )
    model.resize_token_embeddings(vocabulary)
    return model.eval()


def record(model: Any, kernels: AbstractContextManager[Any], tape: Path, backward: bool) -> argtape.Capture:
    ids = torch.randint(model.config.vocab_size - 1, (1, TOKENS), generator=torch.Generator().manual_seed(0))
    model.zero_grad()
    with kernels, argtape.record(tape, force=True):
        loss = model(ids, labels=ids, use_cache=False).loss
        if backward:
            loss.backward()
    return argtape.open(tape)


def healthy(capture: argtape.Capture, title: str) -> bool:
    result = capture.replay()
    highest = max(task.ratio or 0 for task in result.tasks)
    print(f"  {title}: {result.counts}, highest ratio {highest:.2f}")
    if not result.passed:
        print(result)
    return result.passed


def trial(model: Any, tape: Path, every_operator: bool) -> int:
    """The number of false alarms and misses."""
    capture = record(model, nullcontext(), tape, backward=True)
    failures = int(not healthy(capture, "healthy") or bool(capture.check().findings))
    failures += not healthy(record(model, OtherDevice(), tape, backward=True), "other kernels")
    for fault in FAULTS:
        planted = Planted(fault)
        capture = record(model, planted, tape, fault.is_backward)
        assert planted.struck is not None, f"{fault.name} found no operator to strike"
        operator, call = planted.struck
        struck = capture.tasks(func=operator)[call]
        result = capture.replay() if every_operator else capture.replay(task=struck.id)
        is_named = [task.task for task in result.bad] == [struck.id]
        ratio = next(task.ratio for task in result.tasks if task.task == struck.id)
        shown = "" if ratio is None else f", ratio {ratio:.3g}"
        print(f"  {'named' if is_named else 'MISSED'}: {fault.name}: {operator} in {struck.module}{shown}")
        failures += not is_named
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--vocabulary", type=int, default=2048)
    parser.add_argument(
        "--quick", action="store_true", help="in a faulty run, judge only the struck operator"
    )
    options = parser.parse_args()
    # It would list every weight of the layers that are left out.
    logging.set_verbosity_error()
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for name, dtype, attention in itertools.product(MODELS, ("bfloat16", "float32"), ("eager", "sdpa")):
            print(f"{name}, {dtype}, {attention}", flush=True)
            model = load(name, dtype, attention, options.layers, options.vocabulary)
            failures += trial(model, Path(folder, "run.tape"), not options.quick)
    print(f"false alarms and misses: {failures}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
