"""`argtape replay --reference`."""

from __future__ import annotations

import json
from pathlib import Path

import argtape
import pytest
from conftest import run

AXPY = "def axpy(x, y, scale, *_):\n    print('hello')\n    return y + scale * x\n"


@pytest.mark.parametrize(
    "source",
    [
        AXPY,
        AXPY.replace("axpy", "func_0"),
        AXPY.replace("axpy", "f") + "REFERENCES = {'0': f}\nif __name__ == '__main__': raise SystemExit(9)",
        "from neighbour import axpy as AXPY",
        "\ufeff" + AXPY.replace("\n", "\r\n"),
    ],
)
def test_a_file_gives_references_by_dict_or_by_name(small: Path, tmp_path: Path, source: str) -> None:
    (tmp_path / "neighbour.py").write_text(AXPY)
    (tmp_path / "ref.py").write_bytes(source.encode())
    done = run("replay", small / "full.tape", "--reference", tmp_path / "ref.py", "--json")
    expected = argtape.open(small / "full.tape").verify({0: lambda x, y, scale, *_: y + scale * x})
    assert (done.returncode, done.stderr) == (0, "hello\n" * 2)
    assert json.loads(done.stdout) == expected.to_dict()
    answer = argtape.open(small / "full.tape").debug(reference=tmp_path / "ref.py").to_dict()
    assert answer["causes"] == []


@pytest.mark.parametrize(
    ("source", "flags", "code", "words"),
    [
        (AXPY.replace("y +", "0.01 + y +"), [], 1, "First bad: task 0x0, axpy"),
        (AXPY.replace("y +", "0.01 + y +"), ["--atol=0.1", "--task=1"], 0, "1 task passed"),
        (AXPY + "func_1 = lambda wide: 1 / 0", [], 2, "ZeroDivisionError: division by zero (ref.py:4)"),
        ("def axpy(*_): raise SystemExit(0)", [], 2, "interrupted"),
        ("x = 1", [], 2, "ref.py: it defines no reference"),
        ("def f(:", [], 2, "ref.py: SyntaxError"),
        ("\nimport not_installed", [], 2, "ref.py: line 2: ModuleNotFoundError"),
        ("REFERENCES = {'axpi': abs}", [], 2, "axpi"),
        (AXPY, ["--chain"], 2, "cannot be used with"),
        (AXPY, ["--kernel=0=axpy.c"], 2, "cannot be used with"),
    ],
)
def test_exit_codes(
    small: Path, tmp_path: Path, source: str, flags: list[str], code: int, words: str
) -> None:
    (tmp_path / "ref.py").write_text(source)
    done = run("replay", small / "full.tape", "--reference", "ref.py", *flags, cwd=tmp_path)
    assert done.returncode == code
    assert words in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("line", "flags"), [("FRAMEWORK = 'torch'", []), ("", ["--framework=torch"])])
def test_the_file_or_a_flag_asks_for_torch(small: Path, tmp_path: Path, line: str, flags: list[str]) -> None:
    (tmp_path / "ref.py").write_text(f"func_1 = lambda wide: wide.bfloat16()\n{line}")
    done = run("replay", small / "full.tape", "--reference", "ref.py", *flags, cwd=tmp_path)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "No bad task: 1 task passed.")
