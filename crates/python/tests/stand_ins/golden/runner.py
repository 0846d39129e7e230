import runpy
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import chip
import torch


class Spec(NamedTuple):
    name: str
    shape: list
    init_value: object = None
    is_output: bool = False
    dtype: object = torch.float32


class RunResult(NamedTuple):
    passed: bool
    error: str
    work_dir: Path


def run(program, specs, golden_fn, runtime_cfg=None, compile_only=False, runtime_dir=None, save_data=False):
    build = Path(runtime_dir or _compile(program))
    if compile_only:
        return RunResult(True, "", build)
    tensors = {it.name: (it.init_value or torch.zeros)(it.shape) for it in specs}
    golden = {name: tensor.clone() for name, tensor in tensors.items()}
    golden_fn(golden)
    for spec in specs if save_data else []:
        side = build / "data" / ("out" if spec.is_output else "in")
        side.mkdir(parents=True, exist_ok=True)
        torch.save(golden[spec.name], side / f"{spec.name}.pt")
    kernels = runpy.run_path(str(build / "kernel_config.py"))["KERNELS"]
    config = runtime_cfg or {}
    dump = [config.get("enable_dump_args"), config.get("enable_dep_gen"), build / "dfx_outputs"]
    chip.run(build / "orchestration" / "main.cpp", kernels, *tensors.values(), *dump)
    return RunResult(torch.allclose(tensors["out"], golden["out"]), "not the golden", build)


run_jit = run


def _compile(shift):
    build = Path(tempfile.mkdtemp(prefix="build_output_", dir=Path.cwd()))
    (build / "orchestration").mkdir()
    shutil.copy(chip.PROGRAM / "orchestration.cpp", build / "orchestration" / "main.cpp")
    (build / "kernel_config.py").write_text(f"KERNELS = {chip.kernels(shift)!r}\n")
    return build
