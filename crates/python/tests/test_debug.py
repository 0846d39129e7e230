"""`Capture.debug`, on the demo's runs."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import argtape
import numpy as np
import pytest
import torch
from conftest import run

FAULTY = 0x25
REFERENCE = """
import numpy as np

def softmax(scores, length, block, scale):
    scaled = scores * scale
    maxima = scaled.max(1)
    weights = np.zeros((8, 16), np.float32)
    weights[:, : scores.shape[1]] = np.exp(scaled - maxima[:, None])
    return weights, maxima, weights.sum(1)
"""


@pytest.fixture
def inputs(demo: Path) -> dict[str, torch.Tensor]:
    names = ["query", "key_cache", "value_cache", "block_table", "context_lens"]
    return {name: torch.from_numpy(np.load(demo / "buffers" / f"{name}.npy")) for name in names}


def attention(inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    rows = []
    for query, pages, length in zip(inputs["query"], inputs["block_table"], inputs["context_lens"].tolist()):
        top, total, mean = torch.full((8, 1), -torch.inf), torch.zeros(8, 1), torch.zeros(8, 32)
        for block in range(-(-length // 16)):
            scores = query @ inputs["key_cache"][pages[block]].T
            scaled = (scores / 32**0.5).masked_fill(torch.arange(16) >= length - 16 * block, -torch.inf)
            block_top = scaled.amax(1, keepdim=True)
            weights = (scaled - block_top).exp()
            weighted = weights @ inputs["value_cache"][pages[block]]
            new_top = torch.maximum(top, block_top)
            kept, added = total * (top - new_top).exp(), (block_top - new_top).exp()
            top, total = new_top, kept + added * weights.sum(1, keepdim=True)
            mean = (kept * mean + added * weighted) / total
        rows.append(mean)
    return torch.stack(rows)


def test_a_traced_golden_names_the_task_and_its_own_line(demo: Path, inputs: dict[str, torch.Tensor]) -> None:
    answer = argtape.open(demo / "bug.tape").debug(golden=lambda: attention(inputs))
    assert answer.first is not None
    assert (answer.verdict, answer.first.kind) == ("found", "kernel")
    scores = argtape.open(demo / "bug.tape").records(func="softmax", slot=0)
    assert {cause.task for cause in answer.causes} <= {it.task for it in scores if it.shape[1] % 2}
    assert not answer
    with pytest.raises(argtape.BadTaskError, match=r"test_debug\.py:\d+"):
        answer.raise_if_bad()

    healthy = argtape.open(demo / "good.tape").debug(golden=lambda: attention(inputs))
    healthy.raise_if_bad()
    assert [one["name"] for one in healthy.passes if one["ran"]] == ["check", "steps", "diff"]


def test_a_golden_without_torch_judges_by_what_it_returns(demo: Path) -> None:
    def golden() -> dict[str, Any]:
        return {"out": np.load(demo / "goldens" / "out.npy")}

    assert argtape.open(demo / "good.tape").debug(golden=golden)
    answer = argtape.open(demo / "bug.tape").debug(golden=golden)
    assert (answer.verdict, answer.first) == ("suspects", None)
    assert FAULTY in [suspect.task for suspect in answer.suspects]


def test_a_golden_that_raises_or_has_other_inputs_blames_no_task(
    demo: Path, inputs: dict[str, torch.Tensor]
) -> None:
    capture = argtape.open(demo / "bug.tape")
    with pytest.raises(argtape.NotCheckedError, match="the golden raised KeyError") as raised:
        capture.debug(golden=lambda: attention({}))
    assert isinstance(raised.value.__cause__, KeyError)
    with pytest.raises(argtape.NotCheckedError, match="returned no array"):
        capture.debug(golden=lambda: None)

    torch.manual_seed(0)
    others = {name: torch.randn_like(it) if it.is_floating_point() else it for name, it in inputs.items()}
    answer = capture.debug(golden=lambda: attention(others))
    assert (answer.verdict, answer.causes, answer.suspects) == ("unchecked", [], [])
    with pytest.raises(argtape.NotCheckedError, match="other inputs"):
        answer.raise_if_bad()


def test_the_keywords_are_the_flags(demo: Path, tmp_path: Path) -> None:
    file, tape, page = tmp_path / "maths.py", demo / "bug.tape", tmp_path / "page.html"
    file.write_text(REFERENCE)
    done = run("debug", tape, "--steps", demo / "steps", "--reference", file, "--json")
    answer = argtape.open(tape).debug(steps=demo / "steps", reference=file)
    assert (done.returncode, json.loads(done.stdout)) == (1, answer.to_dict())
    assert answer.causes[0].details["passes"] == ["reference", "steps"]

    argtape.open(tape).debug(reference=file, kernels=demo / "scene.toml", output=page)
    assert "against its reference" in page.read_text()
    with pytest.raises(argtape.Error, match="being read"):
        argtape.open(tape).debug(reference=file, output=file, force=True)
    with pytest.raises(TypeError, match="steps"):
        argtape.open(tape).debug(golden=lambda: None, steps=demo / "steps")
