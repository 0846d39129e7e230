/* x *= factor, with the rows dealt out among the blocks. */
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const argtape_tensor *x = argtape_tensor_arg(args, 0);
    const uint32_t blocks = (uint32_t)argtape_block_count(args);
    for (uint32_t row = (uint32_t)argtape_block_index(args); row < x->shape[0]; row += blocks)
        for (uint32_t column = 0; column < x->shape[1]; column++)
            ARGTAPE_AT2(float, x, row, column) *= argtape_f32(args, 1);
}
