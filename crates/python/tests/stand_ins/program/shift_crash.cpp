#include <stdint.h>

static float *volatile out;

extern "C" __attribute__((always_inline)) void kernel_entry(int64_t *) {
    out[0] = 1; // The crash.
}
