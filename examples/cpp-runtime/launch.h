// What the host hands to the device: a Launch, at the start of the chip's memory.
#pragma once

#include <argtape.h>

#include <cstdint>

// The device's process maps the chip's memory here.
constexpr uint64_t kChipBase = 0x20'0000'0000;
constexpr uint64_t kChipBytes = 64 << 20;

// Threads 0 and 1 schedule tasks, and thread 2 submits them.
constexpr uint32_t kSchedulers = 2;

struct KernelEntry {
    const char *name;
    bool on_cube;
};
// By func id.
constexpr KernelEntry kKernels[] = {{"matmul", true}, {"scale", false}, {"row_sum", false}};

enum Access : uint8_t { kRead, kWrite, kUpdate };

struct Task {
    uint64_t id;
    uint32_t func, blocks;
    uint16_t tensor_count, scalar_count, dep_count;
    argtape_tensor tensors[3];
    uint8_t access[3];
    uint64_t scalars[1];
    uint8_t scalar_dtypes[1];
    uint64_t deps[8];
};

struct Launch {
    uint64_t recording_addr, recording_bytes; // argtape
    uint32_t task_count;
    Task tasks[32];
};
