"""Captures for the tests, recorded by the installed command."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).with_name("argtape")
CHECKOUT = Path(__file__).resolve().parents[3]

KERNELS = {
    "axpy": """const argtape_tensor *x = argtape_tensor_arg(args, 0), *y = argtape_tensor_arg(args, 1);
        const argtape_tensor *rows = argtape_tensor_arg(args, 2);
        for (uint32_t i = 0; i < 2; i++) {
            ARGTAPE_AT(float, rows, i) = 0;
            for (uint32_t j = 0; j < 3; j++) {
                ARGTAPE_AT2(float, y, i, j) += argtape_f32(args, 3) * ARGTAPE_AT2(float, x, i, j);
                ARGTAPE_AT(float, rows, i) += ARGTAPE_AT2(float, x, i, j);
            }
        }""",
    # Rounds to bfloat16, ties to even.
    "narrow": """for (int i = 0; i < 3; i++) {
            uint32_t bits = ARGTAPE_DATA(uint32_t, argtape_tensor_arg(args, 0))[i];
            ARGTAPE_DATA(uint16_t, argtape_tensor_arg(args, 1))[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        }""",
    "keep": "(void)args;",
    "crash": "(void)args; *(volatile int *)8 = 1;",
    "hang": '(void)args; fputs("hanging\\n", stderr); for (;;) sleep(1);',
}

#: Values that each dtype holds exactly.
VALUES: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(["float32", "float16", "bfloat16", "fp8e4m3fn"], (1.5, -2, 0.5, 4)),
    **dict.fromkeys(["int8", "int16", "int32", "int64"], (1, -2, 3, -128)),
    **dict.fromkeys(["uint8", "uint16", "uint32", "uint64", "fp8e8m0"], (1, 2, 64, 128)),
    "bool": (1, 0, 0, 1),
    # Two to a byte.
    "fp4e2m1": (1.5, 0, -2, 0),
}

SCENE = """
kernel = [
  { id = 0, name = "axpy", source = "axpy.c" },
  { id = 1, name = "<b>narrow", source = "narrow.c" },
  { id = 2, name = "keep", source = "keep.c" },
]
buffer = [
  { name = "x", dtype = "float32", shape = [3, 2], values = [1, 2, 3, 4, 5, 6] },
  { name = "y", dtype = "float32", shape = [2, 3], values = [0, 0, 0, 0, 0, 1] },
  { name = "rows", dtype = "float32", shape = [2] },
  { name = "wide", dtype = "float32", shape = [3], values = [0.1, 3.3, 1.00390625] },
  { name = "short", dtype = "bfloat16", shape = [3] },
  BUFFERS
]
[[task]]
kernel = 0
repeat = 2
args = [
  { in = "x", shape = [2, 3], strides = [1, 2] }, { inout = "y" }, { out = "rows" },
  { scalar = 0.5, dtype = "float32" }, { scalar = -3, dtype = "int16" }, { scalar = 1, dtype = "bool" },
]
[[task]]
kernel = 1
args = [{ in = "wide" }, { out = "short" }]
[[task]]
kernel = 2
args = [ARGS]
"""


def run(*args: object, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run([COMMAND, *map(str, args)], cwd=cwd, capture_output=True, text=True, check=False)


def must_run(*args: object, cwd: Path) -> None:
    done = run(*args, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def tape(tmp_path: Path) -> Path:
    return tmp_path / "run.tape"


@pytest.fixture(scope="session")
def small(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with SCENE's kernels, `full.tape`, and `bare.tape`, which has payloads of func 1 only."""
    folder = tmp_path_factory.mktemp("small")
    for name, body in KERNELS.items():
        headers = "#include <argtape.h>\n#include <stdio.h>\n#include <unistd.h>\n"
        (folder / f"{name}.c").write_text(f"{headers}ARGTAPE_KERNEL(args) {{ {body} }}\n")
    buffers = "".join(
        f'{{ name = "{dtype}", dtype = "{dtype}", shape = [2, {1 if dtype == "fp4e2m1" else 2}], '
        f"values = {list(values)} }},\n"
        for dtype, values in VALUES.items()
    )
    args = "".join(f'{{ inout = "{dtype}" }}, ' for dtype in VALUES)
    (folder / "scene.toml").write_text(SCENE.replace("BUFFERS", buffers).replace("ARGS", args))
    must_run("run", "scene.toml", "-o", "full.tape", cwd=folder)
    must_run(
        "run", "scene.toml", "-o", "bare.tape", "--dump-args=3", "--dump-args-payload-func-id=1", cwd=folder
    )
    return folder


@pytest.fixture(scope="session")
def demo(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("demo")
    must_run("demo", cwd=folder)
    return folder / "argtape-demo"


@pytest.fixture(scope="session")
def dumps() -> Path:
    """simpler's real dumps."""
    folder = Path(os.environ.get("ARGTAPE_SHARED") or CHECKOUT.parent / "shared") / "dumps"
    if not folder.is_dir():
        pytest.fail(f"{folder} is missing; set ARGTAPE_SHARED to the folder that holds dumps/")
    return folder
