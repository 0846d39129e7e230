#include "record.h"

#include <argtape_device.h>
#include <chrono>
#include <cstdio>
#include <thread>

static char storage[ARGTAPE_DEVICE_STORAGE_BYTES(kSchedulers + 1, 64)];
static argtape_device *device; // While it is null, the hooks do nothing.

static void report(argtape_device_status status) {
    if (status != ARGTAPE_DEVICE_OK && status != ARGTAPE_DEVICE_OFF)
        std::fprintf(stderr, "argtape: %s\n", argtape_device_explain(status));
}

void attach_recording(const Launch &launch) {
    using namespace std::chrono;
    argtape_device_options options = argtape_new_device_options();
    options.shared = reinterpret_cast<void *>(launch.recording_addr);
    options.shared_bytes = launch.recording_bytes;
    options.storage = storage;
    options.storage_bytes = sizeof storage;
    options.now_ns = [](void *) { return uint64_t(steady_clock::now().time_since_epoch() / 1ns); };
    options.wait = [](void *, uint64_t) { std::this_thread::sleep_for(50us); };
    if (options.shared != nullptr)
        report(argtape_device_attach(&options, &device));
}

template <typename Hook, typename... More>
static void call(Hook hook, uint32_t thread, const Task &own, More... more) {
    static_assert(kRead == ARGTAPE_INPUT && kWrite == ARGTAPE_OUTPUT && kUpdate == ARGTAPE_INOUT);
    argtape_task task = argtape_new_task(own.id);
    task.funcs[kKernels[own.func].on_cube ? 0 : 1] = static_cast<int32_t>(own.func);
    task.blocks = own.blocks;
    task.tensor_count = own.tensor_count;
    task.tensors = own.tensors;
    task.roles = own.access;
    task.scalar_count = own.scalar_count;
    task.scalars = own.scalars;
    task.scalar_dtypes = own.scalar_dtypes;
    report(hook(device, thread, &task, more...));
}

void record_submit(uint32_t thread, const Task &task) {
    argtape_submission submission = argtape_new_submission();
    submission.flags = ARGTAPE_DEPS_KNOWN;
    submission.deps = task.deps;
    submission.dep_count = task.dep_count;
    call(argtape_device_submit, thread, task, &submission);
}

void record_before(uint32_t thread, const Task &task) { call(argtape_device_before_dispatch, thread, task); }
void record_after(uint32_t thread, const Task &task) { call(argtape_device_after_completion, thread, task); }
