"""`argtape.record`. Expected values come from torch itself, outside the recording."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import timeit
import warnings
import weakref
from pathlib import Path
from typing import Any, Callable

import argtape
import pytest
import torch
from conftest import run


def outputs(tape: Path, **filters: Any) -> list[argtape.Record]:
    return list(argtape.open(tape).records(stage="after", **filters))


def named(tape: Path) -> list[tuple[str, torch.Tensor]]:
    return [(record.arg, record.torch()) for record in outputs(tape) if record.arg]


def assert_names_hold(tape: Path, variables: dict[str, Any]) -> None:
    """Just these variables are named, each once, and each by its own value."""
    found = named(tape)
    assert sorted(name for name, _ in found) == sorted(variables)
    for name, value in found:
        assert torch.equal(value, variables[name]), name


def notes(tape: Path) -> list[str]:
    return list(argtape.open(tape).info().to_dict()["runs"][0]["notes"])


def script(folder: Path, source: str) -> subprocess.CompletedProcess[str]:
    (folder / "golden.py").write_text(source)
    command = [sys.executable, "golden.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False, timeout=300)


def test_an_operator_is_recorded_with_its_arguments_line_and_variable(tape: Path) -> None:
    a, b = torch.randn(3, 4).bfloat16(), torch.randn(3, 4).bfloat16()
    with argtape.record(tape):
        total = torch.add(a, b, alpha=0.5)
    line = sys._getframe().f_lineno - 1
    (task,) = argtape.open(tape).tasks()
    assert (task.kernel, task.source) == ("aten.add.Tensor", (__file__, line))
    first, second, alpha, result = task.records()
    assert [record.arg for record in task.records()] == ["self", "other", "alpha", "total"]
    assert (alpha.value, alpha.slot, result.slot, result.role) == (0.5, 3, 2, "output")
    for record, tensor in [(first, a), (second, b), (result, total)]:
        assert torch.equal(record.torch(), tensor)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_variable_names_only_the_result_that_it_gets(tape: Path, mode: Callable[[], Any]) -> None:
    q, k = torch.randn(2, 3, 4, 8), torch.randn(2, 3, 5, 8)
    model = torch.nn.Sequential(torch.nn.Linear(5, 6), torch.nn.ReLU(), torch.nn.Linear(6, 2))

    def silu(x: torch.Tensor) -> torch.Tensor:
        return x * x.sigmoid()

    with mode(), argtape.record(tape):
        scores = q @ k.mT
        weights = (scores - scores.amax(-1, keepdim=True)).exp().bfloat16().float()
        same = weights.neg().float().contiguous()
        sine, cosine = same.sin(), same.cos()
        top, where = scores.max(-1)
        least = scores.min(-1).indices
        order = scores.argsort()
        normed = torch.nn.functional.layer_norm(scores, (5,))
        gated = silu(normed + 1)
        logits = model(gated)
        table = torch.tensor([1.0, 2.0])
        number = logits.sum().item()
        rows = [scores.abs()]
        seconds = timeit.timeit(lambda: scores.tanh(), number=1)
    assert isinstance(number + seconds, float)
    assert len(rows) == 1
    expected = {"scores": scores, "weights": weights, "same": same, "sine": sine, "cosine": cosine}
    expected |= {"top": top, "where": where, "least": least, "order": order, "normed": normed}
    assert_names_hold(tape, expected | {"gated": gated, "logits": logits, "table": table})


def test_each_turn_of_a_loop_is_named(tape: Path) -> None:
    layers = [torch.nn.Linear(2, 2) for _ in range(3)]
    x = y = torch.ones(2, 2)
    with argtape.record(tape):
        for _ in range(3):
            x = x @ x
        for layer in layers:
            y = layer(y)
    found = named(tape)
    assert [name for name, _ in found] == list("xxxyyy")
    assert [int(value[0, 0]) for _, value in found[:3]] == [2, 8, 128]


def test_a_line_is_the_users_own_also_inside_torch_and_in_a_backward_pass(tape: Path) -> None:
    model, x = torch.nn.TransformerEncoderLayer(8, 2, 16), torch.randn(3, 2, 8)
    with argtape.record(tape):
        loss = model(x).sum()
        loss.backward()
    line = sys._getframe().f_lineno
    assert {task.source for task in argtape.open(tape).tasks()} == {
        (__file__, line - 2),
        (__file__, line - 1),
    }
    assert_names_hold(tape, {"loss": loss})


def test_a_change_in_place_is_recorded_before_and_after(tape: Path) -> None:
    x, out = torch.arange(6.0).view(2, 3), torch.zeros(2, 3)
    with argtape.record(tape):
        x[:, 1].mul_(10)
        torch.neg(x, out=out)
    before, after = argtape.open(tape).records(func="mul_", slot=0)
    assert (before.role, before.strides) == ("inout", (3,))
    assert (before.numpy().tolist(), after.numpy().tolist()) == ([1, 4], [10, 40])
    (negated,) = outputs(tape, func="neg")
    assert (negated.role, negated.arg) == ("output", None)
    assert torch.equal(negated.torch(), out)


def test_lineage_goes_through_views_to_the_operator_that_wrote_an_element(tape: Path) -> None:
    with argtape.record(tape):
        x = torch.ones(4, 3)
        x[2] *= 5
        x.T.exp()
    capture = argtape.open(tape)
    (exp,) = capture.tasks(func="exp")
    for element, writer in [((0, 1), "ones"), ((0, 2), "copy_")]:
        producers = capture.why(exp.id, 0, element=element).to_dict()["producers"]
        assert producers[0]["kernel"] == f"aten.{writer}.default"
    assert not capture.check().findings


def test_equal_contents_are_stored_once_and_views_store_nothing(tape: Path) -> None:
    weight = torch.randn(1024, 600)
    with argtape.record(tape):
        for _ in range(3):
            weight.view(-1).sum()
            weight.T[5:].unsqueeze(0).expand(2, -1, -1)
            weight.split(100, dim=1)
    assert weight.nbytes < tape.stat().st_size < 1.02 * weight.nbytes
    assert torch.equal(argtape.open(tape).records(func="sum", stage="before")[0].torch(), weight.view(-1))


def test_a_tensor_over_the_limit_keeps_its_shape_and_no_values(tape: Path) -> None:
    weight, x = torch.randn(64, 64).bfloat16(), torch.randn(2, 64)
    with argtape.record(tape, max_bytes=x.nbytes):
        y = x @ weight.float()
    (widened,) = outputs(tape, func="_to_copy")
    assert (widened.shape, widened.dtype, widened.payload) == ((64, 64), "float32", "none")
    assert_names_hold(tape, {"y": y})
    assert tape.stat().st_size < weight.nbytes
    assert notes(tape) == ["outputs without values, since they are larger than max_bytes=512: 1"]


def test_memory_that_nothing_wrote_is_not_kept(tape: Path) -> None:
    with argtape.record(tape):
        torch.empty(1000).fill_(1)
    tensors = [record for record in argtape.open(tape).records() if record.kind == "tensor"]
    assert [(record.stage, record.payload) for record in tensors] == [("after", "none"), ("after", "full")]


def test_every_dimension_is_kept_and_complex_numbers_are_pairs(tape: Path) -> None:
    deep = torch.randn(2, 3, 2, 1, 2, 3, 2)
    swapped, waves = deep.transpose(0, 2), torch.randn(3, dtype=torch.complex64)
    with argtape.record(tape):
        deep.neg()
        swapped.neg()
        waves.conj().exp()
    first, second = outputs(tape, func="neg")
    assert torch.equal(first.torch(), -deep)
    assert torch.equal(second.torch(), -swapped)
    assert torch.equal(outputs(tape, func="exp")[0].torch(), torch.view_as_real(waves.conj().exp()))


def test_an_operator_keeps_any_number_of_tensors(tape: Path) -> None:
    rows = [torch.full((2,), float(row)) for row in range(100)]
    with argtape.record(tape):
        stacked = torch.stack(rows)
        assert len(stacked.unbind()) == 100
    assert_names_hold(tape, {"stacked": stacked})
    assert len(argtape.open(tape).records(func="stack", stage="before")) == 100
    assert notes(tape) == []


def test_lists_keywords_and_other_values_are_kept(tape: Path) -> None:
    x = torch.ones(2, 3)
    with argtape.record(tape):
        x.sum([0, 1], dtype=torch.float64)
        torch.div(x, 2, rounding_mode="floor")
    plain = {record.arg: record.value for record in argtape.open(tape).records() if record.kind != "tensor"}
    assert plain == {"dim": "[0, 1]", "dtype": "torch.float64", "other": 2, "rounding_mode": "'floor'"}


def layered() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Sequential(torch.nn.Tanh(), torch.nn.ReLU()))


def test_an_operator_and_its_gradient_have_their_module(tape: Path) -> None:
    model, x = layered(), torch.ones(2, 3)
    with argtape.record(tape):
        model(x).sum().backward()
    modules = {task.kernel.split(".")[1]: task.module for task in argtape.open(tape).tasks()}
    expected = {"addmm": "0", "mm": "0", "tanh": "1.0", "tanh_backward": "1.0", "threshold_backward": "1.1"}
    assert {name: modules[name] for name in expected} == expected
    assert modules["ones_like"] is None


def test_filters_keep_some_modules_and_operators(tape: Path) -> None:
    model, x = layered(), torch.ones(2, 3)
    with argtape.record(tape, modules="1", operators=["tan*", "addmm"]):
        model(x)
    assert [task.kernel for task in argtape.open(tape).tasks()] == ["aten.tanh.default"]
    with pytest.warns(argtape.CaptureWarning, match="'atn'"), argtape.record(tape, modules="atn", force=True):
        model(x)


def test_fingerprints_are_small_and_tell_runs_apart(tape: Path) -> None:
    x = torch.randn(1 << 16)
    for name, factor in [("a", 2), ("b", 2), ("c", 3)]:
        with argtape.record(tape.with_name(name), fingerprint=True):
            x.abs() * factor
    capture = argtape.open(tape.with_name("a"))
    assert {record.payload for record in capture.records(stage="after")} == {"fingerprint"}
    assert capture.path.stat().st_size < 4096
    assert [capture.diff(tape.with_name(name)).equal for name in "bc"] == [True, False]


def test_a_weight_is_stored_once_and_never_stale(tape: Path) -> None:
    weight, x = torch.nn.Parameter(torch.randn(600, 1024)), torch.ones(1, 1024)
    shared, seen = weight.detach().numpy(), []
    with argtape.record(tape), torch.no_grad():
        for turn in range(6):
            if turn == 3:
                shared[5, 7] = 9
            seen.append(shared.copy())
            torch.nn.functional.linear(x, weight)
    kept = argtape.open(tape).records(func="mm", slot=1)
    assert [(record.numpy() == value.T).all() for record, value in zip(kept, seen)] == [True] * 6
    assert tape.stat().st_size < 1.6 * weight.nbytes


def test_each_rank_of_a_job_writes_into_one_folder(tape: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        with argtape.record(tape):
            torch.full((1,), rank)
    assert [(record.rank, record.numpy()[0]) for record in outputs(tape)] == [(0, 0), (1, 1)]


def freed() -> Any:
    tensor = torch.ones(1 << 20)
    tensor.untyped_storage().resize_(0)
    return torch.zeros_like(tensor).sum()


ODD: dict[str, Callable[[], Any]] = {
    "sparse": lambda: (torch.eye(3).to_sparse() * 2).to_dense(),
    "csr": lambda: torch.eye(3).to_sparse_csr() @ torch.ones(3, 2),
    "meta": lambda: torch.tensor(torch.ones(1 << 40, 2, device="meta").exp().shape),
    "quantized": lambda: torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8).dequantize(),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]).relu().unbind()[1],
    "jagged": lambda: torch.nested.nested_tensor(
        [torch.ones(2), torch.ones(3)], layout=torch.jagged
    ).values(),
    "fp8e5m2": lambda: torch.ones(3).to(torch.float8_e5m2).float(),
    "empty": lambda: torch.ones(0, 3).sum(0),
    "broadcast": lambda: torch.ones(1).expand(1 << 40)[:2] + 1,
    "negated": lambda: torch.ones(2, dtype=torch.complex64).conj().imag + 1,
    "resized": lambda: torch.ones(2).neg().resize_(100).fill_(3),
    "freed": freed,
    "vmap": lambda: torch.func.vmap(torch.func.grad(torch.sin))(torch.ones(3)),
    "forward ad": lambda: torch.func.jacfwd(torch.sin)(torch.ones(3)),
}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("kind", ODD)
def test_no_kind_of_tensor_breaks_the_program(tape: Path, kind: str) -> None:
    with argtape.record(tape):
        result = ODD[kind]()
    assert torch.equal(result, ODD[kind]())
    assert len(argtape.open(tape).tasks()) > 1
    assert not [note for note in notes(tape) if "raised" in note]


def test_training_gives_the_same_bits_and_random_state(tape: Path) -> None:
    def train() -> list[torch.Tensor]:
        torch.manual_seed(7)
        model = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.5)
        optimizer = torch.optim.Adam(model.parameters(), foreach=True)
        for _ in range(2):
            model(torch.randn(3, 2, 8)).square().sum().backward()
            optimizer.step()
        return [*model.parameters(), torch.get_rng_state()]

    with argtape.record(tape):
        recorded = train()
    assert all(map(torch.equal, recorded, train()))


def test_inference_mode_keeps_autocast_and_lazy_conjugates(tape: Path) -> None:
    a, waves = torch.randn(4, 4), torch.randn(8, dtype=torch.complex64)

    def infer() -> list[torch.Tensor]:
        with torch.inference_mode(), torch.autocast("cpu"):
            return [torch.tensordot(a, a, 1), torch.fft.hfft(waves)]

    with argtape.record(tape):
        recorded = infer()
    for found, expected in zip(recorded, infer()):
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_an_operator_that_takes_functions_is_one_task(tape: Path) -> None:
    x = torch.randn(3)
    with argtape.record(tape):
        (sine,) = torch.ops.higher_order.cond(torch.tensor(True), lambda x: (x.sin(),), lambda x: (x,), (x,))
    assert torch.equal(sine, x.sin())
    assert torch.equal(outputs(tape, func="cond")[0].torch(), sine)


def test_the_programs_locals_and_tensors_are_left_alone(tape: Path) -> None:
    def widen(a: torch.Tensor) -> list[str]:
        steps = locals()
        wide = a.double()
        wide.neg()
        return list(steps)

    with argtape.record(tape):
        assert widen(torch.ones(2)) == ["a"]
        doubled = torch.ones(2) * 2
        watched = weakref.ref(doubled)
        doubled.neg()
        del doubled
        assert watched() is None


def test_an_exception_passes_through_and_leaves_a_tape_that_opens(tape: Path) -> None:
    def golden() -> None:
        ones = torch.ones(2, 3)
        ones @ ones

    with pytest.raises(RuntimeError, match="cannot be multiplied"), argtape.record(tape):
        golden()
    capture = argtape.open(tape)
    assert [task.kernel for task in capture.tasks()] == ["aten.ones.default", "aten.mm.default"]
    assert capture.records(stage="after")[0].arg == "ones"
    assert notes(tape) == ["the run stopped: the recorded code raised RuntimeError"]


def test_an_exception_that_the_program_handles_is_no_finding(tape: Path) -> None:
    with argtape.record(tape), pytest.raises(RuntimeError):
        torch.ones(2, 3) @ torch.ones(2, 3)
    assert run("check", tape).returncode == 0


def test_a_file_is_replaced_only_when_asked(tape: Path) -> None:
    tape.write_text("mine")
    with pytest.raises(argtape.Error, match=r"run\.tape.*force=True"), argtape.record(tape):
        pytest.fail("the block ran")
    assert tape.read_text() == "mine"
    with argtape.record(tape, force=True):
        torch.ones(1)
    assert len(argtape.open(tape).tasks()) == 1


@pytest.mark.parametrize("limit", [-1, "32M", 1.5])
def test_a_limit_that_is_no_size_is_refused(tape: Path, limit: Any) -> None:
    with pytest.raises((TypeError, ValueError), match="max_bytes"), argtape.record(tape, max_bytes=limit):
        pass
    assert not tape.exists()


def test_a_full_disk_is_an_error_at_the_end_of_the_block() -> None:
    with pytest.raises(argtape.Error, match="No space"), argtape.record("/dev/full"):
        ones = torch.ones(1 << 20)
    assert ones.sum() == 1 << 20


def test_recordings_nest_but_not_on_one_path(tape: Path) -> None:
    inner = tape.with_name("inner.tape")
    with argtape.record(tape):
        a = torch.ones(2, 3)
        with argtape.record(inner):
            b = a.T.neg()
        with pytest.raises(argtape.Error, match="being written"), argtape.record(tape, force=True):
            pass
    assert [task.kernel.split(".")[1] for task in argtape.open(tape).tasks()] == ["ones", "permute", "neg"]
    assert_names_hold(tape, {"a": a, "b": b})
    assert_names_hold(inner, {"b": b})


def test_other_threads_and_forked_children_are_not_recorded(tape: Path) -> None:
    with argtape.record(tape), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        thread = threading.Thread(target=torch.zeros, args=(1,))
        thread.start()
        thread.join()
        child = os.fork()
        if child == 0:
            # More than the tape's queue holds.
            try:
                for value in range(1000):
                    torch.full((4096,), float(value))
            finally:
                os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        torch.ones(1)
    assert [task.kernel for task in argtape.open(tape).tasks()] == ["aten.ones.default"]


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_process_that_dies_leaves_all_up_to_its_last_operator(tmp_path: Path, is_inside: bool) -> None:
    source = f"""import os, argtape, torch
die = lambda *_: os.kill(os.getpid(), 9)
library = torch.library.Library("mine", "DEF")
library.define("die(Tensor x) -> Tensor")
library.impl("die", die, "CPU")
with argtape.record("dead.tape"):
    first = torch.arange(3)
    (torch.ops.mine.die if {is_inside} else die)(first.neg())
"""
    assert script(tmp_path, source).returncode == -9
    with pytest.warns(argtape.CaptureWarning):
        capture = argtape.open(tmp_path / "dead.tape")
    first, negated = capture.records(stage="after")
    assert (first.arg, negated.numpy().tolist()) == ("first", [0, -1, -2])
    blamed = [finding.details["kernel"] for finding in capture.check().findings if finding.task is not None]
    assert blamed == ["mine.die.default"] * is_inside


def test_recording_without_torch_says_so(tmp_path: Path) -> None:
    source = "import sys, argtape\nsys.modules['torch'] = None\nwith argtape.record('t'): pass"
    assert (
        script(tmp_path, source).stderr.splitlines()[-1].startswith("argtape.Error: torch tensors need torch")
    )
    assert not (tmp_path / "t").exists()
