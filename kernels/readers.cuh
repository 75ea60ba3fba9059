// How an elementwise kernel reads an operand at the outputs' flat indices, V elements at a time.
// `Flat` and `Broadcast` are the two forms of the kernel's parameters, and each makes its own readers.
#pragma once

#include "memory.cuh"

// A thread's packs of one operand.
template <class T, int V> struct Tile {
  Pack<T, V> packs[UNROLL];

  DEVICE Pack<T, V> pop() {
    const Pack<T, V> first = packs[0];
#pragma unroll
    for (int u = 1; u < UNROLL; ++u) packs[u - 1] = packs[u];
    return first;
  }
};

template <class T, int V> struct FlatReader {
  using P = Pack<T, V>;
  bool is_dense, is_immediate;
  u64 slot;

  DEVICE const T* data() const { return reinterpret_cast<const T*>(slot); }
  DEVICE P scalar() const { return P::splat(read_scalar<T>(slot, is_immediate)); }
  DEVICE bool is_regular() const { return !is_dense | P::fits(data()); }

  DEVICE Tile<T, V> regular_tile(u64 first) const {
    Tile<T, V> tile;
    const P same = P::splat(read_scalar<T>(slot, is_immediate | is_dense));
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      tile.packs[u] = same;
      if (is_dense) tile.packs[u] = P::load(data() + first + u * BLOCK * V);
    }
    return tile;
  }

  // For tails and unaligned arrays.
  DEVICE P any_pack(u64 index, u64 size) const {
    if (!is_dense) return scalar();
    P pack = {};
    const u32 last = size - index < V ? u32(size - index) - 1 : V - 1;
#pragma unroll 1
    for (u32 j = 0; j < V; ++j) pack.push(data()[index + (j < last ? j : last)]);
    return pack;
  }
};

// Each operand is one number, or has the outputs' shape.
struct Flat {
  u64 size, written;      // a bit for each output that has this launch's shape
  u64 dense, immediate;  // a bit for each input

  template <class T, int V> using Reader = FlatReader<T, V>;
  template <class T, int V> DEVICE Reader<T, V> reader(int k, u64 slot) const {
    return {bool(dense >> k & 1), bool(immediate >> k & 1), slot};
  }
};

enum Layout : u8 { IMMEDIATE, SCALAR, DENSE, BROADCAST };

struct Axis { Divider<u64> length; u64 stride; };

// Its axes are merged, and listed innermost first. The stride of that one is 0 or 1.
struct Operand { Layout layout; u8 rank; u16 first_axis; };

template <class T, int V> struct BroadcastReader {
  using P = Pack<T, V>;
  Layout layout;
  u32 rank;
  const Axis* axes;
  u64 slot;

  DEVICE const T* data() const { return reinterpret_cast<const T*>(slot); }
  DEVICE P scalar() const { return P::splat(read_scalar<T>(slot, layout == IMMEDIATE)); }

  // Whether each pack is one aligned access or one repeated element.
  DEVICE bool is_regular() const {
    if (layout != BROADCAST) return layout != DENSE || P::fits(data());
    return axes[0].length.divisor % V == 0 && (axes[0].stride == 0 || P::fits(data()));
  }

  DEVICE Tile<T, V> regular_tile(u64 first) const {
    Tile<T, V> tile;
    if (layout == DENSE) {
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) tile.packs[u] = P::load(data() + first + u * BLOCK * V);
    } else if (layout == BROADCAST) {
      u64 index[UNROLL], offset[UNROLL];
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) index[u] = first + u * BLOCK * V, offset[u] = 0;
#pragma unroll 1
      for (u32 a = 0; a < rank; ++a) {
#pragma unroll
        for (int u = 0; u < UNROLL; ++u) offset[u] += axes[a].length.split(index[u]) * axes[a].stride;
      }
#pragma unroll
      for (int u = 0; u < UNROLL; ++u)
        tile.packs[u] = axes[0].stride ? P::load(data() + offset[u]) : P::splat(data()[offset[u]]);
    } else {
      const P same = scalar();
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) tile.packs[u] = same;
    }
    return tile;
  }

  // For tails, unaligned arrays, and rows that end inside a pack.
  DEVICE P any_pack(u64 index, u64 size) const {
    if (layout < DENSE) return scalar();
    if (layout == DENSE && index + V <= size && P::fits(data())) return P::load(data() + index);
    P pack = {};
    const T* next = nullptr;
    u64 left_in_row = 0;
#pragma unroll 1
    for (int j = 0; j < V; ++j, --left_in_row, next += axes[0].stride) {
      if (left_in_row == 0) {
        u64 position = index + j < size ? index + j : 0;  // past the end, any element will do
        const u64 column = axes[0].length.split(position);
        left_in_row = axes[0].length.divisor - column;
        next = data() + column * axes[0].stride;
#pragma unroll 1
        for (u32 a = 1; a < rank; ++a) next += axes[a].length.split(position) * axes[a].stride;
      }
      pack.push(*next);
    }
    return pack;
  }
};

template <int N> struct Broadcast {
  u64 size, written;  // a bit for each output that has this launch's shape
  Operand operands[N];
  Axis axes[N < 12 ? 8 * N : 96];

  template <class T, int V> using Reader = BroadcastReader<T, V>;
  template <class T, int V> DEVICE Reader<T, V> reader(int k, u64 slot) const {
    return {operands[k].layout, operands[k].rank, axes + operands[k].first_axis, slot};
  }
};
