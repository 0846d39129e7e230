/* What programs that are already built rely on in the three headers: numbers, layouts and signatures.
 * It is only compiled. Add to it with each release; a line that has to change is a broken program. */
#include <argtape.h>
#include <argtape_device.h>
#include <argtape_host.h>

#define HOLDS(claim) _Static_assert(claim, #claim)
#define CALL(function, result, ...) HOLDS(_Generic(&function, result(*)(__VA_ARGS__) : 1, default : 0))
#define FIELD(name, field, offset, type)                                                                     \
    HOLDS(offsetof(name, field) == offset &&                                                                 \
          __builtin_types_compatible_p(__typeof__(((name *)0)->field), type))

/* argtape.h */

HOLDS(ARGTAPE_FLOAT32 == 0);
HOLDS(ARGTAPE_FLOAT16 == 1);
HOLDS(ARGTAPE_INT32 == 2);
HOLDS(ARGTAPE_INT16 == 3);
HOLDS(ARGTAPE_INT8 == 4);
HOLDS(ARGTAPE_UINT8 == 5);
HOLDS(ARGTAPE_BFLOAT16 == 6);
HOLDS(ARGTAPE_INT64 == 7);
HOLDS(ARGTAPE_UINT64 == 8);
HOLDS(ARGTAPE_UINT16 == 9);
HOLDS(ARGTAPE_UINT32 == 10);
HOLDS(ARGTAPE_BOOL == 11);
HOLDS(ARGTAPE_FP8E4M3FN == 12);
HOLDS(ARGTAPE_FP8E8M0 == 13);
HOLDS(ARGTAPE_FP4E2M1 == 14);
HOLDS(ARGTAPE_FLOAT64 == 128);
HOLDS(ARGTAPE_ADD == 0);
HOLDS(ARGTAPE_SET == 1);
HOLDS(ARGTAPE_EQ == 0);
HOLDS(ARGTAPE_NE == 1);
HOLDS(ARGTAPE_GT == 2);
HOLDS(ARGTAPE_GE == 3);
HOLDS(ARGTAPE_LT == 4);
HOLDS(ARGTAPE_LE == 5);

FIELD(argtape_tensor, buffer_addr, 0, uint64_t);
FIELD(argtape_tensor, buffer_bytes, 8, uint64_t);
FIELD(argtape_tensor, creator, 16, uint64_t);
FIELD(argtape_tensor, start_offset, 24, uint64_t);
FIELD(argtape_tensor, version, 32, int32_t);
FIELD(argtape_tensor, ndim, 36, uint32_t);
FIELD(argtape_tensor, dtype, 40, uint8_t);
FIELD(argtape_tensor, manual_dep, 41, uint8_t);
FIELD(argtape_tensor, contiguous, 42, uint8_t);
FIELD(argtape_tensor, address_space, 43, uint8_t);
FIELD(argtape_tensor, shape, 44, uint32_t[5]);
FIELD(argtape_tensor, extent, 64, uint64_t);
FIELD(argtape_tensor, strides, 72, uint32_t[5]);
FIELD(argtape_tensor, padding, 92, uint8_t[36]);
HOLDS(sizeof(argtape_tensor) == 128);

CALL(kernel_entry, void, int64_t *);
CALL(argtape_barrier, void, void);
CALL(argtape_cluster_memory, void *, uint64_t, size_t);
CALL(argtape_comm, int64_t, uint32_t, const argtape_tensor *, uint64_t, int64_t, int32_t, const void *,
     const uint32_t *);

/* argtape_device.h */

HOLDS(ARGTAPE_DEVICE_FIXED_BYTES == 8192);
HOLDS(ARGTAPE_DEVICE_RING_BYTES == 4608);
HOLDS(ARGTAPE_DEVICE_MARK_BYTES == 32);
HOLDS(ARGTAPE_DEVICE_API_VERSION == 1);
HOLDS(ARGTAPE_INPUT == 0);
HOLDS(ARGTAPE_OUTPUT == 1);
HOLDS(ARGTAPE_INOUT == 2);
HOLDS(ARGTAPE_DEPS_KNOWN == 1);
HOLDS(ARGTAPE_EARLY_DISPATCH == 2);
HOLDS(ARGTAPE_DEVICE_OK == 0);
HOLDS(ARGTAPE_DEVICE_OFF == 1);
HOLDS(ARGTAPE_DEVICE_NULL_POINTER == 2);
HOLDS(ARGTAPE_DEVICE_API_MISMATCH == 3);
HOLDS(ARGTAPE_DEVICE_ABI_MISMATCH == 4);
HOLDS(ARGTAPE_DEVICE_NOT_PREPARED == 5);
HOLDS(ARGTAPE_DEVICE_BAD_SHARED_MEMORY == 6);
HOLDS(ARGTAPE_DEVICE_SMALL_STORAGE == 7);
HOLDS(ARGTAPE_DEVICE_NO_SUCH_RING == 8);
HOLDS(ARGTAPE_DEVICE_BUSY == 9);
HOLDS(ARGTAPE_DEVICE_BAD_TASK == 10);
HOLDS(ARGTAPE_DEVICE_ALREADY_USED == 11);

FIELD(argtape_device_options, size, 0, uint32_t);
FIELD(argtape_device_options, api_version, 4, uint32_t);
FIELD(argtape_device_options, shared, 8, void *);
FIELD(argtape_device_options, shared_bytes, 16, uint64_t);
FIELD(argtape_device_options, storage, 24, void *);
FIELD(argtape_device_options, storage_bytes, 32, size_t);
FIELD(argtape_device_options, context, 40, void *);
FIELD(argtape_device_options, now_ns, 48, uint64_t (*)(void *));
FIELD(argtape_device_options, wait, 56, void (*)(void *, uint64_t));
FIELD(argtape_device_options, wake_host, 64, void (*)(void *));
FIELD(argtape_device_options, flush, 72, void (*)(void *, const void *, size_t));
FIELD(argtape_device_options, invalidate, 80, void (*)(void *, const void *, size_t));

FIELD(argtape_device_state, size, 0, uint32_t);
FIELD(argtape_device_state, rings, 4, uint32_t);
FIELD(argtape_device_state, waited_ns, 8, uint64_t);
FIELD(argtape_device_state, marks, 16, uint64_t);
FIELD(argtape_device_state, level, 24, uint32_t);
FIELD(argtape_device_state, profiling, 28, uint16_t);
FIELD(argtape_device_state, wants_run_inputs, 30, uint16_t);

FIELD(argtape_task, size, 0, uint32_t);
FIELD(argtape_task, blocks, 4, uint32_t);
FIELD(argtape_task, id, 8, uint64_t);
FIELD(argtape_task, funcs, 16, int32_t[3]);
FIELD(argtape_task, tensor_count, 28, uint16_t);
FIELD(argtape_task, scalar_count, 30, uint16_t);
FIELD(argtape_task, tensors, 32, const argtape_tensor *);
FIELD(argtape_task, roles, 40, const uint8_t *);
FIELD(argtape_task, generations, 48, const uint32_t *);
FIELD(argtape_task, scalars, 56, const uint64_t *);
FIELD(argtape_task, scalar_dtypes, 64, const uint8_t *);

FIELD(argtape_submission, size, 0, uint32_t);
FIELD(argtape_submission, flags, 4, uint32_t);
FIELD(argtape_submission, deps, 8, const uint64_t *);
FIELD(argtape_submission, dep_count, 16, size_t);
FIELD(argtape_submission, marks, 24, uint64_t);
FIELD(argtape_submission, run_inputs, 32, uint64_t);

CALL(argtape_device_attach, int32_t, const argtape_device_options *, argtape_device **);
CALL(argtape_device_detach, int32_t, argtape_device *);
CALL(argtape_device_enable_selective, int32_t, argtape_device *);
CALL(argtape_device_query, int32_t, const argtape_device *, argtape_device_state *);
CALL(argtape_device_submit, int32_t, argtape_device *, uint32_t, const argtape_task *,
     const argtape_submission *);
CALL(argtape_device_before_dispatch, int32_t, argtape_device *, uint32_t, const argtape_task *);
CALL(argtape_device_after_completion, int32_t, argtape_device *, uint32_t, const argtape_task *);
CALL(argtape_device_abandon, int32_t, argtape_device *, uint32_t, const argtape_task *);
CALL(argtape_device_fault, int32_t, argtape_device *, uint32_t, uint64_t, int32_t, uint64_t);
CALL(argtape_device_ran, int32_t, argtape_device *, uint32_t, uint64_t, uint16_t, uint64_t, uint64_t);
CALL(argtape_device_explain, const char *, argtape_device_status);
CALL(argtape_device_abi_version, uint32_t, void);

/* argtape_host.h */

HOLDS(ARGTAPE_HOST_API_VERSION == 1);
HOLDS(ARGTAPE_CORE_AIC == 1);
HOLDS(ARGTAPE_CORE_AIV == 2);
HOLDS(ARGTAPE_LEVEL_OFF == 0);
HOLDS(ARGTAPE_LEVEL_PARTIAL == 1);
HOLDS(ARGTAPE_LEVEL_FULL == 2);
HOLDS(ARGTAPE_LEVEL_HYBRID == 3);
HOLDS(ARGTAPE_FORCE == 1);
HOLDS(ARGTAPE_PROFILING == 2);
HOLDS(ARGTAPE_OUTPUTS_BEFORE == 4);
HOLDS(ARGTAPE_FINGERPRINT == 8);
HOLDS(ARGTAPE_SELECT_RUN_INPUTS == 16);
HOLDS(ARGTAPE_HOST_OK == 0);
HOLDS(ARGTAPE_HOST_NULL_POINTER == 1);
HOLDS(ARGTAPE_HOST_API_MISMATCH == 2);
HOLDS(ARGTAPE_HOST_INVALID == 3);
HOLDS(ARGTAPE_HOST_TAPE_ERROR == 4);
HOLDS(ARGTAPE_HOST_DEVICE_ERROR == 5);
HOLDS(ARGTAPE_HOST_LOSS == 6);
HOLDS(ARGTAPE_HOST_FINISHED == 7);
HOLDS(ARGTAPE_HOST_INTERNAL == 8);

FIELD(argtape_host_options, size, 0, uint32_t);
FIELD(argtape_host_options, api_version, 4, uint32_t);
FIELD(argtape_host_options, path, 8, const char *);
FIELD(argtape_host_options, platform, 16, const char *);
FIELD(argtape_host_options, rings, 24, uint32_t);
FIELD(argtape_host_options, level, 28, uint32_t);
FIELD(argtape_host_options, flags, 32, uint32_t);
FIELD(argtape_host_options, rank, 36, int32_t);
FIELD(argtape_host_options, ranks, 40, uint32_t);
FIELD(argtape_host_options, dispatch, 44, int32_t);
FIELD(argtape_host_options, ring_bytes, 48, uint64_t);
FIELD(argtape_host_options, deadline_ns, 56, uint64_t);
FIELD(argtape_host_options, budget_bytes, 64, uint64_t);
FIELD(argtape_host_options, keep_last, 72, uint64_t);
FIELD(argtape_host_options, select_funcs, 80, const uint32_t *);
FIELD(argtape_host_options, select_func_count, 88, size_t);
FIELD(argtape_host_options, select_slots, 96, uint64_t);
FIELD(argtape_host_options, select_first_task, 104, uint64_t);
FIELD(argtape_host_options, select_last_task, 112, uint64_t);
FIELD(argtape_host_options, select_every, 120, uint64_t);
FIELD(argtape_host_options, select_first, 128, uint64_t);

FIELD(argtape_memory, size, 0, uint32_t);
FIELD(argtape_memory, context, 8, void *);
FIELD(argtape_memory, allocate, 16, int (*)(void *, uint64_t, uint64_t *));
FIELD(argtape_memory, release, 24, void (*)(void *, uint64_t));
FIELD(argtape_memory, map, 32, int (*)(void *, uint64_t, uint64_t, void **));
FIELD(argtape_memory, unmap, 40, void (*)(void *, uint64_t, void *));
FIELD(argtape_memory, copy_to_host, 48, int (*)(void *, void *, uint64_t, size_t));
FIELD(argtape_memory, copy_to_device, 56, int (*)(void *, uint64_t, const void *, size_t));
FIELD(argtape_memory, enter_thread, 64, int (*)(void *));

FIELD(argtape_result, size, 0, uint32_t);
FIELD(argtape_result, path, 8, const char *);
FIELD(argtape_result, tasks, 16, uint64_t);
FIELD(argtape_result, unfinished, 24, uint64_t);
FIELD(argtape_result, replayable, 32, uint64_t);
FIELD(argtape_result, records, 40, uint64_t);
FIELD(argtape_result, payload_bytes, 48, uint64_t);
FIELD(argtape_result, stored_bytes, 56, uint64_t);
FIELD(argtape_result, lost_records, 64, uint64_t);
FIELD(argtape_result, lost_payloads, 72, uint64_t);
FIELD(argtape_result, lost_events, 80, uint64_t);
FIELD(argtape_result, waited_ns, 88, uint64_t);
FIELD(argtape_result, warnings, 96, const char *const *);
FIELD(argtape_result, warning_count, 104, size_t);

FIELD(argtape_kernel, size, 0, uint32_t);
FIELD(argtape_kernel, func, 4, uint32_t);
FIELD(argtape_kernel, core, 8, uint8_t);
FIELD(argtape_kernel, name, 16, const char *);
FIELD(argtape_kernel, hash, 24, const char *);
FIELD(argtape_kernel, compiler, 32, const char *);
FIELD(argtape_kernel, compiler_version, 40, const char *);
FIELD(argtape_kernel, flags, 48, const char *);

FIELD(argtape_buffer, size, 0, uint32_t);
FIELD(argtape_buffer, generation, 4, uint32_t);
FIELD(argtape_buffer, name, 8, const char *);
FIELD(argtape_buffer, addr, 16, uint64_t);
FIELD(argtape_buffer, bytes, 24, uint64_t);
FIELD(argtape_buffer, dtype, 32, uint8_t);
FIELD(argtape_buffer, ndim, 33, uint8_t);
FIELD(argtape_buffer, shape, 36, uint32_t[5]);

CALL(argtape_host_error, const char *, void);
CALL(argtape_host_abi_version, uint32_t, void);
CALL(argtape_host_start, int32_t, const argtape_host_options *, const argtape_memory *, argtape_host **);
CALL(argtape_host_shared, int32_t, const argtape_host *, uint64_t *, uint64_t *);
CALL(argtape_host_wake, int32_t, const argtape_host *);
CALL(argtape_host_finish, int32_t, argtape_host *, argtape_result *);
CALL(argtape_host_destroy, int32_t, argtape_host *);
CALL(argtape_host_name_kernel, int32_t, argtape_host *, const argtape_kernel *);
CALL(argtape_host_name_buffer, int32_t, argtape_host *, const argtape_buffer *);
CALL(argtape_host_name_cores, int32_t, argtape_host *, const uint8_t *, size_t);
CALL(argtape_host_pin, int32_t, argtape_host *, const char *, const char *);
CALL(argtape_host_note, int32_t, argtape_host *, const char *);
