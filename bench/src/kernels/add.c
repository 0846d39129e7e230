/* z = a * x + y + b, on dense floats. */
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const float *x = ARGTAPE_DATA(float, argtape_tensor_arg(args, 0));
    const float *y = ARGTAPE_DATA(float, argtape_tensor_arg(args, 1));
    float *z = ARGTAPE_DATA(float, argtape_tensor_arg(args, 2));
    const uint64_t count = argtape_numel(argtape_tensor_arg(args, 2));
    for (uint64_t i = 0; i < count; i++)
        z[i] = argtape_f32(args, 3) * x[i] + y[i] + argtape_f32(args, 4);
}
