/* y = x - max(x), as a softmax begins. */
#include <argtape.h>
#include <math.h>

ARGTAPE_KERNEL(args) {
    const argtape_tensor *x = argtape_tensor_arg(args, 0), *y = argtape_tensor_arg(args, 1);
    float maximum = -INFINITY;
    for (uint64_t i = 0; i < argtape_numel(x); i++)
        maximum = fmaxf(maximum, ARGTAPE_AT(float, x, i));
    for (uint64_t i = 0; i < argtape_numel(y); i++)
        ARGTAPE_AT(float, y, i) = ARGTAPE_AT(float, x, i) - maximum;
}
