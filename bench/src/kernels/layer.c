/* Sets the part of slot 1 that slot 2 names. Each of its values takes one weight of slot 0, from all over
 * them. */
#include <argtape.h>

enum { PART = 1024 };

ARGTAPE_KERNEL(args) {
    const float *weights = ARGTAPE_DATA(float, argtape_tensor_arg(args, 0));
    const uint64_t part = (uint64_t)argtape_i32(args, 2);
    const uint64_t step = argtape_numel(argtape_tensor_arg(args, 0)) / PART;
    float *out = ARGTAPE_DATA(float, argtape_tensor_arg(args, 1)) + part * PART;
    for (uint64_t i = 0; i < PART; i++)
        out[i] += weights[i * step + part];
}
