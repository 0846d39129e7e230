#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const float *x = ARGTAPE_DATA(float, argtape_tensor_arg(args, 0));
    float *squares = ARGTAPE_DATA(float, argtape_tensor_arg(args, 1));
    for (int i = 0; i < 64; i++)
        squares[i] = x[i] * x[i];
}
