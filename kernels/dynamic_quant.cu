// Dynamic quantisation of each row of a matrix; a whole tensor is one row.
//
// A row that fits in a block's registers is read once, in one launch. A longer one is shared between
// blocks and takes two launches, `find_ranges` and `quantize_parts`, with no atomics and nothing to clear.
// A small tensor takes one launch too, `quantize_redundantly`.
#include "quantizing.cuh"

// A team of threads within one block takes a row.
template <int HELD> DEVICE void quantize_held(const Slots<SLOTS>& slots, const Parameters& p, u32 team_log2) {
  const u32 team = 1u << team_log2, lane = threadIdx.x & (team - 1);
  const u64 row = (u64(blockIdx.x) * blockDim.x + threadIdx.x) >> team_log2;
  const u32 columns = row < p.rows ? u32(p.columns) : 0;  // spare threads still take part in the merge
  const T* x = reinterpret_cast<const T*>(slots.at[X]) + row * columns;
  const Held<HELD> held(x, columns, lane, team, [&](u32 units) { return units >> team_log2; });
  const SCHEME scheme = scheme_of(merge_team(held.range(), team));
  if (lane == 0 && row < p.rows) store_parameters(scheme, slots, row);
  held.quantize(scheme, reinterpret_cast<u8*>(slots.at[Q]) + row * columns);
}

extern "C" __global__ void __launch_bounds__(1024) quantize_rows(const Slots<SLOTS> slots, const Parameters p) {
  quantize_held<4>(slots, p, u32(p.sharers));
}

// Half the threads may have twice the registers.
extern "C" __global__ void __launch_bounds__(512, 1) quantize_wide_rows(const Slots<SLOTS> slots, const Parameters p) {
  quantize_held<16>(slots, p, 9);
}

// A block's place among those that share a row, with `thread` of `threads` counting across all of them.
struct Share {
  u64 row, thread, threads;

  DEVICE explicit Share(const Parameters& p)
      : row(blockIdx.x / u32(p.sharers)),
        thread(u64(blockIdx.x % u32(p.sharers)) * blockDim.x + threadIdx.x),
        threads(p.sharers * blockDim.x) {}
};

// The range of one thread's part of a row, which it reads LOADS packs at a time.
template <int LOADS, class Index> DEVICE Range range_of_part(const T* x, u64 columns, Index thread, Index threads) {
  const Split<V> split(x, columns);
  const T* first = x + split.head;
  Range range = Range::none();
  Index pack = thread;
  for (; pack + (LOADS - 1) * threads < Index(split.units); pack += LOADS * threads) {
    P packs[LOADS];
#pragma unroll
    for (int u = 0; u < LOADS; ++u) packs[u] = P::load(first + (pack + u * threads) * V);
#pragma unroll
    for (int u = 0; u < LOADS; ++u) range.add(packs[u]);
  }
#pragma unroll 1
  for (; pack < Index(split.units); pack += threads) range.add(P::load(first + pack * V));
  if (thread < split.head) range.add(x[thread]);
  if (split.tail_begin + thread < columns) range.add(x[split.tail_begin + thread]);
  return range;
}

extern "C" __global__ void __launch_bounds__(1024) find_ranges(const Slots<SLOTS> slots, const Parameters p) {
  const Share share(p);
  const T* x = reinterpret_cast<const T*>(slots.at[X]) + share.row * p.columns;
  const Range range = merge_team(range_of_part<UNROLL>(x, p.columns, share.thread, share.threads), blockDim.x);
  if (threadIdx.x == 0) reinterpret_cast<Range*>(slots.at[WORKSPACE])[blockIdx.x] = range;
}

// Without the 1, the compiler may spill so as to fit two such blocks.
extern "C" __global__ void __launch_bounds__(1024, 1) quantize_parts(const Slots<SLOTS> slots, const Parameters p) {
  const Share share(p);
  const Range* ranges = reinterpret_cast<const Range*>(slots.at[WORKSPACE]) + share.row * p.sharers;
  Range range = Range::none();
  for (u32 part = threadIdx.x; part < p.sharers; part += blockDim.x) range.add(ranges[part]);
  const SCHEME scheme = scheme_of(merge_team(range, blockDim.x));
  if (share.thread == 0) store_parameters(scheme, slots, share.row);

  const T* x = reinterpret_cast<const T*>(slots.at[X]) + share.row * p.columns;
  u8* q = reinterpret_cast<u8*>(slots.at[Q]) + share.row * p.columns;
  Split<16> split(q, p.columns);
  if (!P::fits(x + split.head)) split.units = 0, split.tail_begin = split.head;  // no boundary in common

  // A unit is one store and LOADS loads. The row is read from its end, which find_ranges left in the L2.
  constexpr int LOADS = 16 / V, UNITS = (UNROLL + LOADS - 1) / LOADS;
#pragma unroll 1
  for (i64 top = i64(split.units - 1 - share.thread); top >= 0; top -= i64(UNITS * share.threads)) {
    P packs[UNITS][LOADS];
#pragma unroll
    for (int u = 0; u < UNITS; ++u) {
      const i64 unit = top - i64(u * share.threads);
#pragma unroll
      for (int k = 0; k < LOADS; ++k) packs[u][k] = P::load(x + split.head + (unit < 0 ? top : unit) * 16 + k * V);
    }
#pragma unroll
    for (int u = 0; u < UNITS; ++u) {
      const i64 unit = top - i64(u * share.threads);
      Pack<u8, 16> bytes;
#pragma unroll
      for (int j = 0; j < 16; ++j) bytes.set(j, scheme(decode(packs[u][j / V].get(j % V))));
      if (unit >= 0) bytes.store(q + split.head + unit * 16);
    }
  }
  if (share.thread < split.head) q[share.thread] = scheme(decode(x[share.thread]));
#pragma unroll 1
  for (u64 i = split.tail_begin + share.thread; i < p.columns; i += share.threads) q[i] = scheme(decode(x[i]));
}

// Every block finds the whole range for itself, from the L2, so none has to wait for another.
extern "C" __global__ void __launch_bounds__(1024) quantize_redundantly(const Slots<SLOTS> slots, const Parameters p) {
  const Held<1> held = held_by_grid<1>(slots, p);
  const Range range = range_of_part<8>(held.x, p.columns, threadIdx.x, blockDim.x);
  const SCHEME scheme = scheme_of(merge_team(range, blockDim.x));
  held.quantize(scheme, reinterpret_cast<u8*>(slots.at[Q]));
  if (held.lane == 0) store_parameters(scheme, slots, 0);
}
