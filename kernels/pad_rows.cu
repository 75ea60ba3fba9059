// The usual padding: no interior padding, no width beyond one reflection, fewer than 2^31 elements.
// Threads share nothing and never wait for each other. pad.cu does every other case.
//
// A row is the last padded axis with the unpadded ones after it, which make up a group.
#include "memory.cuh"

#ifndef ELEMENT
#define ELEMENT u32
#define FILLS false  // whether the mode is "constant"
#endif

using T = ELEMENT;

// The host has already cropped: `before` is not negative, and `kept` elements of the input are used.
struct Axis {
  Divider<u32> length;  // of the output
  i32 before, kept, stride;
  i32 low, high;  // a position k before or after the kept ones reads low + slope * k, or high + slope * k
};

struct Parameters {
  u32 immediate_fill, size, last_row, input_size, cropped;
  u32 outer_rank, batch_stride;  // an outermost axis that is not padded needs no division
  i32 slope;
  u32 copy_begin, copy_length;  // the part of a row that is one run of the input
  Divider<u32> row, group;
  Axis last, outer[7];  // innermost first
};

// Written as two selects of values that are already loaded. Nested conditions compile to branches.
DEVICE i32 source_of(u32 j, const Axis& axis, i32 slope) {
  const i32 k = j - axis.before, low = axis.low, high = axis.high;
  const i32 outside = (k < 0 ? low : high) + slope * k;
  return u32(k) < u32(axis.kept) ? k : outside;
}

// Replaces numbers of output rows by where each starts in the input. A row of fill gets a negative start.
template <int N> DEVICE void find_starts(i32 (&rows)[N], const Parameters& p) {
  u32 rest[N];
#pragma unroll
  for (int n = 0; n < N; ++n) rest[n] = rows[n], rows[n] = p.cropped;
#pragma unroll 1
  for (u32 a = 0; a < p.outer_rank; ++a) {
    const Axis axis = p.outer[a];
#pragma unroll
    for (int n = 0; n < N; ++n) {
      const u32 j = axis.length.split(rest[n]), k = j - axis.before;
      const u32 moved = rows[n] + k * axis.stride;
      if constexpr (FILLS) rows[n] = k < u32(axis.kept) ? moved : 1u << 31;
      else rows[n] += source_of(j, axis, p.slope) * axis.stride;
    }
  }
#pragma unroll
  for (int n = 0; n < N; ++n) rows[n] += rest[n] * p.batch_stride;
}

DEVICE u32 at_most(u32 x, u32 limit) { return x < limit ? x : limit; }

// V elements from `column` on, read one by one. A row has at least V, so they end in it or in the next.
template <int V, bool GROUPED>
DEVICE Pack<T, V> gather(const T* x, T fill, u32 column, i32 start, i32 next_start, const Parameters& p) {
  Pack<T, V> pack;
  if constexpr (FILLS) {
    const u32 here = column - p.copy_begin, next = here - p.row.divisor;
    const u32 length = start < 0 ? 0 : p.copy_length, next_length = V == 1 || next_start < 0 ? 0 : p.copy_length;
#pragma unroll
    for (int j = 0; j < V; ++j) {
      const bool is_here = here + j < length;
      const i32 first = V == 1 || is_here ? start + here : next_start + next;
      pack.set(j, is_here || next + j < next_length ? x[i64(first) + j] : fill);
    }
  } else {
    const u32 left = p.row.divisor - column;
#pragma unroll
    for (int j = 0; j < V; ++j) {
      const bool is_here = j == 0 || j < left;
      u32 position = (is_here ? column : 0 - left) + j;
      const u32 within = GROUPED ? p.group.split(position) : 0;
      const u32 source = source_of(position, p.last, p.slope) * (GROUPED ? p.group.divisor : 1) + within;
      pack.set(j, x[(is_here ? start : next_start) + source]);
    }
  }
  return pack;
}

// A thread takes COUNT packs of V elements, a block apart. No branch lies between its loads.
template <int V, int COUNT, bool GROUPED> DEVICE void pad_by_gathering(const Slots<3>& slots, const Parameters& p) {
  const T* x = reinterpret_cast<const T*>(slots.at[0]);
  const T fill = FILLS ? read_scalar<T>(slots.at[1], p.immediate_fill) : T();
  const u32 first = (blockIdx.x * THREADS * COUNT + threadIdx.x) * V;
  u32 columns[COUNT];
  i32 rows[2 * COUNT];
#pragma unroll
  for (int u = 0; u < COUNT; ++u) {
    u32 row = at_most(first + u * THREADS * V, p.size - 1);  // past the end, any element will do
    columns[u] = p.row.split(row);
    rows[2 * u] = row, rows[2 * u + 1] = at_most(row + 1, p.last_row);
  }
  find_starts(rows, p);
  Pack<T, V> packs[COUNT];
#pragma unroll
  for (int u = 0; u < COUNT; ++u) packs[u] = gather<V, GROUPED>(x, fill, columns[u], rows[2 * u], rows[2 * u + 1], p);

  T* out = reinterpret_cast<T*>(slots.at[2]) + first;
  if (first + (COUNT - 1) * THREADS * V + V <= p.size && Pack<T, V>::fits(out)) {
#pragma unroll
    for (int u = 0; u < COUNT; ++u) packs[u].store(out + u * THREADS * V);
    return;
  }
#pragma unroll
  for (int u = 0; u < COUNT; ++u) {
    const u32 index = first + u * THREADS * V;
    if (index < p.size) packs[u].store_some(out + u * THREADS * V, p.size - index);
  }
}

template <int V, int COUNT> DEVICE void pad_by_gathering(const Slots<3>& slots, const Parameters& p) {
  if constexpr (!FILLS) {
    if (p.group.divisor > 1) return pad_by_gathering<V, COUNT, true>(slots, p);
  }
  pad_by_gathering<V, COUNT, false>(slots, p);
}

// Bytes go eight to a pack, so that the rows of a padded 7x7 map are long enough.
extern "C" __global__ void __launch_bounds__(BLOCK) pad_packs(const Slots<3> slots, const __grid_constant__ Parameters p) {
  pad_by_gathering<sizeof(T) == 1 ? 8 : 16 / sizeof(T), UNROLL>(slots, p);
}

// For rows of any length.
extern "C" __global__ void __launch_bounds__(BLOCK) pad_elements(const Slots<3> slots, const __grid_constant__ Parameters p) {
  pad_by_gathering<1, sizeof(T) == 8 ? 2 * UNROLL : 4 * UNROLL>(slots, p);
}

// For long rows. A pack inside the copied run is five aligned words, shifted; only the others are gathered.
extern "C" __global__ void __launch_bounds__(BLOCK) pad_runs(const Slots<3> slots, const __grid_constant__ Parameters p) {
  constexpr int V = 16 / sizeof(T), MARGIN = sizeof(T) < 4 ? 4 / sizeof(T) : 0;
  const T* x = reinterpret_cast<const T*>(slots.at[0]);
  T* out = reinterpret_cast<T*>(slots.at[2]);
  const u32 first = (blockIdx.x * THREADS * UNROLL + threadIdx.x) * V;
  u32 columns[UNROLL], words[UNROLL][5], skews[UNROLL], left_over = 0;
  i32 starts[UNROLL];
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    u32 row = at_most(first + u * BLOCK * V, p.size - 1);
    columns[u] = p.row.split(row), starts[u] = row;
  }
  find_starts(starts, p);
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    const i32 k = columns[u] - p.copy_begin;
    const u32 source = u32(starts[u]) + k;
    // The margin keeps the words around the pack inside the input. A row of fill lies beyond its end.
    const bool inside = k >= 0 && k + V <= i32(p.copy_length) && source >= MARGIN && source + V + MARGIN <= p.input_size;
    if (inside && Pack<T, V>::fits(out)) {
      const u8* bytes = reinterpret_cast<const u8*>(x + source);
      const u32 skew = MARGIN ? reinterpret_cast<u64>(bytes) % 4 : 0;
      skews[u] = 8 * skew;
#pragma unroll
      for (int w = 0; w < 4 + (MARGIN > 0); ++w) words[u][w] = reinterpret_cast<const u32*>(bytes - skew)[w];
    } else {
      left_over |= 1 << u;
    }
  }
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    if (left_over >> u & 1) continue;
    Pack<u32, 4> pack;
#pragma unroll
    for (int w = 0; w < 4; ++w) pack.words[w] = MARGIN ? __funnelshift_r(words[u][w], words[u][w + 1], skews[u]) : words[u][w];
    pack.store(reinterpret_cast<u32*>(out + first + u * BLOCK * V));
  }
#pragma unroll 1
  for (u32 index = first; left_over && index < p.size; left_over >>= 1, index += BLOCK * V) {
    if (!(left_over & 1)) continue;
    u32 row = index;
    const u32 column = p.row.split(row);
    i32 rows[] = {i32(row), i32(at_most(row + 1, p.last_row))};
    find_starts(rows, p);
    const T fill = FILLS ? read_scalar<T>(slots.at[1], p.immediate_fill) : T();
    gather<V, true>(x, fill, column, rows[0], rows[1], p).store_some(out + index, p.size - index);
  }
}
