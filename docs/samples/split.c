/* The length of each of four tiles. Without -DFIXED it rounds down, to 0 for a short row. */
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    int32_t length = argtape_i32(args, 1);
#ifdef FIXED
    length += 3;
#endif
    ARGTAPE_AT(int32_t, argtape_tensor_arg(args, 0), 0) = length / 4;
}
