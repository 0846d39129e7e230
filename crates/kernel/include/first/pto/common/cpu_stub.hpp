// pto-isa's barrier across blocks, SYNCALL, is an empty function on a CPU. argtape puts this file
// before pto-isa's of the same name, so that the calls wait at the task's barrier instead.
#pragma once
#include_next <pto/common/cpu_stub.hpp>

extern "C" void argtape_barrier_of(int cores);

// `Cores` is a pto::SyncCoreType: 0 for the vector cores, 1 for the cube cores, 2 for all.
template <auto Cores, typename... Unused> inline void argtape_syncall(Unused...) {
    argtape_barrier_of(static_cast<int>(Cores));
}

#define SYNCALL_IMPL argtape_syncall
#define SYNCALL_SOFT_IMPL argtape_syncall
#define SYNCALL_SOFT_AIC_IMPL argtape_syncall<1>
#define SYNCALL_SOFT_MIX_IMPL argtape_syncall
