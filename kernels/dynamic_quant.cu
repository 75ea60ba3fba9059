// Dynamic quantisation of each row of a matrix; a whole tensor is one row.
//
// A row that fits in a block's registers is read once, in one launch. A longer one is shared between
// blocks and takes two launches, `find_ranges` and `quantize_parts`, with no atomics and nothing to clear.
#include "memory.cuh"
#include "schemes.cuh"

#ifndef ELEMENT
#define ELEMENT f32
#define SCHEME Mnn
#endif

using T = ELEMENT;
constexpr int V = 16 / sizeof(T);
using P = Pack<T, V>;

enum Slot { X, Q, SCALE, ZERO_POINT, WORKSPACE, SLOTS };

struct Parameters {
  u64 rows, columns;
  u64 sharers;  // in one launch, log2 of a row's threads, at least 3; in two, a row's blocks
};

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
  DEVICE void add(T x) { add(Range{decode(x), decode(x)}); }
  // Halves are compared in pairs as they are. That is quicker, and leaves no floats to keep in registers.
  template <class Element> DEVICE void add(const Pack<Element, V>& pack) {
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
  DEVICE SCHEME scheme() const { return low > high ? SCHEME(0, 0) : SCHEME(low, high); }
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

DEVICE void store_parameters(const SCHEME& scheme, const Slots<SLOTS>& slots, u64 row) {
  reinterpret_cast<f32*>(slots.at[SCALE])[row] = scheme.scale;
  scheme.store_zero_point(slots.at[ZERO_POINT], row);
}

// A row as a head up to the 16-byte boundary of `address`, whole units of N elements, and a tail.
template <int N> struct Split {
  u64 head, units, tail_begin;

  template <class Element> DEVICE Split(const Element* address, u64 columns) {
    head = -reinterpret_cast<u64>(address) % 16 / sizeof(Element);
    if (head > columns) head = columns;
    units = (columns - head) / N;
    tail_begin = head + units * N;
  }
};

// A team of threads takes a row, and each of them holds up to HELD packs of it.
template <int HELD> DEVICE void quantize_held(const Slots<SLOTS>& slots, const Parameters& p) {
  const u32 team = 1u << p.sharers, lane = threadIdx.x & (team - 1);
  const u64 row = (u64(blockIdx.x) * blockDim.x + threadIdx.x) >> p.sharers;
  const u32 columns = row < p.rows ? u32(p.columns) : 0;  // spare threads still take part in the merge
  const T* x = reinterpret_cast<const T*>(slots.at[X]) + row * columns;
  u8* q = reinterpret_cast<u8*>(slots.at[Q]) + row * columns;
  const Split<V> split(x, columns);
  const u32 head = u32(split.head), tail = u32(split.tail_begin) + lane;
  const u32 mine = (u32(split.units) + team - 1 - lane) >> p.sharers, first_pack = head + lane * V;

  P held[HELD];
#pragma unroll
  for (int u = 0; u < HELD; ++u) {
    if (u < mine) held[u] = P::load(x + first_pack + u * team * V);
  }
  // The few elements at the ends are read again, from the L1, which spares two registers.
  Range range = Range::none();
  if (lane < head) range.add(x[lane]);
  if (tail < columns) range.add(x[tail]);
#pragma unroll
  for (int u = 0; u < HELD; ++u) {
    if (u < mine) range.add(held[u]);
  }

  const SCHEME scheme = merge_team(range, team).scheme();
  u8* next = q + first_pack;
#pragma unroll
  for (int u = 0; u < HELD && u < mine; ++u, next += team * V) {
    Pack<u8, V> bytes;
#pragma unroll
    for (int j = 0; j < V; ++j) bytes.set(j, scheme(decode(held[u].get(j))));
    bytes.store_some(next, V);
  }
  if (lane < head) q[lane] = scheme(decode(x[lane]));
  if (tail < columns) q[tail] = scheme(decode(x[tail]));
  if (lane == 0 && row < p.rows) store_parameters(scheme, slots, row);
}

extern "C" __global__ void __launch_bounds__(1024) quantize_rows(const Slots<SLOTS> slots, const Parameters p) {
  quantize_held<4>(slots, p);
}

// Half the threads may have twice the registers.
extern "C" __global__ void __launch_bounds__(512, 1) quantize_wide_rows(const Slots<SLOTS> slots, const Parameters p) {
  quantize_held<16>(slots, p);
}

// A block's place among those that share a row, with `thread` of `threads` counting across all of them.
struct Share {
  u64 row, thread, threads;

  DEVICE explicit Share(const Parameters& p)
      : row(blockIdx.x / u32(p.sharers)),
        thread(u64(blockIdx.x % u32(p.sharers)) * BLOCK + threadIdx.x),
        threads(p.sharers * BLOCK) {}
};

extern "C" __global__ void __launch_bounds__(BLOCK) find_ranges(const Slots<SLOTS> slots, const Parameters p) {
  const Share share(p);
  const T* x = reinterpret_cast<const T*>(slots.at[X]) + share.row * p.columns;
  const Split<V> split(x, p.columns);

  Range range = Range::none();
  u64 pack = share.thread;
  for (; pack + (UNROLL - 1) * share.threads < split.units; pack += UNROLL * share.threads) {
    P packs[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) packs[u] = P::load(x + split.head + (pack + u * share.threads) * V);
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) range.add(packs[u]);
  }
#pragma unroll 1
  for (; pack < split.units; pack += share.threads) range.add(P::load(x + split.head + pack * V));
  if (share.thread < split.head) range.add(x[share.thread]);
  if (split.tail_begin + share.thread < p.columns) range.add(x[split.tail_begin + share.thread]);

  range = merge_team(range, BLOCK);
  if (threadIdx.x == 0) reinterpret_cast<Range*>(slots.at[WORKSPACE])[blockIdx.x] = range;
}

extern "C" __global__ void __launch_bounds__(BLOCK) quantize_parts(const Slots<SLOTS> slots, const Parameters p) {
  const Share share(p);
  const Range* ranges = reinterpret_cast<const Range*>(slots.at[WORKSPACE]) + share.row * p.sharers;
  Range range = Range::none();
  for (u32 part = threadIdx.x; part < p.sharers; part += BLOCK) range.add(ranges[part]);
  const SCHEME scheme = merge_team(range, BLOCK).scheme();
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
