"""Judging calls of torch's Python API, in dumps that are written here in msprobe's layout."""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from typing import Any, Callable

import argtape
import pytest
import torch
import torch.nn.functional as F

X = torch.linspace(-2, 3, 16).sin().view(4, 4)
GRADIENT = torch.linspace(1, 9, 16).cos().view(4, 4)


def dumped(folder: Path, entries: dict[str, tuple[list[Any], list[Any]]]) -> argtape.Capture:
    """Each entry has its arguments and its results."""
    tensors = folder / "step0/proc1/dump_tensor_data"
    tensors.mkdir(parents=True)
    numbers = itertools.count()

    def node(value: Any) -> Any:
        if not torch.is_tensor(value):
            return None if value is None else {"type": type(value).__name__, "value": value}
        name = f"{next(numbers)}.pt"
        torch.save(value.detach().contiguous().clone(), tensors / name)
        return {"type": "torch.Tensor", "dtype": str(value.dtype), "shape": value.shape, "data_name": name}

    data = {}
    for label, (arguments, results) in entries.items():
        key = "input" if label.endswith("backward") else "input_args"
        data[label] = {key: [node(it) for it in arguments], "output": [node(it) for it in results]}
    document = {"task": "tensor", "level": "L1", "framework": "pytorch", "data": data}
    tensors.with_name("dump.json").write_text(json.dumps(document))
    return argtape.open(folder)


def both_passes(
    folder: Path, name: str, call: Callable[..., Any], arguments: list[Any], factor: float = 1
) -> argtape.Capture:
    """msprobe records what the result's own node gives, here times `factor`."""
    before = [it.detach().clone() if torch.is_tensor(it) else it for it in arguments]
    result = call(*arguments)
    given: list[Any] = []
    result.grad_fn.register_hook(lambda gradients, _: given.extend(gradients))
    incoming = GRADIENT.repeat([length // 4 for length in result.shape]).to(result.dtype)
    result.backward(incoming)
    gradients = [None if it is None else it * factor for it in given]
    entries = {
        f"{name}.0.forward": (before, [result]),
        f"{name}.0.backward": ([incoming], gradients),
    }
    return dumped(folder, entries)


def leaf() -> torch.Tensor:
    return X.clone().requires_grad_()


@pytest.mark.parametrize("factor", [1, 1.01])
def test_running_statistics_get_no_gradient(tmp_path: Path, factor: float) -> None:
    arguments = [leaf(), torch.zeros(4), torch.ones(4), leaf()[0], leaf()[1], True]
    result = both_passes(tmp_path, "Functional.batch_norm", F.batch_norm, arguments, factor).replay()
    assert (len(result.tasks), result.passed, len(result.bad)) == (2, factor == 1, factor != 1), result


def test_a_call_that_returns_its_input_is_not_blamed_for_the_node_before(tmp_path: Path) -> None:
    result = both_passes(tmp_path, "Functional.dropout", F.dropout, [leaf().softmax(-1), 0.1, False]).replay()
    assert result.passed, result


def test_a_view_that_is_changed_in_place_is_not_blamed_for_its_base(tmp_path: Path) -> None:
    result = both_passes(tmp_path, "Functional.relu", F.relu, [leaf().clone().T, True]).replay()
    assert result.passed, result


def test_a_gradient_that_is_only_passed_on_can_be_wrong(tmp_path: Path) -> None:
    entries = {"Torch.relu.0.forward": ([X], [X.relu()]), "Torch.relu.0.backward": ([GRADIENT], [GRADIENT])}
    assert [task.kernel for task in dumped(tmp_path, entries).replay().bad] == ["Torch.relu.backward"]


@pytest.mark.parametrize("name", ["sigmoid", "tanh"])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "equal"), (1.3, "differs")])
def test_a_gradient_of_a_saturated_function_differs_only_if_it_is_wrong(
    tmp_path: Path, name: str, factor: float, verdict: str
) -> None:
    x = 10 * torch.randn(64, 128, generator=torch.Generator().manual_seed(0))
    call = getattr(torch, name)
    narrow = both_passes(tmp_path / "a", f"Torch.{name}", call, [x.bfloat16().requires_grad_()], factor)
    diff = narrow.diff(both_passes(tmp_path / "b", f"Torch.{name}", call, [x.requires_grad_()]))
    assert diff.verdict == verdict, diff


def test_a_name_may_be_that_of_a_function_of_linalg(tmp_path: Path) -> None:
    entries = {
        "Torch.norm.0.forward": ([X, 2], [torch.norm(X, 2)]),
        "Torch.norm.1.forward": ([X, 2], [torch.linalg.norm(X, 2)]),
        "Torch.vector_norm.0.forward": ([X], [torch.linalg.vector_norm(X)]),
        "Torch.norm.2.forward": ([X, 2], [2 * torch.norm(X, 2)]),
    }
    result = dumped(tmp_path, entries).replay()
    assert [task.verdict in ("exact", "close") for task in result.tasks] == [True, True, True, False], result


@pytest.mark.parametrize(("diagonal", "passes"), [(0, True), (1, False)])
def test_a_mask_may_come_from_vmap(tmp_path: Path, diagonal: int, passes: bool) -> None:
    positions, mask = torch.arange(5), torch.ones(5, 5, dtype=torch.bool).tril(diagonal)
    assert (
        dumped(tmp_path, {"Tensor.__le__.0.forward": ([positions, positions], [mask])}).replay().passed
        == passes
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Torch.zeros", [10**6, 10**6]),
        ("Torch.eye", [10**6]),
        ("Torch.arange", [0, 1, 1e-12]),
        ("Tensor.repeat", [X, 10**5, 10**5]),
        ("Torch.bincount", [torch.arange(3), None, 10**12]),
    ],
)
def test_a_size_that_would_exhaust_memory_is_refused(tmp_path: Path, name: str, arguments: list[Any]) -> None:
    (task,) = dumped(tmp_path, {f"{name}.0.forward": (arguments, [X])}).replay().tasks
    assert (task.verdict, "too large" in str(task.reason)) == ("unchecked", True), task
