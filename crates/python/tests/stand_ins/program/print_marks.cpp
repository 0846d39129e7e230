#include <cstdio>

#include "pto_orchestration_api.h"

static TaskOutputTensors print(PTO2Runtime *, const MixedKernels &, const CoreTaskArgs &args) {
    for (const Slot &slot : args.slots)
        std::putchar(slot.is_marked ? 'x' : '-');
    std::putchar(' ');
    return {};
}

static const PTO2RuntimeOps ops = {print};
static PTO2Runtime runtime = {&ops};
PTO2Runtime *current_runtime() { return &runtime; }

extern "C" void aicpu_orchestration_entry(const ChipTaskArgs &);

int main() {
    const Tensor x = {{0x1000}, 8 << 20};
    const Tensor w = {{0x2000}, 8 << 20};
    aicpu_orchestration_entry({{{&x}, {&w}}});
    return runtime.ops != &ops;
}
