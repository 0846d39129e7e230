"""References for simpler's real dumps, written from their maths."""

from __future__ import annotations

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import argtape
import pytest
from conftest import CHECKOUT

EXAMPLE = CHECKOUT / "crates/python/examples/paged_attention.py"


def run_example(dump: Path, is_bad: bool) -> Any:
    """The example's `result`. It ends by raising if that is bad."""
    names: dict[str, Any] = {}
    ending = pytest.raises(argtape.BadTaskError) if is_bad else nullcontext()
    with mock.patch.object(sys, "argv", ["example", str(dump)]), ending:
        exec(EXAMPLE.read_text(), names)
    return names["result"]


def test_the_example_names_exactly_the_faulty_tasks(dumps: Path, capsys: pytest.CaptureFixture[str]) -> None:
    result = run_example(dumps / "pa-bug", is_bad=True)
    assert [(task.task, task.slot) for task in result.bad] == [(0x200000019, 1), (0x20000003D, 1)]
    assert result.counts["exact"] + result.counts["close"] == 62
    assert capsys.readouterr().out.startswith("First bad: task 0x200000019, SF (func 1), slot 1")


@pytest.mark.parametrize("name", ["pa-good", "pa-good-2"])
def test_the_example_passes_good_runs(dumps: Path, name: str) -> None:
    result = run_example(dumps / name, is_bad=False)
    assert (result.passed, len(result.tasks), result.skipped) == (True, 64, 0)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_tasks_that_pass_a_nan_on_are_not_blamed(dumps: Path) -> None:
    assert [task.task for task in run_example(dumps / "pa-nan", is_bad=True).bad] == [0x200000028]


def test_the_page_shows_the_example_as_it_is() -> None:
    assert f"```python\n{EXAMPLE.read_text()}```" in (CHECKOUT / "docs/python.md").read_text()
    assert len(EXAMPLE.read_text().splitlines()) < 30


def test_torch_references_clear_the_products_and_find_the_infinity(dumps: Path) -> None:
    references = {"QK": lambda q, k: q.float() @ k.float().T, 2: lambda p, v: p.float() @ v.float()}
    result = argtape.open(dumps / "pa-bug").verify(references, framework="torch")
    result.raise_if_bad()
    assert (len(result.tasks), result.skipped) == (32, 32)
    first = argtape.open(dumps / "pa-nan").verify(references, framework="torch").first_bad
    assert first is not None
    assert (first.task, first.slot) == (0x200000028, 2)


def test_each_kernel_of_a_mixed_task_has_its_own_reference(dumps: Path) -> None:
    capture = argtape.open(dumps / "mixed")

    def product(a: Any, b: Any, *_: Any) -> Any:
        return a.reshape(128, 128) @ b.reshape(128, 128)

    references: dict[int, Any] = {0: product, 1: lambda *a: {5: a[2] + a[3]}, 2: lambda *a: {8: a[4] * a[5]}}
    result = capture.verify(references, rtol=1e-3, atol=1e-3)
    assert (result.passed, len(result.tasks), result.skipped) == (True, 6, 4)
    wrong = capture.verify({**references, 2: lambda *a: {8: a[4] * a[5] + 1}}, rtol=1e-3, atol=1e-3)
    assert [(task.func, task.slot) for task in wrong.bad] == [((0, 1, 2), 8)] * 2
    twice = capture.verify({0: product, 1: lambda a, *_: a})
    assert "two references returned slot 2" in str(twice.reference_errors)


def test_a_rounded_scalar_does_not_blame_the_kernel(dumps: Path) -> None:
    result = argtape.open(dumps / "hazards").verify({1: lambda a, scale: a * scale}, exact=True)
    assert not result.bad
    assert not result.reference_errors
    assert "six digits" in str(result)
    assert result.tasks[-1].verdict == "exact"


def test_every_record_is_listed(dumps: Path) -> None:
    for name in ["strided", "spmd-mix", "scalars"]:
        manifest = json.loads((dumps / name / "args_dump/args_dump.json").read_text())
        records = argtape.open(dumps / name).records()
        assert len(records) == len(manifest["args"])
        assert all(record.numpy().shape == record.shape for record in records if record.kind == "tensor")
