/* One step's entry of a cache, from the state. */
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const argtape_tensor *state = argtape_tensor_arg(args, 0);
    const argtape_tensor *entry = argtape_tensor_arg(args, 1);
    const uint64_t count = argtape_numel(entry);
    for (uint64_t i = 0; i < count; i++)
        ARGTAPE_AT(float, entry, i) = ARGTAPE_AT(float, state, i) + 1;
}
