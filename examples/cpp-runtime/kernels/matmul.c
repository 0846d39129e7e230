/* out = a * b, for any strides. */
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const argtape_tensor *a = argtape_tensor_arg(args, 0), *b = argtape_tensor_arg(args, 1);
    const argtape_tensor *out = argtape_tensor_arg(args, 2);
    for (uint32_t row = 0; row < out->shape[0]; row++)
        for (uint32_t column = 0; column < out->shape[1]; column++) {
            float sum = 0;
            for (uint32_t k = 0; k < a->shape[1]; k++)
                sum += ARGTAPE_AT2(float, a, row, k) * ARGTAPE_AT2(float, b, k, column);
            ARGTAPE_AT2(float, out, row, column) = sum;
        }
}
