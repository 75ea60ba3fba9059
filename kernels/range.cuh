// The least and the greatest of some floats, NaN left out, and how threads merge theirs.
#pragma once

#include "memory.cuh"

// The smaller or the larger of each half of two words. Like fminf and fmaxf, it leaves NaN out.
template <bool Larger, class Half> DEVICE u32 extreme_pair(u32 a, u32 b, Half) {
  u32 pair = 0;
#if __CUDA_ARCH__ >= 800
  if constexpr (is_same<Half, f16> && Larger) asm("max.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  else if constexpr (is_same<Half, f16>) asm("min.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  else if constexpr (Larger) asm("max.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  else asm("min.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
#else
  for (int shift = 0; shift < 32; shift += 16) {
    const f32 x = decode(Half{u16(a >> shift)}), y = decode(Half{u16(b >> shift)});
    pair |= (is_nan(x) || (Larger ? y > x : y < x) ? b : a) & 0xffffu << shift;
  }
#endif
  return pair;
}

struct alignas(8) Range {
  f32 low, high;

  static DEVICE Range none() { return {infinity(), -infinity()}; }
  DEVICE void add(Range other) { low = fminf(low, other.low), high = fmaxf(high, other.high); }
  template <class Element> DEVICE void add(Element x) { add(Range{decode(x), decode(x)}); }
  // Halves are compared in pairs as they are. That is quicker, and leaves no floats to keep in registers.
  template <class Element, int V> DEVICE void add(const Pack<Element, V>& pack) {
    if constexpr (sizeof(Element) == 2) {
      Pack<Element, 2> least = {pack.words[0]}, most = least;
#pragma unroll
      for (int w = 1; w < 4; ++w) {
        least.words[0] = extreme_pair<false>(least.words[0], pack.words[w], Element());
        most.words[0] = extreme_pair<true>(most.words[0], pack.words[w], Element());
      }
#pragma unroll
      for (int j = 0; j < 2; ++j) add(Range{decode(least.get(j)), decode(most.get(j))});
    } else {
#pragma unroll
      for (int j = 0; j < V; ++j) add(pack.get(j));
    }
  }
};

DEVICE Range merge_lanes(Range range, u32 lanes) {
#pragma unroll
  for (u32 distance = 16; distance; distance /= 2) {
    if (distance < lanes)
      range.add(Range{__shfl_xor_sync(~0u, range.low, distance), __shfl_xor_sync(~0u, range.high, distance)});
  }
  return range;
}

// Gives each thread the range of its team, an aligned power of two of threads. The whole block must call it.
DEVICE Range merge_team(Range range, u32 team) {
  range = merge_lanes(range, team);
  if (team <= 32) return range;
  __shared__ Range of_warp[32];
  const u32 warp = threadIdx.x / 32, warps = team / 32;
  if (threadIdx.x % 32 == 0) of_warp[warp] = range;
  __syncthreads();
  return merge_lanes(of_warp[(warp & ~(warps - 1)) + (threadIdx.x & (warps - 1))], warps);
}
