#include "chip.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

Chip::Chip(bool mappable) : memory_(memfd_create("chip", 0)) {
    if (memory_ < 0 || ftruncate(memory_, kChipBytes) != 0)
        throw std::system_error(errno, std::generic_category(), "the chip's memory");
    if (mappable) {
        void *window = mmap(nullptr, kChipBytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory_, 0);
        if (window == MAP_FAILED)
            throw std::system_error(errno, std::generic_category(), "mapping the chip's memory");
        window_ = static_cast<char *>(window);
    }
}

Chip::~Chip() {
    if (window_ != nullptr)
        munmap(window_, kChipBytes);
    close(memory_);
}

int Chip::allocate(uint64_t bytes, uint64_t *addr) {
    const uint64_t start = (used_ + 511) / 512 * 512;
    if (bytes > kChipBytes - start)
        return ENOMEM;
    used_ = start + bytes;
    *addr = kChipBase + start;
    return 0;
}

int Chip::map(uint64_t addr, void **mapped) const {
    if (!can_map())
        return ENOTSUP;
    *mapped = window_ + (addr - kChipBase);
    return 0;
}

int Chip::copy_out(void *to, uint64_t from, size_t bytes) const {
    const ssize_t copied = pread(memory_, to, bytes, static_cast<off_t>(from - kChipBase));
    return copied == static_cast<ssize_t>(bytes) ? 0 : EIO;
}

int Chip::copy_in(uint64_t to, const void *from, size_t bytes) const {
    const ssize_t copied = pwrite(memory_, from, bytes, static_cast<off_t>(to - kChipBase));
    return copied == static_cast<ssize_t>(bytes) ? 0 : EIO;
}

bool Chip::run(const std::string &folder, const Launch &launch) const {
    std::string program = folder + "/tiny-device", descriptor = std::to_string(memory_), kernels = folder;
    char *args[] = {program.data(), descriptor.data(), kernels.data(), nullptr};
    pid_t device = 0;
    int status = 0;
    return copy_in(kChipBase, &launch, sizeof launch) == 0 &&
           posix_spawn(&device, program.c_str(), nullptr, nullptr, args, environ) == 0 &&
           waitpid(device, &status, 0) == device && status == 0;
}
