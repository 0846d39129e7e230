// argtape_host.h: argtape's host-side collector, for C99 and C++11, and later.
// docs/embedding.md is the guide. Generated from crates/capi-host by `cargo xtask capi --write`.

#ifndef ARGTAPE_HOST_H
#define ARGTAPE_HOST_H

#include <stddef.h>
#include <stdint.h>

// The version of this header. It changes only when a program built with an older one cannot work.
#define ARGTAPE_HOST_API_VERSION 1

// A cube core.
#define ARGTAPE_CORE_AIC 1

// A vector core.
#define ARGTAPE_CORE_AIV 2

// Events, and no argument.
#define ARGTAPE_LEVEL_OFF 0

// Marked arguments only.
#define ARGTAPE_LEVEL_PARTIAL 1

// Every argument.
#define ARGTAPE_LEVEL_FULL 2

// Every descriptor and scalar, and the payloads that are marked or selected.
#define ARGTAPE_LEVEL_HYBRID 3

// A flag: replace an existing tape.
#define ARGTAPE_FORCE 1

// A flag: also record times and cores.
#define ARGTAPE_PROFILING 2

// A flag: also record pure outputs before dispatch.
#define ARGTAPE_OUTPUTS_BEFORE 4

// A flag: where a record has no payload, keep its hash and statistics.
#define ARGTAPE_FINGERPRINT 8

// A flag, at the hybrid level: also keep the payloads in each submission's `run_inputs`.
#define ARGTAPE_SELECT_RUN_INPUTS 16

// One recording. Any thread may use it, until `argtape_host_destroy`.
typedef struct argtape_host argtape_host;

// What a call came to: `ARGTAPE_HOST_OK`, or why not. `argtape_host_error` has the particulars.
// A number keeps its meaning, and a later release may add others.
typedef int32_t argtape_host_status;

// How to record. Start from `argtape_new_host_options(path, rings)`.
//
// The `select_` fields need the hybrid level. A payload is selected when it passes each that is set.
typedef struct argtape_host_options {
    // The struct's size.
    uint32_t size;
    // `ARGTAPE_HOST_API_VERSION`.
    uint32_t api_version;
    // The tape. `{rank}` in it stands for the rank. Without that, in a job of several ranks, it is the
    // folder that gets `rankN.tape`.
    const char *path;
    // The chip's name, or null.
    const char *platform;
    // The number of device threads that record, the orchestration's too: 1 to 64.
    uint32_t rings;
    // One of `ARGTAPE_LEVEL_`.
    uint32_t level;
    // `ARGTAPE_FORCE` and the other flags.
    uint32_t flags;
    // This chip's place in the job; negative for the rank that a launcher gave the process, if any.
    int32_t rank;
    // The job's number of ranks; 0 for the launcher's.
    uint32_t ranks;
    // Which of the chip's runs this is; negative for unknown.
    int32_t dispatch;
    // The size of each ring, a power of two from 4 KiB to 1 GiB; 0 for 2 MiB. A tensor may be larger.
    uint64_t ring_bytes;
    // How long a device thread waits for room in its ring before it drops and counts; 0 for 10 s.
    uint64_t deadline_ns;
    // The most payload bytes to store. Later payloads get fingerprints.
    uint64_t budget_bytes;
    // Keep the payloads of only this many finished tasks, the last ones; 0 for all.
    uint64_t keep_last;
    // Select the tasks that run any of these func ids.
    const uint32_t *select_funcs;
    // How many.
    size_t select_func_count;
    // Select slot N if bit N is set.
    uint64_t select_slots;
    // Select the tasks from this id on.
    uint64_t select_first_task;
    // Select the tasks up to this id, and it too.
    uint64_t select_last_task;
    // Select every Nth of the tasks that pass the above.
    uint64_t select_every;
    // Select the first N tasks of each kernel, among those that pass the above.
    uint64_t select_first;
} argtape_host_options;

// How the host reaches the device's memory. Start from `argtape_new_memory()`.
//
// Give `map` where that memory can be mapped into this process, as on a2a3, or else both copies, as
// on a5. A function returns 0 for success, and must not throw.
typedef struct argtape_memory {
    // The struct's size.
    uint32_t size;
    // Passed to each function below.
    void *context;
    // Sets `*addr` to `bytes` of device memory, aligned to 8 bytes, or better to a cache line. Required.
    int (*allocate)(void *context, uint64_t bytes, uint64_t *addr);
    // Gives that memory back.
    void (*release)(void *context, uint64_t addr);
    // Sets `*mapped` to where this process sees that memory.
    int (*map)(void *context, uint64_t addr, uint64_t bytes, void **mapped);
    // Undoes `map`.
    void (*unmap)(void *context, uint64_t addr, void *mapped);
    // Copies from the device, and returns when the copy is done. The draining thread calls it too.
    int (*copy_to_host)(void *context, void *to, uint64_t from, size_t bytes);
    // Copies to the device, in the same way.
    int (*copy_to_device)(void *context, uint64_t to, const void *from, size_t bytes);
    // Called once on the draining thread before its first copy, to bind that thread to the device.
    int (*enter_thread)(void *context);
} argtape_memory;

// What the tape holds and lacks. Start from `argtape_new_result()`.
//
// The strings last until `argtape_host_destroy`.
typedef struct argtape_result {
    // The struct's size.
    uint32_t size;
    // The tape's path, with the rank filled in.
    const char *path;
    // Tasks.
    uint64_t tasks;
    // Those that were dispatched and never completed.
    uint64_t unfinished;
    // Those with all that a replay needs.
    uint64_t replayable;
    // Records: one for each argument at each stage.
    uint64_t records;
    // Bytes in the records' payloads.
    uint64_t payload_bytes;
    // Those in the file, after equal pieces are shared.
    uint64_t stored_bytes;
    // Records of which nothing is left.
    uint64_t lost_records;
    // Records whose payload is lost or truncated.
    uint64_t lost_payloads;
    // Events that are lost.
    uint64_t lost_events;
    // How long the device's threads waited for the host, in all.
    uint64_t waited_ns;
    // What to tell the user: a selector that matched nothing, a budget that ran out, damage.
    const char *const *warnings;
    // How many.
    size_t warning_count;
} argtape_result;

// A kernel, and what built it. Start from `argtape_new_kernel(func, name)`. Any string may be null.
typedef struct argtape_kernel {
    // The struct's size.
    uint32_t size;
    // Its func id, 0 to 2047.
    uint32_t func;
    // `ARGTAPE_CORE_AIC`, `ARGTAPE_CORE_AIV`, or 0 for unknown.
    uint8_t core;
    // Its name.
    const char *name;
    // A hash of the built code, in hex.
    const char *hash;
    // The compiler's command.
    const char *compiler;
    // The compiler's version line.
    const char *compiler_version;
    // The compiler's flags.
    const char *flags;
} argtape_kernel;

// A buffer that goldens can name. Start from `argtape_new_buffer(name, addr, bytes)`.
typedef struct argtape_buffer {
    // The struct's size.
    uint32_t size;
    // As in the tasks' `generations`.
    uint32_t generation;
    // Its name.
    const char *name;
    // As in the descriptors' `buffer_addr`.
    uint64_t addr;
    // Its size.
    uint64_t bytes;
    // A dtype code of `<argtape.h>`.
    uint8_t dtype;
    // The number of dimensions; 0 for one that covers the buffer.
    uint8_t ndim;
    // The buffer as a row-major tensor.
    uint32_t shape[5];
} argtape_buffer;

// The call did what was asked.
#define ARGTAPE_HOST_OK 0

// A pointer that is needed is null.
#define ARGTAPE_HOST_NULL_POINTER 1

// The header does not fit this library, or a struct did not start from its `argtape_new_` function.
#define ARGTAPE_HOST_API_MISMATCH 2

// A value is out of range, or contradicts another.
#define ARGTAPE_HOST_INVALID 3

// The tape could not be created or written. What was written before still opens.
#define ARGTAPE_HOST_TAPE_ERROR 4

// One of the runtime's memory functions failed.
#define ARGTAPE_HOST_DEVICE_ERROR 5

// The tape is closed and valid, but lacks something that the device offered.
#define ARGTAPE_HOST_LOSS 6

// The recording has already finished.
#define ARGTAPE_HOST_FINISHED 7

// A bug in argtape.
#define ARGTAPE_HOST_INTERNAL 8

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's last failed call failed. It is never null, and lasts until the next one fails.
const char *argtape_host_error(void);

// The version of shared memory's layout. It must equal `argtape_device_abi_version()`.
uint32_t argtape_host_abi_version(void);

// Allocates and prepares the shared memory, creates the tape, and starts a thread that drains into it.
// Sets `*host`; on failure, to null, and then the memory is already given back.
//
// # Safety
//
// The memory's functions and context work until `argtape_host_destroy`. Nothing else that the
// arguments point to is used after the call, here or in any other.
argtape_host_status argtape_host_start(const struct argtape_host_options *options,
                                       const struct argtape_memory *memory, struct argtape_host **host);

// Tells the address that `allocate` gave, and its size: what `argtape_device_attach` needs.
// `bytes` may be null.
//
// # Safety
//
// `host` is null, or came from `argtape_host_start` and is not destroyed, here and in every other call.
argtape_host_status argtape_host_shared(const struct argtape_host *host, uint64_t *addr, uint64_t *bytes);

// Makes the collector drain now, and not at its next poll. It never blocks.
//
// # Safety
//
// As for `argtape_host_shared`.
argtape_host_status argtape_host_wake(const struct argtape_host *host);

// Drains what is left and closes the tape. Call it once the device has stopped, also after a failed run.
//
// `result` may be null. It is filled in after a loss or a failed write too. A second call gives the
// same answer.
//
// # Safety
//
// As for `argtape_host_shared`.
argtape_host_status argtape_host_finish(struct argtape_host *host, struct argtape_result *result);

// Closes the tape if it is still open, and gives back the shared memory. Null is allowed.
//
// # Safety
//
// As for `argtape_host_shared`. The device has stopped, and no other call with `host` is under way.
argtape_host_status argtape_host_destroy(struct argtape_host *host);

// Describes a kernel, in place of any earlier description of its func id.
//
// # Safety
//
// As for `argtape_host_shared`.
argtape_host_status argtape_host_name_kernel(struct argtape_host *host, const struct argtape_kernel *kernel);

// Names a kernel's arguments in slot order, tensors and then scalars, in place of any earlier names.
// A null or empty name leaves its slot without one.
//
// # Safety
//
// As for `argtape_host_shared`.
argtape_host_status argtape_host_name_arguments(struct argtape_host *host, uint32_t func,
                                                const char *const *names, size_t count);

// Names a buffer.
//
// # Safety
//
// As for `argtape_host_shared`.
argtape_host_status argtape_host_name_buffer(struct argtape_host *host, const struct argtape_buffer *buffer);

// Tells the kind of each core, by the number that `argtape_device_ran` gets.
//
// # Safety
//
// As for `argtape_host_shared`.
argtape_host_status argtape_host_name_cores(struct argtape_host *host, const uint8_t *kinds, size_t count);

// Records a toolchain's version. `argtape diff` shows the pins in which two runs differ.
//
// # Safety
//
// As for `argtape_host_shared`.
argtape_host_status argtape_host_pin(struct argtape_host *host, const char *name, const char *version);

// Records a sentence that a reader should know of this run.
//
// # Safety
//
// As for `argtape_host_shared`.
argtape_host_status argtape_host_note(struct argtape_host *host, const char *note);

#ifdef __cplusplus
} // extern "C"
#endif // __cplusplus

#endif /* ARGTAPE_HOST_H */

#ifndef ARGTAPE_HOST_DEFAULTS_H
#define ARGTAPE_HOST_DEFAULTS_H

// Start every struct from one of these: they fill in its size, which lets it grow in later releases.

// clang-format off
#ifdef __cplusplus
#define ARGTAPE_HOST_ZERO {}
#else
#define ARGTAPE_HOST_ZERO {0}
#endif
// clang-format on

// Records everything that `rings` device threads offer, into `path`.
static inline argtape_host_options argtape_new_host_options(const char *path, uint32_t rings) {
    argtape_host_options options = ARGTAPE_HOST_ZERO;
    options.size = sizeof options;
    options.api_version = ARGTAPE_HOST_API_VERSION;
    options.path = path;
    options.rings = rings;
    options.level = ARGTAPE_LEVEL_FULL;
    options.rank = options.dispatch = -1;
    options.budget_bytes = options.select_last_task = UINT64_MAX;
    return options;
}

static inline argtape_memory argtape_new_memory(void) {
    argtape_memory memory = ARGTAPE_HOST_ZERO;
    memory.size = sizeof memory;
    return memory;
}

static inline argtape_kernel argtape_new_kernel(uint32_t func, const char *name) {
    argtape_kernel kernel = ARGTAPE_HOST_ZERO;
    kernel.size = sizeof kernel;
    kernel.func = func;
    kernel.name = name;
    return kernel;
}

static inline argtape_buffer argtape_new_buffer(const char *name, uint64_t addr, uint64_t bytes) {
    argtape_buffer buffer = ARGTAPE_HOST_ZERO;
    buffer.size = sizeof buffer;
    buffer.name = name;
    buffer.addr = addr;
    buffer.bytes = bytes;
    return buffer;
}

static inline argtape_result argtape_new_result(void) {
    argtape_result result = ARGTAPE_HOST_ZERO;
    result.size = sizeof result;
    return result;
}

#endif // ARGTAPE_HOST_DEFAULTS_H
