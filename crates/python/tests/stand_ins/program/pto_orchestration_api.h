// Enough of an orchestration API to build the marking wrapper, and to see what it marks.
#pragma once
#include <cstdint>
#include <vector>

enum class TensorArgType { INPUT, OUTPUT };
struct Shape {};
struct Tensor {
    struct {
        uint64_t addr;
    } buffer;
    uint64_t bytes;
    uint64_t nbytes() const { return bytes; }
};
struct Slot {
    const Tensor *tensor;
    const Shape *shape;
    bool is_marked = false;
    const Tensor &ref() const { return *tensor; }
    const Shape &create_info() const { return *shape; }
};
struct CoreTaskArgs {
    std::vector<Slot> slots;
    int tensor_count() const { return slots.size(); }
    const Slot &tensor(int slot) const { return slots[slot]; }
    TensorArgType tag(int slot) const {
        return slots[slot].shape ? TensorArgType::OUTPUT : TensorArgType::INPUT;
    }
    void dump() {
        for (Slot &it : slots)
            it.is_marked = true;
    }
    void dump(const Tensor &own) {
        for (Slot &it : slots)
            it.is_marked |= it.tensor == &own;
    }
    void dump(const Shape &own) {
        for (Slot &it : slots)
            it.is_marked |= it.shape == &own;
    }
};
using ChipTaskArgs = CoreTaskArgs;
struct MixedKernels {};
struct TaskOutputTensors {};
struct PTO2Runtime;
struct PTO2RuntimeOps {
    TaskOutputTensors (*submit_task)(PTO2Runtime *, const MixedKernels &, const CoreTaskArgs &);
};
struct PTO2Runtime {
    const PTO2RuntimeOps *ops;
};
PTO2Runtime *current_runtime();
