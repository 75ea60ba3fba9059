// outputs = Function(inputs), with broadcasting. Each block takes one tile of the flat outputs.
//
// Elements travel as unsigned integers of their size, and only `step` gives them a type. A single op is one
// step and a fused kernel is a chain of them, so both give the same bits.
#pragma once

#include "functors.cuh"
#include "memory.cuh"

template <class Functor, class Result, class... Operands> DEVICE Bits<Result> step(Bits<Operands>... x) {
  return bit_cast<Bits<Result>>(encode<Result>(Functor()(decode(bit_cast<Operands>(x))...)));
}

enum Layout : u8 { IMMEDIATE, SCALAR, DENSE, BROADCAST };

struct Axis { Divider<u64> length; u64 stride; };

// Its axes are merged, and listed innermost first. The stride of that one is 0 or 1.
struct Operand { Layout layout; u8 rank; u16 first_axis; };

// What dense arrays need comes first, so that they touch one line of the constant cache.
template <int N> struct Parameters {
  u64 size, written;  // a bit for each output that has this launch's shape
  Operand operands[N];
  Axis axes[N < 12 ? 8 * N : 96];
};

// Reads one operand at the outputs' flat indices, V elements at a time.
template <class T, int V> struct Reader {
  using P = Pack<T, V>;
  struct Tile {
    P packs[UNROLL];

    DEVICE P pop() {
      const P first = packs[0];
#pragma unroll
      for (int u = 1; u < UNROLL; ++u) packs[u - 1] = packs[u];
      return first;
    }
  };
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

  DEVICE Tile regular_tile(u64 first) const {
    Tile tile;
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

template <class T, int V> struct Writer {
  T* data;
  bool wanted;
  T element;
  Pack<T, V> pack;

  DEVICE bool is_regular() const { return wanted && Pack<T, V>::fits(data); }
  DEVICE void store_some(u64 index, u64 size) const {
    if (wanted) pack.store_some(data + index, size - index);
  }
};

template <class... T> struct Types {};
template <int... K> struct Numbers {};
template <int N, int... K> struct Counter : Counter<N - 1, N - 1, K...> {};
template <int... K> struct Counter<0, K...> { using Type = Numbers<K...>; };
template <int N> using NumbersBelow = typename Counter<N>::Type;

// Function::apply(outputs..., inputs...) computes one element of each output. If it is LONG, the kernel
// loops over a pack's elements, so as not to hold a copy of the code for each.
template <class Function, int V, bool LONG, class Outputs, class Inputs> struct Elementwise;

template <class Function, int V, bool LONG, class... Out, class... In>
struct Elementwise<Function, V, LONG, Types<Out...>, Types<In...>> {
  static constexpr int INPUTS = sizeof...(In), OUTPUTS = sizeof...(Out);

  static DEVICE void apply(Writer<Out, V>&... out, Pack<In, V>... in) {
    if constexpr (LONG) {
#pragma unroll 1
      for (int j = 0; j < V; ++j) {
        Function::apply(out.element..., in.get(0)...);
        (in.push(0), ...), (out.pack.push(out.element), ...);
      }
    } else {
#pragma unroll
      for (int j = 0; j < V; ++j) {
        Function::apply(out.element..., in.get(j)...);
        (out.pack.set(j, out.element), ...);
      }
    }
  }

  static DEVICE void store_tile(u64 first, Writer<Out, V>&... out, typename Reader<In, V>::Tile... in) {
    // Given a whole tile of narrow elements at once, the compiler unpacks them all first, and spills.
    constexpr int AT_ONCE = V > 4 || LONG ? 1 : UNROLL;
#pragma unroll AT_ONCE
    for (int u = 0; u < UNROLL; ++u) {
      apply(out..., in.pop()...);
      (out.pack.store(out.data + first + u * BLOCK * V), ...);
    }
  }

  static DEVICE void run_tile(u64 size, Writer<Out, V>... out, Reader<In, V>... in) {
    const u64 first = (u64(blockIdx.x) * THREADS * UNROLL + threadIdx.x) * V;
    const u64 end = first + (UNROLL - 1) * BLOCK * V + V;
    if (end <= size && (out.is_regular() && ...) && (in.is_regular() && ...))
      return store_tile(first, out..., in.regular_tile(first)...);
#pragma unroll 1
    for (u64 index = first; index < end && index < size; index += BLOCK * V) {
      apply(out..., in.any_pack(index, size)...);
      (out.store_some(index, size), ...);
    }
  }

  template <int... O, int... I>
  static DEVICE void run(const Slots<INPUTS + OUTPUTS>& slots, const Parameters<INPUTS>& p, Numbers<O...>, Numbers<I...>) {
    run_tile(
        p.size,
        Writer<Out, V>{reinterpret_cast<Out*>(slots.at[INPUTS + O]), OUTPUTS == 1 || (p.written >> O & 1)}...,
        Reader<In, V>{p.operands[I].layout, p.operands[I].rank, p.axes + p.operands[I].first_axis, slots.at[I]}...);
  }
};

// Threads on a multiprocessor, at 80 or 128 registers. Left to choose, the compiler may spill to fit more.
template <class Kernel> constexpr int resident = Kernel::INPUTS + Kernel::OUTPUTS < 4 ? 768 : 512;

#define ELEMENTWISE_ENTRY(name, Kernel)                                                                      \
  extern "C" __global__ void __launch_bounds__(BLOCK, BLOCK > resident<Kernel> ? 1 : resident<Kernel> / BLOCK) \
      name(const Slots<Kernel::INPUTS + Kernel::OUTPUTS> slots,                                              \
           const __grid_constant__ Parameters<Kernel::INPUTS> p) {                                           \
    Kernel::run(slots, p, NumbersBelow<Kernel::OUTPUTS>(), NumbersBelow<Kernel::INPUTS>());                  \
  }
