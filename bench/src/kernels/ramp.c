/* Fills slot 0 with values that depend on the count in slot 1, which it raises, and on SALT. */
#include <argtape.h>

#ifndef SALT
#define SALT 0
#endif

ARGTAPE_KERNEL(args) {
    float *out = ARGTAPE_DATA(float, argtape_tensor_arg(args, 0));
    uint32_t *calls = ARGTAPE_DATA(uint32_t, argtape_tensor_arg(args, 1));
    const uint32_t count = (uint32_t)argtape_numel(argtape_tensor_arg(args, 0)), call = (*calls)++;
    for (uint32_t i = 0; i < count; i++)
        out[i] = (float)(((call * count + i) * (2654435761u + 2u * SALT * 40503u)) >> 8) / 16777216.0f + SALT;
}
