// outputs = Function(inputs), with broadcasting. Each block takes one tile of the flat outputs.
//
// Elements travel as unsigned integers of their size, and only `step` gives them a type. A single op is one
// step and a fused kernel is a chain of them, so both give the same bits.
#pragma once

#include "functors.cuh"
#include "readers.cuh"

template <class Functor, class Result, class... Operands> DEVICE Bits<Result> step(Bits<Operands>... x) {
  return bit_cast<Bits<Result>>(encode<Result>(Functor()(decode(bit_cast<Operands>(x))...)));
}

template <class T, int V> struct Writer {
  T* data;
  bool wanted;
  T element;
  Pack<T, V> pack;

  DEVICE bool is_regular() const { return wanted & Pack<T, V>::fits(data); }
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
template <class Function, class Layouts, int V, bool LONG, class Outputs, class Inputs> struct Elementwise;

template <class Function, class Layouts, int V, bool LONG, class... Out, class... In>
struct Elementwise<Function, Layouts, V, LONG, Types<Out...>, Types<In...>> {
  static constexpr int INPUTS = sizeof...(In), OUTPUTS = sizeof...(Out);
  using Parameters = Layouts;
  template <class T> using Reader = typename Parameters::template Reader<T, V>;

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

  static DEVICE void store_tile(u64 first, Writer<Out, V>&... out, Tile<In, V>... in) {
    // Given a whole tile of narrow elements at once, the compiler unpacks them all first, and spills.
    constexpr int AT_ONCE = V > 4 || LONG ? 1 : UNROLL;
#pragma unroll AT_ONCE
    for (int u = 0; u < UNROLL; ++u) {
      apply(out..., in.pop()...);
      (out.pack.store(out.data + first + u * BLOCK * V), ...);
    }
  }

  static DEVICE void run_tile(u64 size, Writer<Out, V>... out, Reader<In>... in) {
    const u64 first = (u64(blockIdx.x) * THREADS * UNROLL + threadIdx.x) * V;
    const u64 end = first + (UNROLL - 1) * BLOCK * V + V;
    if ((end <= size) & (out.is_regular() & ...) & (in.is_regular() & ...))
      return store_tile(first, out..., in.regular_tile(first)...);
#pragma unroll 1
    for (u64 index = first; index < end && index < size; index += BLOCK * V) {
      apply(out..., in.any_pack(index, size)...);
      (out.store_some(index, size), ...);
    }
  }

  template <int... O, int... I>
  static DEVICE void run(const Slots<INPUTS + OUTPUTS>& slots, const Parameters& p, Numbers<O...>, Numbers<I...>) {
    run_tile(
        p.size,
        Writer<Out, V>{reinterpret_cast<Out*>(slots.at[INPUTS + O]), OUTPUTS == 1 || (p.written >> O & 1)}...,
        p.template reader<In, V>(I, slots.at[I])...);
  }
};

// Threads on a multiprocessor, at 80 or 128 registers. Left to choose, the compiler may spill to fit more.
template <class Kernel> constexpr int resident = Kernel::INPUTS + Kernel::OUTPUTS < 4 ? 768 : 512;
template <class Kernel> constexpr int blocks_resident = BLOCK > resident<Kernel> ? 1 : resident<Kernel> / BLOCK;

#define ELEMENTWISE_ENTRY(name, Kernel)                                                                      \
  extern "C" __global__ void __launch_bounds__(BLOCK, blocks_resident<Kernel>)                               \
      name(const Slots<Kernel::INPUTS + Kernel::OUTPUTS> slots, const __grid_constant__ Kernel::Parameters p) { \
    Kernel::run(slots, p, NumbersBelow<Kernel::OUTPUTS>(), NumbersBelow<Kernel::INPUTS>());                  \
  }
