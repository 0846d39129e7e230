/* y = x * x, which overflows from 1.8e19 on. */
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const argtape_tensor *x = argtape_tensor_arg(args, 0), *y = argtape_tensor_arg(args, 1);
    for (uint64_t i = 0; i < argtape_numel(y); i++)
        ARGTAPE_AT(float, y, i) = ARGTAPE_AT(float, x, i) * ARGTAPE_AT(float, x, i);
}
