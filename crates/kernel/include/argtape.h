/* argtape.h: what a kernel needs to read its arguments. For C99 and C++11, and later.
 *
 *     #include <argtape.h>
 *
 *     ARGTAPE_KERNEL(args) {
 *         const argtape_tensor *x = argtape_tensor_arg(args, 0), *y = argtape_tensor_arg(args, 1);
 *         for (uint64_t i = 0; i < argtape_numel(y); i++)
 *             ARGTAPE_AT(float, y, i) = ARGTAPE_AT(float, x, i) * argtape_f32(args, 2);
 *     }
 */
#ifndef ARGTAPE_H
#define ARGTAPE_H

#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The entry point. `args` holds the addresses of the tensors' descriptors, then the scalars. */
__attribute__((visibility("default"))) void kernel_entry(int64_t *args);
#define ARGTAPE_KERNEL(args) void kernel_entry(int64_t *args)

enum argtape_dtype {
    ARGTAPE_FLOAT32 = 0,
    ARGTAPE_FLOAT16 = 1,
    ARGTAPE_INT32 = 2,
    ARGTAPE_INT16 = 3,
    ARGTAPE_INT8 = 4,
    ARGTAPE_UINT8 = 5,
    ARGTAPE_BFLOAT16 = 6,
    ARGTAPE_INT64 = 7,
    ARGTAPE_UINT64 = 8,
    ARGTAPE_UINT16 = 9,
    ARGTAPE_UINT32 = 10,
    ARGTAPE_BOOL = 11,
    ARGTAPE_FP8E4M3FN = 12,
    ARGTAPE_FP8E8M0 = 13,
    ARGTAPE_FP4E2M1 = 14,
    ARGTAPE_FLOAT64 = 128
};

/* A tensor: 128 bytes. Offsets, strides and the extent count elements. */
typedef struct argtape_tensor {
    uint64_t buffer_addr; /* the buffer's base, not the view's first element */
    uint64_t buffer_bytes;
    uint64_t creator;
    uint64_t start_offset;
    int32_t version;
    uint32_t ndim;
    uint8_t dtype;
    uint8_t manual_dep;
    uint8_t contiguous;
    uint8_t address_space;
    uint32_t shape[5];
    uint64_t extent;
    uint32_t strides[5];
    uint8_t padding[36];
} argtape_tensor;

/* Tensors */

static inline const argtape_tensor *argtape_tensor_arg(const int64_t *args, int slot) {
    return (const argtape_tensor *)(uintptr_t)args[slot];
}

static inline uint64_t argtape_element_size(const argtape_tensor *t) {
    switch (t->dtype) {
    case ARGTAPE_INT64:
    case ARGTAPE_UINT64:
    case ARGTAPE_FLOAT64:
        return 8;
    case ARGTAPE_FLOAT32:
    case ARGTAPE_INT32:
    case ARGTAPE_UINT32:
        return 4;
    case ARGTAPE_FLOAT16:
    case ARGTAPE_BFLOAT16:
    case ARGTAPE_INT16:
    case ARGTAPE_UINT16:
        return 2;
    default:
        return 1;
    }
}

static inline uint64_t argtape_numel(const argtape_tensor *t) {
    uint64_t count = 1;
    for (uint32_t dim = 0; dim < t->ndim; dim++)
        count *= t->shape[dim];
    return count;
}

/* The view's first element. */
static inline void *argtape_data(const argtape_tensor *t) {
    return (void *)(uintptr_t)(t->buffer_addr + t->start_offset * argtape_element_size(t));
}

/* Elements from the view's first to its `flat`-th in row-major order. */
static inline uint64_t argtape_offset(const argtape_tensor *t, uint64_t flat) {
    uint64_t offset = 0;
    if (t->contiguous)
        return flat;
    for (uint32_t dim = t->ndim - 1; dim > 0; dim--) {
        offset += flat % t->shape[dim] * t->strides[dim];
        flat /= t->shape[dim];
    }
    return offset + flat * t->strides[0];
}

/* The first element's address; the `flat`-th element; the element at a row and column of a matrix. */
#define ARGTAPE_DATA(type, t) ((type *)argtape_data(t))
#define ARGTAPE_AT(type, t, flat) (ARGTAPE_DATA(type, t)[argtape_offset((t), (flat))])
#define ARGTAPE_AT2(type, t, row, column)                                                                    \
    (ARGTAPE_DATA(type, t)[(uint64_t)(row) * (t)->strides[0] + (uint64_t)(column) * (t)->strides[1]])

/* Scalars: a value's own bytes are at the low end of its slot, with no sign extension. */

static inline float argtape_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t argtape_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float argtape_f32(const int64_t *args, int slot) {
    return argtape_float_from_bits((uint32_t)args[slot]);
}

static inline double argtape_f64(const int64_t *args, int slot) {
    double value;
    memcpy(&value, &args[slot], sizeof value);
    return value;
}

static inline int32_t argtape_i32(const int64_t *args, int slot) { return (int32_t)args[slot]; }
static inline int64_t argtape_i64(const int64_t *args, int slot) { return args[slot]; }
static inline uint32_t argtape_u32(const int64_t *args, int slot) { return (uint32_t)args[slot]; }
static inline uint64_t argtape_u64(const int64_t *args, int slot) { return (uint64_t)args[slot]; }

/* Blocks and lanes */

static inline int32_t argtape_block_index(const int64_t *args) {
    return ((const int32_t *)(uintptr_t)args[48])[0];
}

static inline int32_t argtape_block_count(const int64_t *args) {
    return ((const int32_t *)(uintptr_t)args[48])[1];
}

/* 1 on a cluster's second vector core, else 0. */
static inline int32_t argtape_lane(const int64_t *args) { return *(const int32_t *)(uintptr_t)args[49]; }

/* Waits until every kernel of every block of this task has called it too, or has returned. */
__attribute__((visibility("default"))) void argtape_barrier(void);

/* `bytes` zeroed bytes, the same for the same key among the kernels of this block. */
__attribute__((visibility("default"))) void *argtape_cluster_memory(uint64_t key, size_t bytes);

/* Ranks and windows. A tensor here is a view of a window, and an index counts its elements in
 * row-major order. A sender calls: store, cacheinvalid, fence, notify (or put, fence, notify). A
 * receiver calls: wait, cacheinvalid_all, load (or wait, get). Nothing adds any of them for you. */

enum argtape_update { ARGTAPE_ADD = 0, ARGTAPE_SET = 1 };
enum argtape_until {
    ARGTAPE_EQ = 0,
    ARGTAPE_NE = 1,
    ARGTAPE_GT = 2,
    ARGTAPE_GE = 3,
    ARGTAPE_LT = 4,
    ARGTAPE_LE = 5
};

/* What the calls below are made of. */
__attribute__((visibility("default"))) int64_t argtape_comm(uint32_t call, const argtape_tensor *t,
                                                            uint64_t index, int64_t number, int32_t mode,
                                                            const void *first, const uint32_t *second);

static inline int32_t argtape_rank(void) { return (int32_t)argtape_comm(0, NULL, 0, 0, 0, NULL, NULL); }
static inline int32_t argtape_rank_count(void) { return (int32_t)argtape_comm(1, NULL, 0, 0, 0, NULL, NULL); }

/* Elements from `t` to the same place on rank `peer`. */
static inline int64_t argtape_peer_offset(const argtape_tensor *t, int32_t peer) {
    return argtape_comm(2, t, 0, peer, 0, NULL, NULL);
}

/* The same view of the window on rank `peer`. Every call below but wait takes it as it takes `t`. */
static inline argtape_tensor argtape_peer(const argtape_tensor *t, int32_t peer) {
    argtape_tensor remote = *t;
    remote.buffer_addr += (uint64_t)argtape_peer_offset(t, peer) * argtape_element_size(t);
    return remote;
}

/* One element of `size` bytes, through the core's cache, which keeps its line until a cacheinvalid. */
static inline void argtape_load(const argtape_tensor *t, uint64_t index, void *value, size_t size) {
    argtape_comm(3, t, index, (int64_t)size, 0, value, NULL);
}

static inline void argtape_store(const argtape_tensor *t, uint64_t index, const void *value, size_t size) {
    argtape_comm(4, t, index, (int64_t)size, 0, value, NULL);
}

static inline float argtape_load_f32(const argtape_tensor *t, uint64_t index) {
    float value = 0;
    argtape_load(t, index, &value, sizeof value);
    return value;
}

static inline int32_t argtape_load_i32(const argtape_tensor *t, uint64_t index) {
    int32_t value = 0;
    argtape_load(t, index, &value, sizeof value);
    return value;
}

static inline void argtape_store_f32(const argtape_tensor *t, uint64_t index, float value) {
    argtape_store(t, index, &value, sizeof value);
}

static inline void argtape_store_i32(const argtape_tensor *t, uint64_t index, int32_t value) {
    argtape_store(t, index, &value, sizeof value);
}

/* Starts a transfer of `count` elements, past the cache. It is sure to have arrived only after a fence. */
static inline void argtape_put(const argtape_tensor *t, uint64_t index, const void *from, uint64_t count,
                               enum argtape_update update) {
    argtape_comm(5, t, index, (int64_t)count, update, from, NULL);
}

/* Copies `count` elements out of memory, past the cache. */
static inline void argtape_get(const argtape_tensor *t, uint64_t index, void *into, uint64_t count) {
    argtape_comm(6, t, index, (int64_t)count, 0, into, NULL);
}

/* Sends a signal to an int32 element. It does not wait for earlier puts or stores. */
static inline void argtape_notify(const argtape_tensor *t, uint64_t index, int32_t value,
                                  enum argtape_update update) {
    argtape_comm(7, t, index, value, update, NULL, NULL);
}

/* Sleeps until an int32 element of this rank's own window compares so with `expected`. */
static inline void argtape_wait(const argtape_tensor *t, uint64_t index, int32_t expected,
                                enum argtape_until until) {
    argtape_comm(8, t, index, expected, until, NULL, NULL);
}

/* Returns once this core's puts, and the lines that it wrote back, are in memory. */
static inline void argtape_fence(void) { argtape_comm(9, NULL, 0, 0, 0, NULL, NULL); }

/* Writes back and drops one 64-byte line: the one that holds the region's first element. Both lists
 * have an entry for each dimension of the tensor. */
static inline void argtape_cacheinvalid(const argtape_tensor *tensor, const uint32_t *shapes,
                                        const uint32_t *offsets) {
    argtape_comm(10, tensor, 0, 0, 0, shapes, offsets);
}

/* The same for every line of the core's cache. */
static inline void argtape_cacheinvalid_all(void) { argtape_comm(11, NULL, 0, 0, 0, NULL, NULL); }

/* 16-bit floats. Narrowing rounds to nearest, ties to even. */

static inline float argtape_from_bf16(uint16_t bits) { return argtape_float_from_bits((uint32_t)bits << 16); }

static inline uint16_t argtape_to_bf16(float value) {
    uint32_t bits = argtape_float_bits(value);
    if ((bits & 0x7fffffffu) > 0x7f800000u)
        return (uint16_t)(bits >> 16 | 0x40u);
    return (uint16_t)((bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}

static inline float argtape_from_fp16(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000u) << 16, rest = bits & 0x7fffu;
    if (rest >= 0x7c00u)
        return argtape_float_from_bits(sign | 0x7f800000u | rest << 13);
    if (rest < 0x400u) /* subnormal: a count of 2^-24 */
        return argtape_float_from_bits(sign | argtape_float_bits((float)rest / 16777216.0f));
    return argtape_float_from_bits(sign | ((rest << 13) + (112u << 23)));
}

static inline uint16_t argtape_to_fp16(float value) {
    uint32_t bits = argtape_float_bits(value), sign = bits >> 16 & 0x8000u, rest = bits & 0x7fffffffu;
    uint32_t shift = 13;
    if (rest > 0x7f800000u)
        return (uint16_t)(sign | 0x7e00u | (rest >> 13 & 0x3ffu));
    if (rest >= 0x47800000u)
        return (uint16_t)(sign | 0x7c00u);
    if (rest < 0x33000000u)
        return (uint16_t)sign;
    if (rest < 0x38800000u) {
        shift = 126u - (rest >> 23);
        rest = (rest & 0x7fffffu) | 0x800000u;
    } else {
        rest -= 112u << 23;
    }
    return (uint16_t)(sign | (rest + (1u << (shift - 1)) - 1u + (rest >> shift & 1u)) >> shift);
}

#ifdef __cplusplus
}
#endif

#endif
