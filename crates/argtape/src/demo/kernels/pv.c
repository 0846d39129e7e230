/* partial = weights x values, for the block of the cache that one entry of the block table names. */
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const argtape_tensor *weights = argtape_tensor_arg(args, 0), *partial = argtape_tensor_arg(args, 3);
    const argtape_tensor *cache = argtape_tensor_arg(args, 1), *entry = argtape_tensor_arg(args, 2);
    const float *values = ARGTAPE_DATA(float, cache) + ARGTAPE_AT(int32_t, entry, 0) * cache->strides[0];

    for (uint32_t head = 0; head < partial->shape[0]; head++) {
        float *row = &ARGTAPE_AT2(float, partial, head, 0);
        memset(row, 0, partial->shape[1] * sizeof *row);
        for (uint32_t key = 0; key < weights->shape[1]; key++)
            for (uint32_t i = 0; i < partial->shape[1]; i++)
                row[i] += ARGTAPE_AT2(float, weights, head, key) * values[key * cache->strides[1] + i];
    }
}
