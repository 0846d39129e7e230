/* The next state, from a few values of the cache: its time does not grow with the cache, so only argtape's
 * can. */
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const argtape_tensor *cache = argtape_tensor_arg(args, 0);
    const argtape_tensor *state = argtape_tensor_arg(args, 1);
    const uint64_t count = argtape_numel(state), held = argtape_numel(cache);
    for (uint64_t i = 0; i < count; i++)
        ARGTAPE_AT(float, state, i) = 0.5f * ARGTAPE_AT(float, state, i) +
                                      0.25f * ARGTAPE_AT(float, cache, held - 1 - i) +
                                      0.001f * argtape_i64(args, 2);
}
