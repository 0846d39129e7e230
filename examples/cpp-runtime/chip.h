// The driver of a make-believe chip, whose memory is a file that a second process maps.
#pragma once

#include "launch.h"

#include <cstddef>
#include <string>

class Chip {
public:
    explicit Chip(bool mappable);
    Chip(const Chip &) = delete;
    Chip &operator=(const Chip &) = delete;
    ~Chip();

    bool can_map() const { return window_ != nullptr; }

    // Each returns 0, or an errno.
    int allocate(uint64_t bytes, uint64_t *addr);
    int map(uint64_t addr, void **mapped) const;
    int copy_out(void *to, uint64_t from, size_t bytes) const;
    int copy_in(uint64_t to, const void *from, size_t bytes) const;

    // Runs the device's program, which lies in `folder`. False if it failed.
    bool run(const std::string &folder, const Launch &launch) const;

private:
    int memory_;
    char *window_ = nullptr;
    uint64_t used_ = sizeof(Launch);
};
