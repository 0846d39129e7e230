/* Folds one block into a sequence's running maximum, sum and output (online softmax). */
#include <argtape.h>
#include <math.h>

ARGTAPE_KERNEL(args) {
    const float *maxima = ARGTAPE_DATA(float, argtape_tensor_arg(args, 0));
    const float *sums = ARGTAPE_DATA(float, argtape_tensor_arg(args, 1));
    const argtape_tensor *partial = argtape_tensor_arg(args, 2), *out = argtape_tensor_arg(args, 5);
    float *running_max = ARGTAPE_DATA(float, argtape_tensor_arg(args, 3));
    float *running_sum = ARGTAPE_DATA(float, argtape_tensor_arg(args, 4));
    const int first = argtape_i32(args, 6) == 0;

    for (uint32_t head = 0; head < out->shape[0]; head++) {
        const float maximum = first ? maxima[head] : fmaxf(running_max[head], maxima[head]);
        const float kept = first ? 0 : running_sum[head] * expf(running_max[head] - maximum);
        const float added = expf(maxima[head] - maximum), sum = kept + added * sums[head];
        for (uint32_t i = 0; i < out->shape[1]; i++) {
            float *element = &ARGTAPE_AT2(float, out, head, i);
            *element = (kept * *element + added * ARGTAPE_AT2(float, partial, head, i)) / sum;
        }
        running_max[head] = maximum;
        running_sum[head] = sum;
    }
}
