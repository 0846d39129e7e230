"""What `Capture.verify` costs beyond the references' own time, and how much memory it takes.

Run it with the Python of an environment that has a release wheel.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import argtape

KERNEL = """#include <argtape.h>
ARGTAPE_KERNEL(args) {
    const float *x = ARGTAPE_DATA(float, argtape_tensor_arg(args, 0));
    float *sum = ARGTAPE_DATA(float, argtape_tensor_arg(args, 1));
    float *twice = ARGTAPE_DATA(float, argtape_tensor_arg(args, 2));
    for (int i = 0; i < 256; i++) {
        sum[i] += x[i] * argtape_f32(args, 3);
        twice[i] = sum[i] * 2;
    }
}
"""

# The sum grows, so that no two tasks share an output's payload.
SCENE = """kernel = [{ id = 0, name = "step", source = "step.c" }]
buffer = [
  { name = "x", dtype = "float32", shape = [16, 16], seed = 1 },
  { name = "sum", dtype = "float32", shape = [16, 16], seed = 2 },
  { name = "twice", dtype = "float32", shape = [16, 16] },
]
[[task]]
kernel = "step"
repeat = TASKS
args = [{ in = "x" }, { inout = "sum" }, { out = "twice" }, { scalar = 0.5, dtype = "float32" }]
"""

# What the reference multiplies by, where the kernel doubles.
FACTORS = {"exact": 2, "close": 2.000001, "differs": 3}


def record(folder: Path, tasks: int) -> Path:
    (folder / "step.c").write_text(KERNEL)
    (folder / "scene.toml").write_text(SCENE.replace("TASKS", str(tasks)))
    command = [sys.executable, "-m", "argtape", "run", "scene.toml", "-o", "run.tape"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return folder / "run.tape"


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(tape: Path, tasks: int, framework: Any, verdict: str) -> None:
    factor = FACTORS[verdict]
    own_wall = own_cpu = 0.0

    def step(x: Any, total: Any, scale: float) -> tuple[Any, Any]:
        nonlocal own_wall, own_cpu
        wall, cpu = time.perf_counter(), time.thread_time()
        total += x * scale
        twice = total * factor
        own_cpu += time.thread_time() - cpu
        own_wall += time.perf_counter() - wall
        return total, twice

    # The imports are no part of the cost.
    argtape.open(tape).verify({"step": step}, framework=framework, task=0)
    before, own_wall, own_cpu = peak_mib(), 0.0, 0.0
    wall, cpu = time.perf_counter(), time.process_time()
    result = argtape.open(tape).verify({"step": step}, framework=framework)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    if result.counts != {verdict: tasks}:
        raise SystemExit(f"not every task was {verdict}:\n{result}")
    beyond_cpu, beyond_wall = (cpu - own_cpu) * 1e6 / tasks, (wall - own_wall) * 1e6 / tasks
    print(f"{tasks} tasks, {tape.stat().st_size / 2**20:.0f} MiB of tape, {framework}, all {verdict}")
    print(f"the reference: {own_cpu * 1e6 / tasks:.1f} us of CPU a task")
    print(f"beyond it:     {beyond_cpu:.1f} us of CPU, {beyond_wall:.1f} us elapsed")
    print(f"peak memory:   {peak_mib():.0f} MiB, of which {before:.0f} MiB before the call")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=65_000)
    parser.add_argument("--framework", choices=["numpy", "torch"], default="numpy")
    parser.add_argument("--verdict", choices=FACTORS, default="exact", help="what every task gets")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(record(Path(folder), flags.tasks), flags.tasks, flags.framework, flags.verdict)
