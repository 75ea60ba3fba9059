// What the quantisation kernels share: their arguments, and the part of a row that a thread holds.
#pragma once

#include "range.cuh"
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
  u64 sharers;  // a row's blocks; or, where a block holds whole rows, log2 of a row's threads, at least 3
};

DEVICE SCHEME scheme_of(Range range) { return range.low > range.high ? SCHEME(0, 0) : SCHEME(range.low, range.high); }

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

// The part of a row that one of `team` threads holds: up to HELD packs, and an element of each end.
template <int HELD> struct Held {
  const T* x;
  u32 columns, lane, team, head, tail, mine, first_pack;
  P packs[HELD];

  // `packs_of(units)` divides by the team's size.
  template <class Divide> DEVICE Held(const T* row, u32 length, u32 thread, u32 threads, Divide packs_of)
      : x(row), columns(length), lane(thread), team(threads) {
    const Split<V> split(x, columns);
    head = u32(split.head), tail = u32(split.tail_begin) + lane;
    mine = packs_of(u32(split.units) + team - 1 - lane), first_pack = head + lane * V;
#pragma unroll
    for (int u = 0; u < HELD; ++u) {
      if (u < mine) packs[u] = P::load(x + first_pack + u * team * V);
    }
  }

  // The few elements at the ends are read again, from the L1, which spares two registers.
  DEVICE Range range() const {
    Range range = Range::none();
    if (lane < head) range.add(x[lane]);
    if (tail < columns) range.add(x[tail]);
#pragma unroll
    for (int u = 0; u < HELD; ++u) {
      if (u < mine) range.add(packs[u]);
    }
    return range;
  }

  // The ends come first, which frees their registers for the packs.
  DEVICE void quantize(const SCHEME& scheme, u8* q) const {
    if (lane < head) q[lane] = scheme(decode(x[lane]));
    if (tail < columns) q[tail] = scheme(decode(x[tail]));
    u8* next = q + first_pack;
#pragma unroll
    for (int u = 0; u < HELD && u < mine; ++u, next += team * V) {
      Pack<u8, V> bytes;
#pragma unroll
      for (int j = 0; j < V; ++j) bytes.set(j, scheme(decode(packs[u].get(j))));
      bytes.store_some(next, V);
    }
  }
};

// The whole grid holds one row.
template <int HELD> DEVICE Held<HELD> held_by_grid(const Slots<SLOTS>& slots, const Parameters& p) {
  const u32 threads = gridDim.x * blockDim.x;
  return {reinterpret_cast<const T*>(slots.at[X]), u32(p.columns), blockIdx.x * blockDim.x + threadIdx.x, threads,
          [=](u32 units) { return units / threads; }};
}
