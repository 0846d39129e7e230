#include "record.h"

#include <argtape_host.h>
#include <cstdio>
#include <stdexcept>

static Chip &of(void *context) { return *static_cast<Chip *>(context); }

argtape_host *start_recording(Chip &chip, const char *tape, Launch &launch) {
    argtape_memory memory = argtape_new_memory();
    memory.context = &chip;
    memory.allocate = [](void *c, uint64_t bytes, uint64_t *addr) { return of(c).allocate(bytes, addr); };
    memory.copy_to_host = [](void *c, auto... args) { return of(c).copy_out(args...); };
    memory.copy_to_device = [](void *c, auto... args) { return of(c).copy_in(args...); };
    if (chip.can_map())
        memory.map = [](void *c, uint64_t addr, uint64_t, void **mapped) { return of(c).map(addr, mapped); };

    argtape_host_options options = argtape_new_host_options(tape, kSchedulers + 1);
    options.ring_bytes = 64 << 10; // Smaller than the largest tensor, which streams through.
    argtape_host *host = nullptr;
    if (argtape_host_start(&options, &memory, &host) != ARGTAPE_HOST_OK)
        throw std::runtime_error(argtape_host_error());
    argtape_host_shared(host, &launch.recording_addr, &launch.recording_bytes);
    for (uint32_t func = 0; func < std::size(kKernels); func++) {
        const argtape_kernel kernel = argtape_new_kernel(func, kKernels[func].name);
        argtape_host_name_kernel(host, &kernel);
    }
    return host;
}

bool finish_recording(argtape_host *host) {
    argtape_result result = argtape_new_result();
    const bool whole = argtape_host_finish(host, &result) == ARGTAPE_HOST_OK;
    if (!whole)
        std::fprintf(stderr, "error: %s\n", argtape_host_error());
    for (size_t i = 0; i < result.warning_count; i++)
        std::fprintf(stderr, "warning: %s\n", result.warnings[i]);
    argtape_host_destroy(host);
    return whole;
}
