/* One block's softmax, not yet normalised: the weights, and each head's maximum and sum. */
#include <argtape.h>
#include <math.h>

ARGTAPE_KERNEL(args) {
    const argtape_tensor *scores = argtape_tensor_arg(args, 0), *length = argtape_tensor_arg(args, 1);
    const argtape_tensor *weights = argtape_tensor_arg(args, 2);
    const argtape_tensor *maxima = argtape_tensor_arg(args, 3), *sums = argtape_tensor_arg(args, 4);
    const int32_t block = argtape_i32(args, 5), size = (int32_t)weights->shape[1];
    const float scale = argtape_f32(args, 6);

    /* A sequence's last block is only partly filled. */
    const int32_t left = ARGTAPE_AT(int32_t, length, 0) - block * size;
    const int32_t valid = left < size ? left : size;

    for (uint32_t head = 0; head < scores->shape[0]; head++) {
        float maximum = -INFINITY, sum = 0;
        for (int32_t key = 0; key < valid; key++)
            maximum = fmaxf(maximum, ARGTAPE_AT2(float, scores, head, key) * scale);
        for (int32_t key = 0; key < size; key++) {
            const int masked = key >= valid;
            const float weight = masked ? 0 : expf(ARGTAPE_AT2(float, scores, head, key) * scale - maximum);
            ARGTAPE_AT2(float, weights, head, key) = weight;
            sum += weight;
        }
        ARGTAPE_AT(float, maxima, head) = maximum;
        ARGTAPE_AT(float, sums, head) = sum;
    }
}
