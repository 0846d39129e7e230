"""Judging operators by torch. Faulty kernels run below the recorder, as a device's would."""

from __future__ import annotations

import json
import runpy
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Callable

import argtape
import pytest
import torch
import torch.nn.functional as F
from conftest import CHECKOUT, run
from planting import FAULTS, Fault, OtherDevice, Planted


class Block(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, is_fused: bool) -> None:
        super().__init__()
        self.is_fused = is_fused
        self.norm = torch.nn.LayerNorm(256)
        self.qkv = torch.nn.Linear(256, 48)
        self.up = torch.nn.Linear(16, 256)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (3 * self.qkv(self.norm(x))).view(1, -1, 3, 2, 8).permute(2, 0, 3, 1, 4)
        if self.is_fused:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            mask = torch.full((len(x), len(x)), torch.finfo(x.dtype).min, dtype=x.dtype).triu(1)
            mixed = F.dropout((q @ k.mT / 8**0.5 + mask).softmax(-1), 0.0) @ v
        return x + F.silu(self.up(mixed.transpose(1, 2).reshape(len(x), 16)))


def recorded(tape: Path, program: Callable[[], Any], kernels: Any = None) -> argtape.Capture:
    with kernels or nullcontext(), argtape.record(tape, force=True):
        program()
    return argtape.open(tape)


def training(dtype: torch.dtype, is_fused: bool) -> Callable[[], Any]:
    torch.manual_seed(0)
    layers = torch.nn.Embedding(20, 256), Block(is_fused), Block(is_fused), torch.nn.Linear(256, 20)
    model = torch.nn.Sequential(*layers).to(dtype)
    ids = torch.randint(19, (12,))
    return lambda: F.cross_entropy(model(ids), ids).backward()


def instead(operator: str, kernel: Callable[..., Any]) -> Planted:
    return Planted(Fault("", (operator,), kernel, call=0))


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kernels", [nullcontext, OtherDevice])
def test_a_healthy_model_is_clean(tape: Path, dtype: torch.dtype, is_fused: bool, kernels: Any) -> None:
    answer = recorded(tape, training(dtype, is_fused), kernels()).debug()
    assert answer.verdict == "clean", answer


@pytest.mark.parametrize(("dtype", "is_fused"), [(torch.float32, False), (torch.bfloat16, True)])
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_is_named_and_no_other(tape: Path, dtype: torch.dtype, is_fused: bool, fault: Fault) -> None:
    # The second product is too short to show a narrow sum.
    planted = Planted(fault._replace(call=0) if fault.operators[0] == "mm" else fault)
    capture = recorded(tape, training(dtype, is_fused), planted)
    assert planted.struck is not None
    operator, call = planted.struck
    answer = capture.debug()
    assert [cause.task for cause in answer.causes] == [capture.tasks(func=operator)[call].id], answer
    assert answer.causes[0].kind == "kernel"


def test_the_command_gives_the_module_the_line_and_the_region(tape: Path) -> None:
    def kernel(func: Any, *args: Any) -> Any:
        result = func(*args)
        result[32:48, 16:32] *= 1.03
        return result

    model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(64, 512, bias=False)).bfloat16()
    x = torch.randn(512, 64).bfloat16()
    recorded(tape, lambda: model(x), instead("mm", kernel))
    line = sys._getframe().f_lineno - 1
    done = run("debug", tape, "--json", "-o", tape.with_name("page.html"))
    first = json.loads(done.stdout)["first"]
    assert (done.returncode, first["kernel"], first["module"]) == (1, "aten.mm.default", "1")
    assert first["source"] == {"file": __file__, "line": line}
    assert first["region"] == [[32, 48], [16, 32]]
    assert first["overall_ratio"] < 3 < first["ratio"]
    assert "times that of rounding in [32:48, 16:32]" in tape.with_name("page.html").read_text()


def test_the_example_prints_what_its_page_shows(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    shutil.copy(CHECKOUT / "crates/python/examples/model_is_off.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    runpy.run_path("model_is_off.py")
    shown = (CHECKOUT / "docs/torch.md").read_text().split("$ argtape debug run.tape\n")[1].split("```")[0]
    printed = " ".join(str(argtape.open("run.tape").debug()).split())
    for part in shown.split("..."):
        assert " ".join(part.split()) in printed


def convolutions() -> None:
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.MaxPool2d(2), torch.nn.GELU()
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for _ in range(2):
        model(torch.arange(384.0).sin().view(2, 3, 8, 8)).square().mean().backward()
        optimizer.step()


def inference() -> None:
    with torch.inference_mode(), torch.autocast("cpu"):
        x = F.linear(RAMP.view(10, 100).T.reshape(10, 100), RAMP.view(10, 100))
        F.dropout(x.T, 0.5, training=False).contiguous().to(torch.float16).softmax(0)


def changed_by_numpy() -> None:
    x = torch.zeros(4)
    x.numpy()[1] = 5
    x.exp()


def filled_in_part() -> None:
    cache = torch.empty(4, 8)
    cache.numpy().fill(float("nan"))
    cache.index_copy_(0, torch.tensor([0]), RAMP[None, :8])
    cache[1] = RAMP[:8]
    cache[:2].softmax(-1)


RAMP = torch.linspace(-6, 6, 1000)
HEALTHY: dict[str, Callable[[], Any]] = {
    "uninitialised": lambda: torch.empty(5).fill_(2).add_(torch.empty_like(RAMP[:5]).copy_(RAMP[:5])),
    "nothing dropped": lambda: torch.native_dropout(RAMP, 0.0, True),
    "overflow": lambda: (RAMP.half() * 2e4).float().exp(),
    "cancellation": lambda: (RAMP * 1e4).sum() + RAMP.bfloat16().cumsum(0) + F.gelu(RAMP.bfloat16()),
    "a scalar that is rounded": lambda: torch.tensor([0.1]).bfloat16() > 0.1,
    "complex": lambda: torch.fft.fft(torch.polar(RAMP.abs(), RAMP) * 2j).abs(),
    "indices": lambda: RAMP.view(10, 100)[:, torch.tensor([3, 1])].topk(2).indices.cumsum(0) // 2,
    "an argument for the result": lambda: torch.cat([RAMP, RAMP], out=torch.empty(0)).double().sin(),
    "eight bits": lambda: RAMP.to(torch.float8_e4m3fn).float().to(torch.int8),
    "a factorisation on the way": lambda: torch.linalg.solve(RAMP[:9].view(3, 3).cos().T, RAMP[:3]),
    "memory that is filled in part": filled_in_part,
    "convolutions": convolutions,
    "inference": inference,
    "changed by numpy": changed_by_numpy,
}


@pytest.mark.parametrize("kind", HEALTHY)
def test_a_healthy_program_raises_no_alarm(tape: Path, kind: str) -> None:
    capture = recorded(tape, HEALTHY[kind])
    result = capture.replay()
    assert not result.bad, result
    # Only the first weights are random.
    assert {task.kernel for task in result.tasks if task.reason and "uninitialised" not in task.reason} <= {
        "aten.uniform_.default"
    }, result
    assert not capture.check().findings


@pytest.mark.parametrize(("index", "passes"), [(3, True), (2, False), (9, False)])
def test_an_index_may_point_at_any_of_equal_values(tape: Path, index: int, passes: bool) -> None:
    x = torch.tensor([1.0, 7.0, 6.99, 7.0])
    assert (
        recorded(tape, x.argmax, instead("argmax", lambda *_: torch.tensor(index))).replay().passed == passes
    )


@pytest.mark.parametrize(("indices", "passes"), [([3, 1], True), ([1, 1], False)])
def test_the_top_values_are_each_taken_once(tape: Path, indices: list[int], passes: bool) -> None:
    x = torch.tensor([1.0, 7.0, 6.99, 7.0])
    kernel = instead("topk", lambda *_: (x[indices], torch.tensor(indices)))
    assert recorded(tape, lambda: x.topk(2), kernel).replay().passed == passes


def test_an_infinity_is_a_fault_only_where_the_value_fits(tape: Path) -> None:
    x = torch.tensor([300.0, 200.0]).half()
    (bad,) = recorded(tape, lambda: x * x, instead("mul", lambda *_: x * torch.inf)).replay().bad
    assert "1 of 2 elements wrong; first: [1] is Inf" in str(bad.reason)


def test_attention_without_a_kernel_for_the_cpu_is_judged_by_its_maths(tape: Path) -> None:
    q, k, v = torch.randn(3, 1, 2, 6, 8).bfloat16()
    for scale, passes in [(0.3, True), (0.33, False)]:
        output = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale)
        name = "_scaled_dot_product_efficient_attention"
        kernel = instead(name, lambda *_, output=output, **__: (output, *torch.zeros(3, 1)))
        call = lambda name=name: getattr(torch.ops.aten, name)(q, k, v, None, False, 0.0, True, scale=0.3)  # noqa: E731
        result = recorded(tape, call, kernel).replay()
        assert (result.passed, len(result.bad)) == (passes, not passes), result


def test_a_random_operator_is_listed_and_the_random_state_is_kept(tape: Path) -> None:
    capture = recorded(tape, lambda: F.dropout(RAMP, 0.5))
    state = torch.get_rng_state()
    answer = capture.debug()
    assert torch.equal(state, torch.get_rng_state())
    assert answer.verdict == "unchecked"
    assert "it draws random numbers: aten.bernoulli_.float" in str(answer)
    assert capture.replay(func="mul").passed


def test_the_callers_modes_do_not_reach_the_judge(tape: Path) -> None:
    capture = recorded(tape, lambda: torch.ones(4, 64).cumsum(1).sin() @ torch.ones(64, 4))
    with torch.device("meta"), torch.autocast("cpu"), instead("sin", lambda _, x: x):
        assert capture.replay().passed
        assert torch.ones(1).is_meta


CALLS: list[torch.Tensor] = []


def _scale(x: torch.Tensor, factors: list[float]) -> torch.Tensor:
    CALLS.append(x)
    return x * factors[0]


torch.library.custom_op(
    "mine::scale", _scale, mutates_args=(), schema="(Tensor x, float[] factors) -> Tensor"
)


def test_a_custom_operator_runs_only_as_its_reference(tape: Path) -> None:
    capture = recorded(tape, lambda: torch.ops.mine.scale(RAMP.bfloat16(), [0.3, 0.33]))
    CALLS.clear()
    assert capture.debug().verdict == "unchecked"
    assert not CALLS
    assert capture.debug(reference={"scale": lambda x, factors: x * factors[0]}).verdict == "clean"
    (bad,) = capture.verify({"mine.scale": lambda x, factors: x * factors[1]}).bad
    assert bad.kernel == "mine.scale.default"
    with pytest.raises(argtape.NotCheckedError, match="ZeroDivisionError"):
        capture.replay(reference={"scale": lambda *_: 1 / 0}).raise_if_bad()
    tape.with_name("maths.py").write_text("def scale(x, factors):\n    return x * factors[0]\n")
    assert run("replay", tape, "--reference", tape.with_name("maths.py")).returncode == 0


def test_a_tolerance_replaces_the_ratio(tape: Path) -> None:
    capture = recorded(tape, RAMP.exp, instead("exp", lambda func, x: func(x) * 1.001))
    assert [capture.replay(rtol=rtol).passed for rtol in (None, 1e-4, 1e-2)] == [False, False, True]


def test_a_tensor_without_values_is_no_pass(tape: Path) -> None:
    with argtape.record(tape, max_bytes=100):
        RAMP.sum().exp()
    assert argtape.open(tape).replay().counts["not-replayable"] == 1
    assert argtape.open(tape).debug().verdict == "unchecked"


@pytest.mark.parametrize(
    "name",
    ["healthy-fp32", "healthy-bf16", "bug-mask-slice", "bug-softmax-scale", "bug-matmul-tail", "bug-nan"],
)
def test_msprobes_dumps_get_their_known_answers(dumps: Path, name: str) -> None:
    faulty = {
        "bug-softmax-scale": ["Functional.softmax.1.forward"],
        "bug-matmul-tail": ["Functional.linear.3.forward"],
        "bug-nan": ["Functional.layer_norm.2.forward"],
    }.get(name, [])
    answer = argtape.open(dumps.with_name("msprobe") / name).debug()
    assert [cause.details["label"] for cause in answer.causes] == faulty, answer
    assert (answer.verdict, answer.suspects) == ("found" if faulty else "clean", [])


@pytest.mark.parametrize(
    "name",
    [
        *("Torch.save", "Torch.load", "Torch.from_file", "Aten.save", "Aten.from_file", "Torch.hub.load"),
        *("Tensor.apply_", "Tensor.map_", "Tensor.type", "Tensor.__class__", "Tensor.__reduce_ex__"),
        *("Functional.torch", "Functional.__builtins__", "Torch.compile", "NPU.npu_rms_norm", "Aten._print"),
    ],
)
def test_a_dump_cannot_name_anything_but_an_operator(dumps: Path, tmp_path: Path, name: str) -> None:
    folder = shutil.copytree(dumps.with_name("msprobe") / "healthy-bf16", tmp_path / "dump")
    (index,) = folder.rglob("dump.json")
    index.write_text(index.read_text().replace('"Functional.gelu.0.forward"', f'"{name}.0.forward"'))
    (task,) = [task for task in argtape.open(folder).replay(func=name).tasks if task.kernel == name]
    assert "not one of torch's own operators" in str(task.reason)


@pytest.mark.parametrize(
    "text",
    ["__import__('os')", "torch.load('x')", "torch.nn", "().__class__", "9**9**9", "[" * 9999, "f'{1}'"],
)
def test_a_literal_is_never_evaluated(text: str) -> None:
    from argtape._literals import UndescribedError, parse

    with pytest.raises(UndescribedError):
        parse(text)
