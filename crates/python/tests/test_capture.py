from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import argtape
import numpy as np
import pytest
import torch
from conftest import VALUES, run


def test_tasks_and_records_are_listed_and_filtered(small: Path) -> None:
    capture = argtape.open(small / "full.tape")
    assert [(task.id, task.func) for task in capture.tasks()] == [(0, (0,)), (1, (0,)), (2, (1,)), (3, (2,))]
    second = capture.tasks(func="axpy", task=[1, 2])[0]
    assert (second.deps, str(second.id)) == ([0], "0x1")
    after = second.records(stage="after")
    assert [(it.slot, it.role, it.shape) for it in after] == [(1, "inout", (2, 3)), (2, "output", (2,))]
    assert [record.value for record in capture.records(task=0, slot=range(3, 6))] == [0.5, -3, True]
    lines = run("ls", small / "full.tape", "--json").stdout.splitlines()
    assert [record.to_dict() for record in capture.records()] == [json.loads(line) for line in lines]


def test_payloads_have_their_dtypes_and_outlive_the_capture(small: Path) -> None:
    with argtape.open(small / "full.tape") as capture:
        records = capture.records(func="keep", stage="after")
        early = records[0].numpy()
    with pytest.raises(argtape.Error, match="closed"):
        capture.tasks()
    arrays = {record.dtype: np.asarray(record) for record in records}
    assert {dtype: tuple(array.astype("f8").flat) for dtype, array in arrays.items()} == VALUES
    assert {array.shape for array in arrays.values()} == {(2, 2)}
    assert [arrays[dtype].dtype.name for dtype in ["bfloat16", "fp8e4m3fn"]] == ["bfloat16", "float8_e4m3fn"]
    early += 1
    assert (early[0, 0], records[0].numpy()[0, 0]) == (2.5, 1.5)


def test_a_payload_can_be_a_torch_tensor(small: Path) -> None:
    records = argtape.open(small / "full.tape").records(func="keep", stage="after")
    tensors = {record.dtype: record.torch() for record in records if record.dtype != "fp4e2m1"}
    assert all(tuple(tensor.double().flatten()) == VALUES[dtype] for dtype, tensor in tensors.items())
    assert tensors["bfloat16"].dtype == torch.bfloat16


def test_a_payload_that_was_not_captured_raises(small: Path) -> None:
    record = argtape.open(small / "bare.tape").records(task=0, slot=0)[0]
    assert record.payload != "full"
    reads: list[Any] = [record.numpy, record.torch, lambda: record.value, lambda: np.asarray(record)]
    for read in reads:
        with pytest.raises(argtape.NoPayloadError, match="slot 0"):
            read()


def test_a_bad_file_raises_and_a_cut_one_warns(small: Path, tmp_path: Path) -> None:
    with pytest.raises(argtape.Error, match="nowhere"):
        argtape.open(tmp_path / "nowhere")
    (tmp_path / "cut.tape").write_bytes((small / "full.tape").read_bytes()[:-40])
    with pytest.warns(argtape.CaptureWarning) as caught:
        argtape.open(tmp_path / "cut.tape")
    assert caught[0].filename == __file__


def test_torch_is_imported_only_when_asked_for(small: Path) -> None:
    script = """import argtape, sys
sys.modules['torch'] = None
capture = argtape.open(sys.argv[1])
capture.records()[0].numpy()
capture.verify({1: lambda wide: wide.astype('bfloat16')}).raise_if_bad()
capture.verify({1: lambda wide: wide}, framework='torch')
"""
    done = subprocess.run([sys.executable, "-c", script, small / "full.tape"], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("argtape.Error: torch tensors need torch")
    script = "import argtape, sys; print(sys.modules.keys() & {'torch', 'numpy'})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_results_are_the_commands_own(demo: Path) -> None:
    good, bug, scene = demo / "good.tape", demo / "bug.tape", demo / "scene.toml"
    capture = argtape.open(bug)
    diff, replay, check = capture.diff(argtape.open(good)), capture.replay(scene), capture.check()
    why = capture.why(3, 2, element=(0, 1), depth=2)
    pairs: list[tuple[Any, list[object]]] = [
        (diff, ["diff", bug, good]),
        (replay, ["replay", bug, "--kernels", scene]),
        (check, ["check", bug]),
        (why, ["why", bug, "--task=3", "--slot=2", "--element=0,1", "--depth=2"]),
        (capture.info(func="qk"), ["info", bug, "--func=qk"]),
    ]
    for result, command in pairs:
        assert run(*command).stdout.startswith(f"{result!r}\n")
        assert result.to_dict() == json.loads(run(*command, "--json").stdout)
    assert (diff.equal, diff.verdict, diff.first) == (False, "differs", diff.causes[0])
    assert [task.task for task in replay.bad] == [site.task for site in diff.causes]
    assert [site.task for site in why.producers][:2] == [2, 1]
    assert check.findings == []
    assert capture.diff(bug).equal


def test_a_chain_is_judged_by_another_run(demo: Path) -> None:
    capture, good = argtape.open(demo / "bug.tape"), argtape.open(demo / "good.tape")
    fixed: list[Any] = [demo / "scene-bug.toml", {"softmax": demo / "kernels/softmax.c"}]
    assert capture.replay(fixed, against=good).passed
    assert capture.replay(demo / "scene-bug.toml", against=good.path).bad


def test_a_kernel_that_crashes_or_hangs_costs_one_task(small: Path) -> None:
    kernels = {"axpy": small / "crash.c", 1: small / "hang.c", 2: small / "keep.c"}
    result = argtape.open(small / "full.tape").replay(kernels, timeout=2)
    assert [task.verdict for task in result.tasks] == ["crashed", "crashed", "timeout", "exact"]


def test_names_stay_text_in_a_notebook(small: Path) -> None:
    capture = argtape.open(small / "full.tape")
    shown: list[Any] = [capture, capture.tasks(), capture.records(func=1), capture.why(2, 1)]
    for item in [*shown, capture.verify({1: lambda wide: -wide})]:
        assert "&lt;b&gt;narrow" in item._repr_html_()
        assert "<b>" not in item._repr_html_()
