"""Recording and comparing distilgpt2, beside msprobe: `python beside_msprobe.py ARGTAPE [--layers N]`.

ARGTAPE is the native command. It needs torch, transformers and mindstudio-probe, and 6 GB of disk.
Times are CPU seconds of the whole process. It exits 1 if a target is missed, or if diff does not find
the bfloat16 run equal to the float32 one but for rounding.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

TOKENS = 32


class Cost(NamedTuple):
    seconds: float
    bytes: float


def forward(tool: str, dtype: str, output: Path, layers: int) -> None:
    """One forward pass under `tool`. The last line that it prints is the time that the tool added."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", dtype=getattr(torch, dtype), attn_implementation="eager", n_layer=layers
    ).eval()
    ids = torch.randint(50_000, (1, TOKENS), generator=torch.Generator().manual_seed(0))
    torch.set_grad_enabled(False)

    def plain() -> float:
        start = time.process_time()
        model(ids, use_cache=False)
        return time.process_time() - start

    alone = statistics.median(plain() for _ in range(3))
    # Neither tool is charged for its imports.
    if tool == "argtape":
        import argtape

        with argtape.record(output.with_name("warm.tape"), force=True):
            torch.ones(1)
        start = time.process_time()
        with argtape.record(output):
            plain()
    else:
        from msprobe.pytorch import PrecisionDebugger

        debugger = PrecisionDebugger(task="tensor", level="mix", dump_path=str(output))
        start = time.process_time()
        debugger.start(model=model)
        plain()
        debugger.stop()
        debugger.step()
    print(f"\nadded {time.process_time() - start - alone}")


def recording(tool: str, dtype: str, output: Path, layers: int) -> Cost:
    command = [sys.executable, __file__, "-", f"--layers={layers}", "--record", tool, dtype, str(output)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds = next(float(line.split()[1]) for line in printed.splitlines() if line.startswith("added "))
    files = [output] if output.is_file() else [path for path in output.rglob("*") if path.is_file()]
    return Cost(seconds, sum(path.stat().st_size for path in files))


def running(command: list[str | Path], output: Path) -> Cost:
    """The time and the peak memory of a command, with those of the processes that it waits for."""
    with output.open("w") as printed:
        child = subprocess.Popen(command, stdout=printed)
        _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"{command[0]} exited with {child.returncode}:\n{output.read_text()}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def row(title: str, ours: float, theirs: float, target: float) -> bool:
    is_met = ours <= target * theirs
    remark = "" if is_met else ", MISSED"
    print(f"| {title} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.3f} | {target:.3f}{remark} |")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("argtape")
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--record", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.record:
        tool, dtype, output = options.record
        forward(tool, dtype, Path(output), options.layers)
        return 0
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours = recording("argtape", "float32", folder / "run.tape", options.layers)
        theirs = recording("msprobe", "float32", folder / "float32", options.layers)
        recording("msprobe", "bfloat16", folder / "bfloat16", options.layers)
        narrow, wide = folder / "bfloat16", folder / "float32"
        diff = running([options.argtape, "diff", narrow, wide], folder / "log")
        target, golden = (next(dump.rglob("dump.json")) for dump in (narrow, wide))
        msprobe = Path(sys.executable).with_name("msprobe")
        compare = running(
            [msprobe, "compare", "-tp", target, "-gp", golden, "-o", folder / "result"], folder / "log"
        )
        if not list((folder / "result").glob("compare_result*")):
            sys.exit(f"msprobe compare wrote no result:\n{(folder / 'log').read_text()}")
    print("| | argtape | msprobe | Ratio | Target |\n|---|---|---|---|---|")
    met = [
        row("Time added by recording, s", ours.seconds, theirs.seconds, 1 / 2),
        row("Bytes recorded, MiB", ours.bytes / 2**20, theirs.bytes / 2**20, 2 / 3),
        row("Time to compare two dumps, s", diff.seconds, compare.seconds, 1 / 20),
        row("Memory to compare them, MiB", diff.bytes / 2**20, compare.bytes / 2**20, 1 / 10),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
