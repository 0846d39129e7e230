/* Marks the first element of each tile. With tiles of length 0 it never ends. */
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const argtape_tensor *tile = argtape_tensor_arg(args, 0), *row = argtape_tensor_arg(args, 1);
    for (uint64_t i = 0; i < argtape_numel(row); i += ARGTAPE_AT(int32_t, tile, 0))
        ARGTAPE_AT(volatile float, row, i) = 1;
}
