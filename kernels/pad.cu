// Any padding in one pass, for elements of one size. pad_rows.cu has quicker kernels for the usual cases.
// Each block takes one tile of the flat output.
//
// Most packs are a plain copy or a plain fill. The few that cross a border are put on a list, and the whole
// block then does those an element a thread, so that no warp waits for one lane's slow path.
#include "memory.cuh"

#ifndef ELEMENT
#define ELEMENT u32
#endif

using T = ELEMENT;
constexpr int V = 16 / sizeof(T);
using P = Pack<T, V>;

enum Mode { CONSTANT, EDGE, PERIODIC };

// The host has already cropped: `before` is not negative, and `kept` elements of the input are used.
template <class Index> struct Axis {
  Divider<Index> length;  // of the output
  Divider<Index> cycle;   // CONSTANT: interior + 1. PERIODIC: the period
  Index before, kept, stride;
  Index phase, mirror;  // PERIODIC: output j is at c = (j + phase) % period, and reads c or mirror - c
};

template <class Index> struct Parameters {
  u64 immediate_fill, input_size, cropped;
  Index size, mode, outer_rank;
  // A row is the last padded axis with the unpadded ones after it, which make up a group.
  Divider<Index> row, group;
  Index copy_begin, copy_end;  // the part of a row that is one run of the input
  Axis<Index> last, outer[7];  // innermost first
};

template <class Index> constexpr Index FILL = Index(-1);

template <class Index> DEVICE Index source_of(Index j, const Axis<Index>& axis, Index mode) {
  Index k = j - axis.before;
  if (mode == CONSTANT) {
    if (j < axis.before || (axis.cycle.divisor > 1 && axis.cycle.split(k) != 0)) return FILL<Index>;
    return k < axis.kept ? k : FILL<Index>;
  }
  if (k < axis.kept) return k;
  if (mode == EDGE) return j < axis.before ? 0 : axis.kept - 1;
  j += axis.phase;
  k = axis.cycle.split(j);
  return k < axis.kept ? k : axis.mirror - k;
}

// An output element's place in the input, or FILL, and how many elements from it on continue that run.
template <class Index> struct Run { Index source, length; };

template <class Index> DEVICE Run<Index> locate(Index index, const Parameters<Index>& p) {
  Index column = p.row.split(index), base = 0;
#pragma unroll 1
  for (u32 a = 0; a < u32(p.outer_rank); ++a) {
    const Index k = source_of(p.outer[a].length.split(index), p.outer[a], p.mode);
    if (k == FILL<Index>) return {FILL<Index>, p.row.divisor - column};
    base += k * p.outer[a].stride;
  }
  if (column >= p.copy_begin && column < p.copy_end) return {base + column - p.copy_begin, p.copy_end - column};
  if (p.mode == CONSTANT && p.last.cycle.divisor == 1)
    return {FILL<Index>, (column < p.copy_begin ? p.copy_begin : p.row.divisor) - column};
  const Index within = p.group.split(column), k = source_of(column, p.last, p.mode);
  return {k == FILL<Index> ? k : base + k * p.group.divisor + within, p.group.divisor - within};
}

using Words = Pack<u32, 4>;

// The 16 bytes that start `skew` bytes into `low` and go on in `high`.
DEVICE Words realign(const Words& low, const Words& high, u32 skew) {
  u32 w[8];
#pragma unroll
  for (int k = 0; k < 4; ++k) w[k] = low.words[k], w[k + 4] = high.words[k];
#pragma unroll
  for (int k = 0; k < 6; ++k) w[k] = skew & 8 ? w[k + 2] : w[k];
#pragma unroll
  for (int k = 0; k < 5; ++k) w[k] = sizeof(T) < 8 && skew & 4 ? w[k + 1] : w[k];
  Words out;
#pragma unroll
  for (int k = 0; k < 4; ++k) out.words[k] = sizeof(T) < 4 ? __funnelshift_r(w[k], w[k + 1], 8 * skew) : w[k];
  return out;
}

template <class Index> DEVICE void pad(const Slots<3>& slots, const Parameters<Index>& p) {
  __shared__ u16 ragged[BLOCK * UNROLL];
  __shared__ u32 ragged_count;
  if (threadIdx.x == 0) ragged_count = 0;
  __syncthreads();

  const T* input = reinterpret_cast<const T*>(slots.at[0]);
  const Index input_skew = slots.at[0] % 16 / sizeof(T);
  const T fill = read_scalar<T>(slots.at[1], p.immediate_fill);
  T* out = reinterpret_cast<T*>(slots.at[2]);
  const Index tile = Index(blockIdx.x) * (THREADS * UNROLL * V);

  constexpr u32 SKIP = 16;
  Words low[UNROLL], high[UNROLL];
  u32 skew[UNROLL];
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    const u32 pack = u * BLOCK + threadIdx.x;
    low[u] = high[u] = bit_cast<Words>(P::splat(fill));
    skew[u] = SKIP;
    if (tile + pack * V >= p.size) continue;
    const Run<Index> run = locate(tile + pack * V, p);
    if (run.length >= V && P::fits(out)) {
      if (run.source == FILL<Index>) {
        skew[u] = 0;
        continue;
      }
      // The aligned accesses around the run must stay inside the input.
      const Index source = Index(p.cropped) + run.source, past = (input_skew + source) % V;
      if (source >= past && source - past + (past ? 2 * V : V) <= Index(p.input_size)) {
        const u32* aligned = reinterpret_cast<const u32*>(input + (source - past));
        skew[u] = u32(past * sizeof(T));
        low[u] = Words::load(aligned);
        if (past) high[u] = Words::load(aligned + 4);
        continue;
      }
    }
    ragged[atomicAdd(&ragged_count, 1u)] = u16(pack);
  }
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    if (skew[u] == SKIP) continue;
    realign(low[u], high[u], skew[u]).store(reinterpret_cast<u32*>(out + tile + (u * BLOCK + threadIdx.x) * V));
  }
  __syncthreads();

#pragma unroll 1
  for (u32 k = threadIdx.x; k < ragged_count * V; k += THREADS) {
    const Index index = tile + ragged[k / V] * V + k % V;
    if (index >= p.size) continue;
    const Index source = locate(index, p).source;
    out[index] = source == FILL<Index> ? fill : input[p.cropped + source];
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    pad32(const Slots<3> slots, const __grid_constant__ Parameters<u32> p) { pad(slots, p); }

extern "C" __global__ void __launch_bounds__(BLOCK)
    pad64(const Slots<3> slots, const __grid_constant__ Parameters<u64> p) { pad(slots, p); }
