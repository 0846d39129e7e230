// The device's program, in a process of its own: one thread submits tasks, and the others run them.
#include "launch.h"
#include "record.h" // argtape

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace {

using Kernel = void (*)(int64_t *args);

// Hands out tasks in order, each once it is submitted and those that it depends on are done.
class Queue {
public:
    explicit Queue(const Launch &launch) : launch_(launch), done_(launch.task_count) {}

    void submit() {
        const std::lock_guard lock(mutex_);
        submitted_++;
        changed_.notify_all();
    }

    const Task *take() {
        std::unique_lock lock(mutex_);
        if (taken_ == launch_.task_count)
            return nullptr;
        const Task &task = launch_.tasks[taken_++];
        const auto is_done = [&](uint64_t id) -> bool { return done_[id]; };
        changed_.wait(lock, [&] {
            return task.id < submitted_ && std::all_of(task.deps, task.deps + task.dep_count, is_done);
        });
        return &task;
    }

    void complete(const Task &task) {
        const std::lock_guard lock(mutex_);
        done_[task.id] = true;
        changed_.notify_all();
    }

private:
    const Launch &launch_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<bool> done_;
    uint32_t submitted_ = 0, taken_ = 0;
};

void run_blocks(const Task &task, Kernel kernel) {
    int32_t block[12] = {0, static_cast<int32_t>(task.blocks)}, core[6] = {};
    int64_t args[50] = {};
    for (uint16_t i = 0; i < task.tensor_count; i++)
        args[i] = reinterpret_cast<int64_t>(&task.tensors[i]);
    std::copy_n(task.scalars, task.scalar_count, args + task.tensor_count);
    args[48] = reinterpret_cast<int64_t>(block);
    args[49] = reinterpret_cast<int64_t>(core);
    for (; block[0] < block[1]; block[0]++)
        kernel(args);
}

void schedule(uint32_t thread, Queue &queue, const std::vector<Kernel> &kernels) {
    while (const Task *task = queue.take()) {
        record_before(thread, *task); // argtape
        run_blocks(*task, kernels[task->func]);
        record_after(thread, *task); // argtape
        queue.complete(*task);
    }
}

int fail(const char *why) {
    std::fprintf(stderr, "tiny-device: %s\n", why);
    return 1;
}

} // namespace

int main(int argc, char **argv) {
    if (argc != 3)
        return fail("tiny-host starts this program");
    void *base = reinterpret_cast<void *>(kChipBase);
    const int flags = MAP_SHARED | MAP_FIXED_NOREPLACE;
    if (mmap(base, kChipBytes, PROT_READ | PROT_WRITE, flags, std::atoi(argv[1]), 0) != base)
        return fail("cannot map the chip's memory");
    const Launch &launch = *static_cast<const Launch *>(base);

    std::vector<Kernel> kernels;
    for (const KernelEntry &entry : kKernels) {
        void *library = dlopen((std::string(argv[2]) + "/" + entry.name + ".so").c_str(), RTLD_NOW);
        void *symbol = library != nullptr ? dlsym(library, "kernel_entry") : nullptr;
        if (symbol == nullptr)
            return fail(dlerror());
        kernels.push_back(reinterpret_cast<Kernel>(symbol));
    }

    attach_recording(launch); // argtape
    Queue queue(launch);
    std::vector<std::thread> schedulers;
    for (uint32_t thread = 0; thread < kSchedulers; thread++)
        schedulers.emplace_back([&, thread] { schedule(thread, queue, kernels); });
    for (uint32_t index = 0; index < launch.task_count; index++) {
        record_submit(kSchedulers, launch.tasks[index]); // argtape
        queue.submit();
    }
    for (std::thread &scheduler : schedulers)
        scheduler.join();
}
