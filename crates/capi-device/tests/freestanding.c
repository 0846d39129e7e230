/* A program with no C library and no start-up code, which calls everything in the device half.
 * That it links with -nostdlib shows that the five functions below are all that the library needs. */
#include <argtape_device.h>

void *memcpy(void *to, const void *from, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        ((char *)to)[i] = ((const char *)from)[i];
    return to;
}

void *memmove(void *to, const void *from, size_t bytes) {
    if ((uintptr_t)to <= (uintptr_t)from)
        return memcpy(to, from, bytes);
    while (bytes-- > 0)
        ((char *)to)[bytes] = ((const char *)from)[bytes];
    return to;
}

void *memset(void *to, int byte, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        ((char *)to)[i] = (char)byte;
    return to;
}

int memcmp(const void *a, const void *b, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        if (((const char *)a)[i] != ((const char *)b)[i])
            return ((const unsigned char *)a)[i] - ((const unsigned char *)b)[i];
    return 0;
}

int bcmp(const void *a, const void *b, size_t bytes) { return memcmp(a, b, bytes); }

/* Scaled as a real clock is. The division comes from the library's archive, and must link too. */
static uint64_t now_ns(void *context) {
    static volatile uint64_t hertz = 50000000;
    return (uint64_t)((__uint128_t)(++*(uint64_t *)context) * 1000000000 / hertz);
}

/* As a host leaves it for a full dump with one ring of 4 KiB: a header, a control block, the ring. */
static uint64_t shared[(384 + 256 + 4096) / 8];
enum { MAGIC, VERSION_AND_RINGS, RING_BYTES, DEADLINE, LEVEL, HEAD = 384 / 8, OFFERED_RECORDS };

#define CHECK(holds)                                                                                         \
    if (!(holds))                                                                                            \
    return __LINE__

/* 0, or the line that failed. */
static int check(void) {
    static char storage[ARGTAPE_DEVICE_STORAGE_BYTES(1, 1)];
    static char once_storage[ARGTAPE_DEVICE_ONCE_STORAGE_BYTES(1)];
    static uint64_t clock;
    argtape_device *device = NULL;
    argtape_device_options options = argtape_new_device_options();
    options.shared = shared;
    options.shared_bytes = sizeof shared;
    options.storage = storage;
    options.storage_bytes = sizeof storage;
    options.once_storage = once_storage;
    options.once_storage_bytes = sizeof once_storage;
    options.context = &clock;
    options.now_ns = now_ns;
    CHECK(argtape_device_attach(&options, &device) == ARGTAPE_DEVICE_NOT_PREPARED);
    memcpy(&shared[MAGIC], "argtape>", 8);
    shared[VERSION_AND_RINGS] = 1ULL << 32 | (argtape_device_abi_version() + 1);
    shared[RING_BYTES] = 4096;
    shared[DEADLINE] = 10;
    shared[LEVEL] = 2;
    CHECK(argtape_device_attach(&options, &device) == ARGTAPE_DEVICE_ABI_MISMATCH);
    CHECK(memcmp(argtape_device_explain(ARGTAPE_DEVICE_ABI_MISMATCH), "the host and device", 19) == 0);
    shared[VERSION_AND_RINGS]--;
    CHECK(argtape_device_attach(&options, &device) == ARGTAPE_DEVICE_OK);

    const uint64_t scalars[] = {7, 8};
    argtape_task task = argtape_new_task(1);
    task.scalar_count = 2;
    task.scalars = scalars;
    const argtape_submission submission = argtape_new_submission();
    CHECK(argtape_device_submit(device, 0, &task, &submission) == ARGTAPE_DEVICE_OK);
    CHECK(argtape_device_before_dispatch(device, 0, &task) == ARGTAPE_DEVICE_OK);
    CHECK(argtape_device_ran(device, 0, task.id, 0, 1, 2) == ARGTAPE_DEVICE_OK);
    CHECK(argtape_device_fault(device, 0, task.id, 11, 0) == ARGTAPE_DEVICE_OK);
    CHECK(argtape_device_abandon(device, 0, &task) == ARGTAPE_DEVICE_OK);
    CHECK(argtape_device_after_completion(device, 0, &task) == ARGTAPE_DEVICE_OK);
    CHECK(shared[HEAD] > 0 && shared[OFFERED_RECORDS] == 2);

    /* No host is there to keep the copy. */
    const uint64_t head = shared[HEAD], addr = (uintptr_t)scalars;
    CHECK(argtape_device_take_once(device, 0, addr, sizeof scalars, 0) == ARGTAPE_DEVICE_NOT_TAKEN);
    CHECK(shared[HEAD] > head);
    CHECK(argtape_device_check_again(device, 0, addr) == ARGTAPE_DEVICE_OK);
    CHECK(argtape_device_check_all_again(device, 0) == ARGTAPE_DEVICE_OK);

    argtape_device_state state = argtape_new_device_state();
    CHECK(argtape_device_enable_selective(device) == ARGTAPE_DEVICE_OK);
    CHECK(argtape_device_query(device, &state) == ARGTAPE_DEVICE_OK && state.rings == 1 && state.level == 2);
    CHECK(argtape_device_detach(device) == ARGTAPE_DEVICE_OK);
    CHECK(argtape_device_submit(device, 0, &task, NULL) == ARGTAPE_DEVICE_OFF);
    return 0;
}

#if defined(__x86_64__)
__attribute__((force_align_arg_pointer)) void _start(void) {
    __asm__ volatile("syscall" : : "a"(60), "D"(check()));
}
#elif defined(__aarch64__)
void _start(void) { __asm__ volatile("mov x0, %0; mov x8, #93; svc #0" : : "r"((long)check()) : "x0", "x8"); }
#endif
