// Dynamic quantisation of a tensor that fits in the registers of the whole GPU, with one read.
#include "grid_barrier.cuh"
#include "quantizing.cuh"

// The row waits in registers while the blocks exchange their ranges. It needs a cooperative launch.
extern "C" __global__ void __launch_bounds__(512, 1) quantize_cooperatively(const Slots<SLOTS> slots, const Parameters p) {
  const Held<12> held = held_by_grid<12>(slots, p);
  volatile Range* ranges = reinterpret_cast<Range*>(slots.at[WORKSPACE]);
  Range range = merge_team(held.range(), blockDim.x);
  if (threadIdx.x == 0) ranges[blockIdx.x].low = range.low, ranges[blockIdx.x].high = range.high;
  SYNC_GRID();  // also lets the next merge reuse the shared memory of the last
  for (u32 part = threadIdx.x; part < gridDim.x; part += blockDim.x) range.add(Range{ranges[part].low, ranges[part].high});
  const SCHEME scheme = scheme_of(merge_team(range, blockDim.x));
  if (held.lane == 0) store_parameters(scheme, slots, 0);
  held.quantize(scheme, reinterpret_cast<u8*>(slots.at[Q]));
}
