from __future__ import annotations

from pathlib import Path
from typing import Any, Callable

import argtape
import numpy as np
import pytest
import torch
from conftest import must_run


def axpy(x: Any, y: Any, scale: float, *_: Any) -> Any:
    return y + scale * x, x.sum(1)


@pytest.fixture
def capture(small: Path) -> argtape.Capture:
    return argtape.open(small / "full.tape")


def test_a_reference_gets_its_own_gathered_arrays_and_plain_scalars(capture: argtape.Capture) -> None:
    seen = []

    def spoiling(x: Any, y: Any, *scalars: Any) -> Any:
        seen.append((x.tolist(), y.tolist(), [(type(scalar), scalar) for scalar in scalars]))
        y += 0.5 * x
        x[:] = 99
        return y

    assert capture.verify({"AXPY": spoiling}).counts == {"exact": 2}
    x, scalars = [[1, 3, 5], [2, 4, 6]], [(float, 0.5), (int, -3), (bool, True)]
    assert seen == [(x, [[0, 0, 0], [0, 0, 1]], scalars), (x, [[0.5, 1.5, 2.5], [1, 2, 4]], scalars)]


@pytest.mark.parametrize(
    ("form", "slot"),
    [
        (lambda y, rows: y, 1),
        (lambda y, rows: (y, rows), 1),
        (lambda y, rows: [None, rows], 2),
        (lambda y, rows: (None, rows[:, None]), 2),
        (lambda y, rows: {np.int64(2): rows, 1: None}, 2),
        (lambda y, rows: y.tolist(), 1),
        (lambda y, rows: np.asfortranarray(y, ">f8"), 1),
    ],
)
def test_each_form_of_answer_is_judged(capture: argtape.Capture, form: Callable[..., Any], slot: int) -> None:
    assert capture.verify({0: lambda *args: form(*axpy(*args))}).counts == {"exact": 2}
    result = capture.verify({0: lambda *args: form(*(output + 1 for output in axpy(*args)))})
    assert [(task.task, task.slot) for task in result.bad] == [(0, slot), (1, slot)]
    assert not result
    with pytest.raises(argtape.BadTaskError, match="First bad: task 0x0, axpy"):
        result.raise_if_bad()


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError: division by zero (test_verify.py:"),
        (lambda x, *_: x.T, "shape [3, 2] for slot 1"),
        (lambda x, *_: {0: x}, "outputs are slots [1, 2]"),
        (lambda x, *_: (x, x, x), "3 outputs"),
        (lambda *_: "text", "not str"),
        (lambda x, *_: x * 1j, "complex64 cannot be compared"),
        (lambda x: x, "every input, in-out and scalar"),
        (lambda x, *_: x.float(), "framework"),
    ],
)
def test_a_failed_reference_is_not_the_kernels_fault(
    capture: argtape.Capture, reference: Callable[..., Any], words: str
) -> None:
    result = capture.verify({0: reference, 1: lambda wide: wide})
    assert (result.first_bad, result.counts) == (None, {"exact": 1, "not-replayable": 2})
    assert [task.task for task in result.reference_errors] == [0, 1]
    assert words in str(result)
    with pytest.raises(argtape.NotCheckedError, match="task 0x0"):
        result.raise_if_bad()


def test_the_references_traceback_is_kept(capture: argtape.Capture) -> None:
    with pytest.raises(argtape.NotCheckedError) as raised:
        capture.verify({0: lambda *_: 1 / 0}).raise_if_bad()
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_checking_nothing_is_no_pass(capture: argtape.Capture, small: Path) -> None:
    silent = capture.verify({0: lambda *_: None})
    bare = argtape.open(small / "bare.tape").verify({0: axpy})
    assert (silent.counts, bare.counts) == ({"unchecked": 2}, {"not-replayable": 2})
    for result in [silent, bare, capture.verify({77: axpy})]:
        with pytest.raises(argtape.NotCheckedError):
            result.raise_if_bad()


def test_what_is_left_of_a_cut_tape_is_no_pass(small: Path, tmp_path: Path) -> None:
    (tmp_path / "cut.tape").write_bytes((small / "full.tape").read_bytes()[:-1])
    with pytest.warns(argtape.CaptureWarning, match="cut.tape"):
        result = argtape.open(tmp_path / "cut.tape").verify({0: lambda x, y, scale, *_: y + scale * x})
    assert (result.counts, result.passed) == ({"exact": 2}, False)
    with pytest.raises(argtape.NotCheckedError, match="damaged"):
        result.raise_if_bad()


def test_a_wider_answer_is_rounded_as_the_kernel_rounds(capture: argtape.Capture) -> None:
    def counts(reference: Callable[..., Any], exact: bool = False) -> dict[str, int]:
        return capture.verify({1: reference}, exact=exact).counts

    assert counts(lambda wide: wide, exact=True) == {"exact": 1}
    assert counts(lambda wide: wide.astype("f8")) == {"exact": 1}
    # The last element lies on a tie, and this tips it the other way.
    assert counts(lambda wide: wide * np.float32(1.000001)) == {"close": 1}
    assert counts(lambda wide: wide * np.float32(1.000001), exact=True) == {"differs": 1}
    # Further from the tie, only a tolerance of the user's own calls the last place a difference.
    assert capture.verify({1: lambda wide: wide * np.float32(1.0001)}, rtol=1e-5).counts == {"differs": 1}
    assert counts(lambda wide: wide * np.float32(1.1)) == {"differs": 1}


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_every_dtype_goes_there_and_back(capture: argtape.Capture, framework: Any) -> None:
    result = capture.verify({"keep": lambda *tensors: tensors}, framework=framework, exact=True)
    assert result.counts == {"exact": 1}, result


def test_torch_answers_may_be_strided_or_part_of_a_graph(capture: argtape.Capture) -> None:

    def learning(x: Any, y: Any, scale: float, *_: Any) -> Any:
        return (y.T + scale * x.requires_grad_().T).T, x.sum(1).to(torch.bfloat16)

    assert capture.verify({0: learning}, framework="torch").counts == {"exact": 2}


def test_rules_filters_and_overrides_are_those_of_replay(capture: argtape.Capture) -> None:
    off = {0: lambda x, y, scale, *_: (y + scale * x, x.sum(1) + 0.01)}
    assert capture.verify(off).counts == {"differs": 2}
    assert capture.verify(off, atol=0.1).counts == {"close": 2}
    assert capture.verify(off, compare="axpy:2=allclose(atol=0.1)").counts == {"close": 2}
    assert capture.verify(off, ignore=["axpy:2"]).counts == {"exact": 2}
    assert capture.verify(off, slot=1, task="0x1").counts == {"exact": 1}
    assert capture.verify(off, shard="0/2").counts == {"differs": 1}
    assert capture.verify({0: axpy}, set_arg={3: 0.25}).counts == {"differs": 2}
    assert capture.verify({0: axpy}, set_arg={0: np.zeros((2, 3), "f4")}).counts == {"differs": 2}


@pytest.mark.parametrize(
    ("references", "options", "error", "words"),
    [
        ({"axpi": axpy}, {}, argtape.Error, "its kernels are .*axpy"),
        ({}, {}, ValueError, "no reference"),
        ({0: 5}, {}, TypeError, "not a function"),
        ({0.5: axpy}, {}, TypeError, "an int or a str"),
        ({0: axpy}, {"framework": "jax"}, ValueError, "jax"),
        ({0: axpy}, {"rtoll": 1}, TypeError, "rtoll"),
        ({0: axpy}, {"rtol": -1}, argtape.Error, "rtol"),
        ({0: axpy}, {"task": []}, ValueError, "task is empty"),
        ({0: axpy}, {"stage": "during"}, ValueError, "during"),
    ],
)
def test_wrong_usage_is_refused(
    capture: argtape.Capture, references: Any, options: Any, error: type[Exception], words: str
) -> None:
    with pytest.raises(error, match=words):
        capture.verify(references, **options)


def test_inputs_supply_what_was_not_recorded_and_no_task_wrote(small: Path, tmp_path: Path) -> None:
    run = ["run", small / "scene.toml", "-o", "some.tape", "--dump-args=3", "--dump-args-payload-slot=1"]
    must_run(*run, cwd=tmp_path)
    capture = argtape.open(tmp_path / "some.tape")
    assert capture.verify({"axpy": axpy}, slot="y").counts == {"not-replayable": 2}

    x = torch.arange(1.0, 7.0).reshape(3, 2)
    torch.save(x, tmp_path / "other_name.pt")
    for inputs in ({"x": x, "length": 3}, tmp_path / "other_name.pt"):
        assert capture.verify({"axpy": axpy}, slot="y", inputs=inputs).counts == {"exact": 2}
