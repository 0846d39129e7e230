#include "pto_orchestration_api.h"

static void submit(std::vector<Slot> slots) {
    current_runtime()->ops->submit_task(current_runtime(), {}, {slots});
}

extern "C" void aicpu_orchestration_entry(const ChipTaskArgs &args) {
    const Tensor &x = args.tensor(0).ref();
    const Tensor &w = args.tensor(1).ref();
    const Tensor tile_of_w = {w.buffer, 256};
    const Shape made;
    submit({{&x}, {nullptr, &made}});
    submit({{&x}, {&w}, {nullptr, &made}});
    submit({{&tile_of_w}, {nullptr, &made}});
}
