"""Makes simpler dump every tensor but the weights, and finds the headers that its kernels need.

simpler has no such level. `hybrid` keeps the values of marked arguments only, and marks are set in the
orchestration's source. So the second run builds that source inside a wrapper that sets them.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Container
from pathlib import Path
from string import Template
from typing import Literal

#: An input of this size is a weight. A task's view of it is left out only if that is as large, too.
WEIGHT_BYTES = 4 << 20

#: Every way to submit a task ends in one entry of the runtime's table, so that entry is replaced.
_WRAPPER = Template("""\
#define $entry argtape_own_entry
#include "$source"
#undef $entry

namespace argtape_marks {
struct Weight {
    int place;
    bool is_shown_once;
    uint64_t address;
    bool is_due;
};
static Weight weights[] = {$weights};
static const PTO2RuntimeOps *own_ops;
static PTO2RuntimeOps marking_ops;

static bool leaves_out(const CoreTaskArgs &args, int slot) {
    if (args.tag(slot) == TensorArgType::OUTPUT) return false;
    const auto &tensor = args.tensor(slot).ref();
    for (Weight &weight : weights) {
        if (tensor.buffer.addr != weight.address) continue;
        bool was_due = weight.is_due;
        weight.is_due = false;
        return !was_due && tensor.nbytes() >= $weight_bytes;
    }
    return false;
}

static TaskOutputTensors submit(
    PTO2Runtime *runtime, const MixedKernels &kernels, const CoreTaskArgs &given
) {
    auto &args = const_cast<CoreTaskArgs &>(given);
    uint64_t left_out = 0;
    for (int slot = 0; slot < args.tensor_count(); slot++) {
        left_out |= uint64_t(leaves_out(args, slot)) << slot;
    }
    // Only this form marks both slots of a tensor that is passed twice.
    if (!left_out && args.tensor_count() > 0) args.dump();
    for (int slot = 0; left_out && slot < args.tensor_count(); slot++) {
        if (args.tag(slot) == TensorArgType::OUTPUT) args.dump(args.tensor(slot).create_info());
        else if (!(left_out >> slot & 1)) args.dump(args.tensor(slot).ref());
    }
    return own_ops->submit_task(runtime, kernels, args);
}
}

extern "C" __attribute__((visibility("default"))) void $entry(const ChipTaskArgs &args) {
    namespace marks = argtape_marks;
    for (marks::Weight &weight : marks::weights) {
        weight.address = args.tensor(weight.place).ref().buffer.addr;
        weight.is_due = weight.is_shown_once;
    }
    PTO2Runtime *runtime = current_runtime();
    marks::own_ops = runtime->ops;
    marks::marking_ops = *runtime->ops;
    marks::marking_ops.submit_task = marks::submit;
    runtime->ops = &marks::marking_ops;
    argtape_own_entry(args);
    runtime->ops = marks::own_ops;
}
""")


def can_include(source: Path) -> bool:
    return not re.search(r'["\\\r\n]', str(source))


def marking_source(
    source: Path, entry: str, weights: list[int], shown_once: Container[int] = ()
) -> str | None:
    """The orchestration with all but the weights marked, and the first use of those in `shown_once`.

    None if C++ cannot name its file or its entry.
    """
    if not can_include(source) or not entry.isidentifier():
        return None
    places = ", ".join(f"{{{place}, {int(place in shown_once)}}}" for place in weights)
    return _WRAPPER.substitute(source=source, entry=entry, weights=places, weight_bytes=WEIGHT_BYTES)


def simpler_root() -> Path | None:
    """The folder that has simpler's `src`: its checkout, or a folder inside its wheel."""
    try:
        return Path(importlib.import_module("simpler_setup.environment").PROJECT_ROOT)
    except ImportError:
        return None


def level(mode: Literal["full", "hybrid"]) -> int:
    """The two modes swapped their numbers in September 2026, so the installed header is asked."""
    root = simpler_root()
    for header in root.glob("src/common/**/args_dump.h") if root else []:
        if found := re.search(rf"\b{mode.upper()}\s*=\s*(\d+)", header.read_text("utf-8", "replace")):
            return int(found[1])
    return 2 if mode == "full" else 3


def kernel_flags() -> list[str]:
    root = simpler_root()
    return ["--simpler", str(root)] if root else []
