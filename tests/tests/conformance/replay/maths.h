/* The maths of the programs that made the real dumps. Each function is one kernel's body. */
#include <argtape.h>
#include <math.h>

#define TENSOR(slot) argtape_tensor_arg(args, slot)
#define F32(slot, i) ARGTAPE_AT(float, TENSOR(slot), i)
#define U16(slot, i) ARGTAPE_AT(uint16_t, TENSOR(slot), i)
#define EACH(i, slot) for (uint64_t i = 0; i < argtape_numel(TENSOR(slot)); i++)
#define BODY(name, ...) static inline void name(const int64_t *args, ##__VA_ARGS__)

static inline float exp32(float x) { return (float)exp(x); }

static inline float widened(const argtape_tensor *t, uint64_t i) {
    switch (t->dtype) {
    case ARGTAPE_FLOAT16:
        return argtape_from_fp16(ARGTAPE_AT(uint16_t, t, i));
    case ARGTAPE_BFLOAT16:
        return argtape_from_bf16(ARGTAPE_AT(uint16_t, t, i));
    default:
        return ARGTAPE_AT(float, t, i);
    }
}

/* Element `at` of the product of the n x n matrices in slots 0 and 1, counting on through tiles. */
static inline float dot(const int64_t *args, uint64_t n, uint64_t at, int transposed) {
    uint64_t tile = at / (n * n) * n * n, column = at % n;
    float sum = 0;
    for (uint64_t k = 0; k < n; k++) {
        uint64_t right = tile + (transposed ? column * n + k : k * n + column);
        sum = fmaf(widened(TENSOR(0), at - column + k), widened(TENSOR(1), right), sum);
    }
    return sum;
}

BODY(matmul, uint64_t n, int transposed) { EACH(i, 2) F32(2, i) = dot(args, n, i, transposed); }
BODY(add, int s) { EACH(i, s + 2) F32(s + 2, i) = F32(s, i) + F32(s + 1, i); }
BODY(multiply, int s) { EACH(i, s + 2) F32(s + 2, i) = F32(s, i) * F32(s + 1, i); }
BODY(add_scalar) { EACH(i, 1) F32(1, i) = F32(0, i) + argtape_f32(args, 2); }
BODY(axpy) { EACH(i, 2) F32(2, i) = F32(0, i) * argtape_f32(args, 3) + F32(1, i); }
BODY(scale) { EACH(i, 0) F32(0, i) *= argtape_f32(args, 1); }
BODY(exp_of_sum) { EACH(i, 2) F32(2, i) = exp32(F32(0, i) + F32(1, i)); }
BODY(add_next) { EACH(i, 1) F32(1, i) = F32(0, i) + (&F32(0, i))[1]; }
BODY(gather_from_address) { EACH(i, 0) F32(0, i) = ((const float *)(uintptr_t)args[1])[i]; }
BODY(echo_scalars) { EACH(i, 0) ARGTAPE_AT(int64_t, TENSOR(0), i) = args[i + 1]; }
BODY(batched_matmul) { matmul(args, (uint64_t)ARGTAPE_AT(int64_t, TENSOR(3), 0), 0); }

BODY(accumulate) {
    const int64_t *config = ARGTAPE_DATA(int64_t, TENSOR(2));
    for (int64_t i = 0; i < config[0] * config[0] * config[3]; i++)
        F32(0, i) += F32(1, i);
}

BODY(root_of_log) {
    EACH(i, 1) {
        uint16_t logarithm = argtape_to_fp16((float)log(widened(TENSOR(0), i)));
        U16(1, i) = argtape_to_fp16(sqrtf(argtape_from_fp16(logarithm)));
    }
}

BODY(copy_half) {
    for (uint64_t i = 0; i < argtape_numel(TENSOR(0)) / 2; i++)
        F32(1, i) = F32(0, i);
}

BODY(reverse) {
    uint64_t size = argtape_element_size(TENSOR(0)), last = argtape_numel(TENSOR(0)) - 1;
    char *to = ARGTAPE_DATA(char, TENSOR(1)), *from = ARGTAPE_DATA(char, TENSOR(0));
    EACH(i, 1) memcpy(to + i * size, from + (last - i) * size, size);
}

BODY(mark_block, int per_block, int nth) {
    int block = argtape_block_index(args);
    F32(0, 16 * (args[1] + per_block * block + nth)) = (float)block;
}

BODY(push_product) {
    float *pipe = argtape_cluster_memory(0, 4096 * sizeof(float));
    EACH(i, 2) pipe[i] = dot(args, 64, i, 0);
    argtape_barrier();
}

BODY(pop_product) {
    const float *pipe = argtape_cluster_memory(0, 4096 * sizeof(float));
    argtape_barrier();
    for (int i = 2048 * argtape_lane(args); i < 2048 * (argtape_lane(args) + 1); i++)
        F32(2, i) += pipe[i];
}

/* Loads whole rows of 16 from a narrower view and masks them, as the real kernel does. */
BODY(softmax) {
    for (int row = 0; row < 16; row++) {
        float scores[16], most = -INFINITY, sum = 0;
        memcpy(scores, ARGTAPE_DATA(float, TENSOR(0)) + 16 * row, sizeof scores);
        for (uint32_t j = 0; j < 16; j++) {
            scores[j] = j < TENSOR(0)->shape[1] ? scores[j] * argtape_f32(args, 4) : -INFINITY;
            most = scores[j] > most ? scores[j] : most;
        }
        for (int j = 0; j < 16; j++) {
            U16(1, 16 * row + j) = argtape_to_bf16(exp32(scores[j] - most));
            sum += widened(TENSOR(1), 16 * row + j);
        }
        F32(2, row) = most;
        F32(3, row) = sum;
    }
}

BODY(online_update) {
    int64_t first = args[7], last = args[8];
    for (int row = 0; row < 16; row++) {
        float most = first || F32(0, row) > F32(3, row) ? F32(0, row) : F32(3, row);
        float p = exp32(F32(3, row) - most), q = exp32(F32(0, row) - most);
        F32(4, row) = first ? F32(1, row) : p * F32(4, row) + q * F32(1, row);
        F32(3, row) = most;
        for (int i = 16 * row; i < 16 * row + 16; i++) {
            float out = first ? F32(2, i) : F32(5, i) * p + F32(2, i) * q;
            if (first || !last)
                F32(5, i) = out;
            if (last)
                F32(6, i) = out / F32(4, row);
        }
    }
}
