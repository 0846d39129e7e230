/* sums[row] = the sum of x's row. */
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const argtape_tensor *x = argtape_tensor_arg(args, 0), *sums = argtape_tensor_arg(args, 1);
    for (uint32_t row = 0; row < x->shape[0]; row++) {
        float sum = 0;
        for (uint32_t column = 0; column < x->shape[1]; column++)
            sum += ARGTAPE_AT2(float, x, row, column);
        ARGTAPE_AT2(float, sums, row, 0) = sum;
    }
}
