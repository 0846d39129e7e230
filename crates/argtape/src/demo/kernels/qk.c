/* scores = query x keys^T, for the block of the cache that one entry of the block table names. */
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const argtape_tensor *query = argtape_tensor_arg(args, 0), *cache = argtape_tensor_arg(args, 1);
    const argtape_tensor *entry = argtape_tensor_arg(args, 2), *scores = argtape_tensor_arg(args, 3);
    const float *keys = ARGTAPE_DATA(float, cache) + ARGTAPE_AT(int32_t, entry, 0) * cache->strides[0];
    const uint32_t width = query->shape[1];

    for (uint32_t head = 0; head < scores->shape[0]; head++) {
        for (uint32_t key = 0; key < scores->shape[1]; key++) {
            float sum = 0;
            for (uint32_t i = 0; i < width; i++)
                sum += ARGTAPE_AT2(float, query, head, i) * keys[key * width + i];
            ARGTAPE_AT2(float, scores, head, key) = sum;
        }
    }
}
