"""Runs the program, and writes a dump in simpler's format."""

import ctypes
import json
import subprocess
import tempfile
from pathlib import Path

PROGRAM = Path(__file__).parent / "program"
FULL = 2


def kernels(shift):
    sources = {"square": "square.c", "shift": shift}
    return [
        {"func_id": func, "name": name, "source": str(PROGRAM / source), "core_type": "aiv"}
        for func, (name, source) in enumerate(sources.items())
    ]


def run(orchestration, kernels, x, w, out, level, has_deps, folder):
    squares = x * x
    if "shift_crash" in kernels[1]["source"] + Path(kernels[1]["source"]).read_text():
        _call(kernels[1]["source"])
    else:
        out[:] = squares + w[:64]
    if "bug" in kernels[1]["source"]:
        out[60:] = squares[60:] - w[60:64]
    if level:
        is_marked = "argtape_marks" in Path(orchestration).read_text()
        _dump(Path(folder), [[x, squares], [squares, w, out]], level, is_marked)
    if has_deps:
        _write_deps(Path(folder), [[x, squares], [squares, w, out]])


def _call(source):
    with tempfile.TemporaryDirectory() as scratch:
        library = f"{scratch}/kernel.so"
        subprocess.run(["c++", "-shared", "-w", "-fPIC", "-D__CPU_SIM", source, "-o", library], check=True)
        kernel = ctypes.CDLL(library)
    kernel.kernel_entry(None)


def _dump(folder, tasks, level, is_marked):
    records = []
    payloads = b""
    for task, tensors in enumerate(tasks):
        for slot, tensor in enumerate(tensors):
            is_output = slot == len(tensors) - 1
            is_kept = level == FULL or (is_marked and len(tensor) == 64)
            payload = tensor.numpy().tobytes() if is_kept else b""
            records.append(
                {
                    "task_id": f"0x{task:016x}",
                    "func_id": [task],
                    "arg_index": slot,
                    "role": "output" if is_output else "input",
                    "stage": "after_completion" if is_output else "before_dispatch",
                    "kind": "tensor",
                    "dtype": "FLOAT32",
                    "shape": [len(tensor)],
                    "strides": [1],
                    "start_offset": 0,
                    "numel": len(tensor),
                    "bin_offset": len(payloads) if payload else 0,
                    "bin_size": len(payload),
                }
            )
            payloads += payload
    manifest = {"dump_args_level": level, "total_args": len(records), "bin_file": "args.bin", "args": records}
    (folder / "args_dump").mkdir(parents=True)
    (folder / "args_dump" / "args_dump.json").write_text(json.dumps(manifest))
    (folder / "args_dump" / "args.bin").write_bytes(payloads)


def _write_deps(folder, tasks):
    deps = {"tasks": [], "tensors": [], "edges": []}
    for task, tensors in enumerate(tasks):
        args = []
        for slot, tensor in enumerate(tensors):
            known = {"tensor_id": str(tensor.data_ptr()), "dtype": "FLOAT32"}
            view = {"shape": [len(tensor)], "start_offset": "0", "strides": [1]}
            role = "OUTPUT_EXISTING" if slot == len(tensors) - 1 else "INPUT"
            args.append({"idx": slot, "type": role, **known, **view})
            buffer = {**known, "buffer_addr": known["tensor_id"], "buffer_numel": str(len(tensor))}
            if buffer not in deps["tensors"]:
                deps["tensors"].append(buffer)
        lanes = [-1, task, -1]
        deps["tasks"].append({"task_id": str(task), "kernel_ids": lanes, "block_num": 1, "args": args})
    deps["edges"].append({"pred": "0", "succ": "1", "arg": -1, "source": "explicit"})
    (folder / "deps.json").write_text(json.dumps(deps))
