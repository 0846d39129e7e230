#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const float *squares = ARGTAPE_DATA(float, argtape_tensor_arg(args, 0));
    const float *w = ARGTAPE_DATA(float, argtape_tensor_arg(args, 1));
    float *out = ARGTAPE_DATA(float, argtape_tensor_arg(args, 2));
    for (int i = 0; i < 64; i++)
        out[i] = squares[i] + w[i];
}
