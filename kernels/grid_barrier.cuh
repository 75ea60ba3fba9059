// SYNC_GRID() waits for every thread of a cooperative launch, and orders their earlier writes before it.
//
// cooperative_groups.h does this, but NVRTC comes without it. The driver gives each cooperative launch a
// counter whose low 31 bits are zero, at an address that it leaves in two environment registers.
#pragma once

#include "numbers.cuh"

#ifdef __CUDA_ARCH__
DEVICE void sync_grid() {
  __syncthreads();
  if (threadIdx.x == 0) {
    u32 high, low, seen;
    asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
    const u64 counter = (u64(high) << 32 | low) + 4;
    // The shares add up to 2^31, so the top bit turns when the last block arrives.
    const u32 share = blockIdx.x ? 1 : 0x80000001 - gridDim.x;
    u32 before;
    asm volatile("atom.release.gpu.global.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(share) : "memory");
    do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
    while (i32(seen ^ before) >= 0);
  }
  __syncthreads();
}
#define SYNC_GRID() sync_grid()
#else
// The CPU runs a block at a time, so it runs the grid twice: up to the barrier, and then all the way.
#define SYNC_GRID() if (__syncthreads(), cuda_on_cpu::is_rehearsal) return
#endif
