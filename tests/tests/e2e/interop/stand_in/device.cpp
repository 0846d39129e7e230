// A stand-in device. Its memory starts as junk, and the host can reach it only through a copy.
#include <acl/acl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include <map>

static std::map<void *, size_t> memory;
static int sub_block;

static void protect(int access) {
    for (const auto &allocation : memory)
        mprotect(allocation.first, allocation.second, access);
}

aclError aclrtMalloc(void **device, size_t size, aclrtMemMallocPolicy) {
    *device = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*device == MAP_FAILED)
        return 1;
    memset(*device, 0xa5, size);
    memory[*device] = size;
    protect(PROT_NONE);
    return 0;
}

aclError aclrtFree(void *device) { return memory.erase(device) == 1 ? 0 : 1; }

aclError aclrtMemcpy(void *to, size_t room, const void *from, size_t size, aclrtMemcpyKind kind) {
    const auto device = memory.find(kind == ACL_MEMCPY_HOST_TO_DEVICE ? to : const_cast<void *>(from));
    if (device == memory.end() || size > device->second || size > room)
        return 1;
    protect(PROT_READ | PROT_WRITE);
    memcpy(to, from, size);
    protect(PROT_NONE);
    return 0;
}

int get_subblockid() { return sub_block; }

// replay_kernel.cpp, compiled once for each kind of core.
extern "C" void cube_entry(int64_t *args);
extern "C" void vector_entry(int64_t *args);

extern "C" void launch_replay(void *args, void *) {
    protect(PROT_READ | PROT_WRITE);
    cube_entry(static_cast<int64_t *>(args));
    for (sub_block = 0; sub_block < 2; sub_block++)
        vector_entry(static_cast<int64_t *>(args));
    protect(PROT_NONE);
}
