// argtape_device.h: argtape's device-side collector, for C99 and C++11, and later.
// docs/embedding.md is the guide. Generated from crates/capi-device by `cargo xtask capi --write`.

#ifndef ARGTAPE_DEVICE_H
#define ARGTAPE_DEVICE_H

#include <stddef.h>
#include <stdint.h>

// The 128-byte descriptor that kernels get. <argtape.h> defines it, and the dtype codes.
struct argtape_tensor;

// Storage for `rings` threads and a table of `marks` entries. It may have any alignment.
#define ARGTAPE_DEVICE_STORAGE_BYTES(rings, marks)                                                           \
    (ARGTAPE_DEVICE_FIXED_BYTES + (size_t)(rings)*ARGTAPE_DEVICE_RING_BYTES +                                \
     (size_t)(marks)*ARGTAPE_DEVICE_MARK_BYTES)

// Storage for a table of `buffers` that are taken once at a time.
#define ARGTAPE_DEVICE_ONCE_STORAGE_BYTES(buffers) ((size_t)(buffers)*ARGTAPE_DEVICE_ONCE_BYTES)

// Storage that does not depend on the rings or the marks.
#define ARGTAPE_DEVICE_FIXED_BYTES 8192

// Storage for each ring.
#define ARGTAPE_DEVICE_RING_BYTES 4608

// Storage for each entry of the table of marks.
#define ARGTAPE_DEVICE_MARK_BYTES 32

// Storage for each entry of the table of buffers that are taken once.
#define ARGTAPE_DEVICE_ONCE_BYTES 48

// The version of this header. It changes only when a program built with an older one cannot work.
#define ARGTAPE_DEVICE_API_VERSION 1

// The task reads the tensor.
#define ARGTAPE_INPUT 0

// The task writes the tensor.
#define ARGTAPE_OUTPUT 1

// The task reads and writes the tensor.
#define ARGTAPE_INOUT 2

// A submission's flag: `deps` is every task that this one depends on, even if that is none.
#define ARGTAPE_DEPS_KNOWN 1

// A submission's flag: the task's consumers may be dispatched, and so recorded, before it completes.
#define ARGTAPE_EARLY_DISPATCH 2

// One chip's side of a recording. It lives in the storage given to `argtape_device_attach`.
typedef struct argtape_device argtape_device;

// What a call came to: `ARGTAPE_DEVICE_OK`, or why not. A number keeps its meaning, and a later
// release may add others.
typedef int32_t argtape_device_status;

// What the device collector needs from the runtime. Start from `argtape_new_device_options()`.
//
// The functions are called from every thread that records. They must not throw or call a hook.
typedef struct argtape_device_options {
    // The struct's size.
    uint32_t size;
    // `ARGTAPE_DEVICE_API_VERSION`.
    uint32_t api_version;
    // The memory that `argtape_host_start` prepared, as the device sees it.
    void *shared;
    // Its size; 0 to take the host's word for it, where a launch carries only the address.
    uint64_t shared_bytes;
    // All of the collector's state. What the rings leave over becomes the table of marks.
    void *storage;
    // Its size: see `ARGTAPE_DEVICE_STORAGE_BYTES`.
    size_t storage_bytes;
    // Passed to each function below.
    void *context;
    // Nanoseconds on a clock that never goes back. The only function that is required.
    uint64_t (*now_ns)(void *context);
    // Lets a little time pass while a ring is full. Without it the thread spins.
    void (*wait)(void *context, uint64_t waited_ns);
    // Has the host call `argtape_host_wake`. Without it the host finds a filling ring by polling.
    void (*wake_host)(void *context);
    // Makes this thread's writes to the range visible to the host, where caches are not coherent.
    void (*flush)(void *context, const void *start, size_t bytes);
    // Makes the host's and the cores' writes to the range visible to this thread.
    void (*invalidate)(void *context, const void *start, size_t bytes);
    // Memory for the table of `argtape_device_take_once`, or null. It may have any alignment.
    void *once_storage;
    // Its size: see `ARGTAPE_DEVICE_ONCE_STORAGE_BYTES`.
    size_t once_storage_bytes;
} argtape_device_options;

// What the host asked for, and how the recording goes. Start from `argtape_new_device_state()`.
typedef struct argtape_device_state {
    // The struct's size.
    uint32_t size;
    // The number of rings.
    uint32_t rings;
    // Nanoseconds that threads have waited for the host, the waits under way included. While this
    // grows, a watchdog should not take the run for deadlocked.
    uint64_t waited_ns;
    // The entries in the table of marks.
    uint64_t marks;
    // The host's level, 0 to 3.
    uint32_t level;
    // 1 when `argtape_device_ran` records anything.
    uint16_t profiling;
    // 1 when a submission's `run_inputs` is used, and so worth working out.
    uint16_t wants_run_inputs;
} argtape_device_state;

// A task. Start from `argtape_new_task(id)`. The arrays are read only during a call.
//
// Tensors take the first slots and scalars the next.
typedef struct argtape_task {
    // The struct's size.
    uint32_t size;
    // The number of SPMD blocks.
    uint32_t blocks;
    // Unique within the recording.
    uint64_t id;
    // The func ids, 0 to 2047, on the cube core and the two vector cores; negative for none.
    int32_t funcs[3];
    // At most 32.
    uint16_t tensor_count;
    // At most 16.
    uint16_t scalar_count;
    // The descriptors. A `buffer_bytes` of 0 means that the buffer's size is unknown.
    const struct argtape_tensor *tensors;
    // For each tensor, `ARGTAPE_INPUT`, `ARGTAPE_OUTPUT` or `ARGTAPE_INOUT`.
    const uint8_t *roles;
    // For each tensor, a number that tells apart the buffers that have had its address. Null means 0.
    const uint32_t *generations;
    // The words that the kernel gets.
    const uint64_t *scalars;
    // For each scalar, its dtype. Null means `ARGTAPE_UINT64`.
    const uint8_t *scalar_dtypes;
} argtape_task;

// What only the orchestration knows of a task. Start from `argtape_new_submission()`.
typedef struct argtape_submission {
    // The struct's size.
    uint32_t size;
    // `ARGTAPE_DEPS_KNOWN` and `ARGTAPE_EARLY_DISPATCH`.
    uint32_t flags;
    // The ids of the tasks that it depends on, finished or not. Read only with `ARGTAPE_DEPS_KNOWN`.
    const uint64_t *deps;
    // How many.
    size_t dep_count;
    // Bit N is set when the program marked slot N.
    uint64_t marks;
    // Bit N is set when the task reads slot N and no earlier task wholly produced it.
    uint64_t run_inputs;
} argtape_submission;

// The call did what was asked.
#define ARGTAPE_DEVICE_OK 0

// The device is null or detached, so nothing is recorded. A run without recording may rely on this.
#define ARGTAPE_DEVICE_OFF 1

// A pointer that is needed is null.
#define ARGTAPE_DEVICE_NULL_POINTER 2

// The header does not fit this library, or a struct did not start from its `argtape_new_` function.
#define ARGTAPE_DEVICE_API_MISMATCH 3

// The host's library lays out shared memory in another way.
#define ARGTAPE_DEVICE_ABI_MISMATCH 4

// No host collector has prepared the shared memory.
#define ARGTAPE_DEVICE_NOT_PREPARED 5

// The shared memory is shorter than the host made it, or not aligned to 8 bytes.
#define ARGTAPE_DEVICE_BAD_SHARED_MEMORY 6

// The storage cannot hold the host's number of rings and one mark.
#define ARGTAPE_DEVICE_SMALL_STORAGE 7

// The host made fewer rings.
#define ARGTAPE_DEVICE_NO_SUCH_RING 8

// Another call is under way on this ring. This one recorded nothing.
#define ARGTAPE_DEVICE_BUSY 9

// The task is not valid. Its event is recorded, and its arguments are counted as lost.
#define ARGTAPE_DEVICE_BAD_TASK 10

// A device has already recorded into the shared memory. What it wrote is left as it is.
#define ARGTAPE_DEVICE_ALREADY_USED 11

// The buffer was not taken once, and is recorded as any other. Nothing is lost.
#define ARGTAPE_DEVICE_NOT_TAKEN 12

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Joins the recording that the host started, and sets `*device`; on failure, to null.
//
// Call it once a recording, on one thread, before any thread calls a hook. Once a hook has recorded,
// another call is refused, and the first call's device goes on working.
//
// # Safety
//
// Until the last call with `*device`, the shared memory stays mapped, and the storage stays where it
// is and is used for nothing else.
argtape_device_status argtape_device_attach(const struct argtape_device_options *options,
                                            struct argtape_device **device);

// Makes later calls return `ARGTAPE_DEVICE_OFF`. Nothing needs flushing or freeing.
//
// # Safety
//
// `device` is null or came from `argtape_device_attach`, here and in every call below.
argtape_device_status argtape_device_detach(struct argtape_device *device);

// Turns a full dump into one of marked arguments only, for the tasks submitted from now on.
//
// # Safety
//
// As for `argtape_device_detach`.
argtape_device_status argtape_device_enable_selective(struct argtape_device *device);

// Fills in `*state`. Any thread may call it at any time.
//
// # Safety
//
// As for `argtape_device_detach`.
argtape_device_status argtape_device_query(const struct argtape_device *device,
                                           struct argtape_device_state *state);

// The orchestration submitted `task`. Call it before any scheduler can see the task.
//
// `ring` is the calling thread's own, here and below. Of the task, only the id, the blocks, the funcs
// and the counts are read. `submission` may be null, for no marks and unknown dependencies.
//
// # Safety
//
// `device` is null or came from `argtape_device_attach`, and `deps` is as long as its count.
argtape_device_status argtape_device_submit(struct argtape_device *device, uint32_t ring,
                                            const struct argtape_task *task,
                                            const struct argtape_submission *submission);

// Records inputs, in-outs and scalars. Call it once a task, after its producers have completed and
// before its first block starts.
//
// # Safety
//
// `device` is null or came from `argtape_device_attach`. Each array is null or as long as its count.
// Each tensor's buffer is readable for its `buffer_bytes`, or for its view if that is 0.
argtape_device_status argtape_device_before_dispatch(struct argtape_device *device, uint32_t ring,
                                                     const struct argtape_task *task);

// Records outputs and in-outs. Call it once a task, after its last block and before any task that
// depends on it starts.
//
// # Safety
//
// As for `argtape_device_before_dispatch`.
argtape_device_status argtape_device_after_completion(struct argtape_device *device, uint32_t ring,
                                                      const struct argtape_task *task);

// Records the outputs so far, flagged as partial, of a task that is given up on.
//
// For a task that was submitted and will never run, give a `tensor_count` of 0: that only frees its mark.
//
// # Safety
//
// As for `argtape_device_before_dispatch`.
argtape_device_status argtape_device_abandon(struct argtape_device *device, uint32_t ring,
                                             const struct argtape_task *task);

// A kernel of task `id` crashed with `signal`, reaching for `addr`. A signal handler may call it, if
// it may call the functions in the options.
//
// # Safety
//
// `device` is null or came from `argtape_device_attach`.
argtape_device_status argtape_device_fault(struct argtape_device *device, uint32_t ring, uint64_t id,
                                           int32_t signal, uint64_t addr);

// A kernel of task `id` ran on `core`, by the clock of `now_ns`. Call it before
// `argtape_device_after_completion`. It records only when the host asked for profiling.
//
// # Safety
//
// `device` is null or came from `argtape_device_attach`.
argtape_device_status argtape_device_ran(struct argtape_device *device, uint32_t ring, uint64_t id,
                                         uint16_t core, uint64_t start_ns, uint64_t end_ns);

// Copies a read-only buffer, such as a weight, and waits until the host has it. From then on, an input with
// this `buffer_addr` and generation refers to that copy: its record has its payload at any level, and moves
// no bytes.
//
// Call it once the buffer has its contents. It needs `once_storage` in the options.
//
// # Safety
//
// `device` is null or came from `argtape_device_attach`. The buffer stays readable until it is checked again.
argtape_device_status argtape_device_take_once(struct argtape_device *device, uint32_t ring,
                                               uint64_t buffer_addr, uint64_t buffer_bytes,
                                               uint32_t generation);

// Has the host hold a buffer that was taken once against its copy, and ends the references to it. For any
// other buffer it does nothing. Call it before the buffer is freed, or written by anything but a task's
// output or in-out.
//
// # Safety
//
// `device` is null or came from `argtape_device_attach`.
argtape_device_status argtape_device_check_again(struct argtape_device *device, uint32_t ring,
                                                 uint64_t buffer_addr);

// The same for all buffers that were taken once. Call it at the run's end, also of one that failed.
//
// # Safety
//
// `device` is null or came from `argtape_device_attach`.
argtape_device_status argtape_device_check_all_again(struct argtape_device *device, uint32_t ring);

// A sentence that says what `status` means. It is never null, and never freed.
const char *argtape_device_explain(argtape_device_status status);

// The version of shared memory's layout. It must equal `argtape_host_abi_version()`.
uint32_t argtape_device_abi_version(void);

#ifdef __cplusplus
} // extern "C"
#endif // __cplusplus

#endif /* ARGTAPE_DEVICE_H */

#ifndef ARGTAPE_DEVICE_DEFAULTS_H
#define ARGTAPE_DEVICE_DEFAULTS_H

// Start every struct from one of these: they fill in its size, which lets it grow in later releases.

// clang-format off
#ifdef __cplusplus
#define ARGTAPE_DEVICE_ZERO {}
#else
#define ARGTAPE_DEVICE_ZERO {0}
#endif
// clang-format on

static inline argtape_device_options argtape_new_device_options(void) {
    argtape_device_options options = ARGTAPE_DEVICE_ZERO;
    options.size = sizeof options;
    options.api_version = ARGTAPE_DEVICE_API_VERSION;
    return options;
}

static inline argtape_device_state argtape_new_device_state(void) {
    argtape_device_state state = ARGTAPE_DEVICE_ZERO;
    state.size = sizeof state;
    return state;
}

// A task of one block, with no kernel and no argument yet.
static inline argtape_task argtape_new_task(uint64_t id) {
    argtape_task task = ARGTAPE_DEVICE_ZERO;
    task.size = sizeof task;
    task.id = id;
    task.blocks = 1;
    task.funcs[0] = task.funcs[1] = task.funcs[2] = -1;
    return task;
}

static inline argtape_submission argtape_new_submission(void) {
    argtape_submission submission = ARGTAPE_DEVICE_ZERO;
    submission.size = sizeof submission;
    return submission;
}

#endif // ARGTAPE_DEVICE_DEFAULTS_H
