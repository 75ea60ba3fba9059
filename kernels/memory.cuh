// Vector accesses, index arithmetic, and the arguments that every kernel takes.
#pragma once

#include "numbers.cuh"

#ifndef BLOCK
#define BLOCK 256  // threads in a block
#endif
#ifndef UNROLL
#define UNROLL 4  // vector accesses that a thread has in flight for each array
#endif
// With one access for each thread the block's size costs nothing at run time, and BLOCK is only its bound.
#define THREADS (UNROLL == 1 ? blockDim.x : BLOCK)

// A kernel's first argument: its inputs, outputs and workspace. A slot holds an address, or the bits of a
// number that was given on the host.
template <int N> struct Slots { u64 at[N]; };

template <class T> DEVICE T read_scalar(u64 slot, bool immediate) {
  return immediate ? bit_cast<T>(Bits<T>(slot)) : *reinterpret_cast<const T*>(slot);
}

// N elements that move in one access. They stay in whole words, so that bytes do not take a register each.
template <class T, int N> struct alignas(N * sizeof(T)) Pack {
  static constexpr int BYTES = N * sizeof(T), WIDTH = 8 * sizeof(T);
  using Word = If<sizeof(T) == 8, u64, If<(BYTES < 4), UnsignedOf<BYTES>, u32>>;
  static constexpr int WORDS = BYTES / sizeof(Word), PER_WORD = N / WORDS;
  Word words[WORDS];

  static DEVICE bool fits(const void* address) { return reinterpret_cast<u64>(address) % BYTES == 0; }
  static DEVICE Pack load(const T* address) { return *reinterpret_cast<const Pack*>(address); }
  DEVICE void store(T* address) const { *reinterpret_cast<Pack*>(address) = *this; }

  static DEVICE Pack splat(T x) {
    Pack pack;
#pragma unroll
    for (int w = 0; w < WORDS; ++w) pack.words[w] = Word(bit_cast<Bits<T>>(x) * (Word(-1) / Bits<T>(-1)));
    return pack;
  }

  // j must be a constant once loops are unrolled, or the pack moves to local memory.
  DEVICE T get(int j) const { return bit_cast<T>(Bits<T>(words[j / PER_WORD] >> j % PER_WORD * WIDTH)); }

  // Elements must be set in rising order.
  DEVICE void set(int j, T x) {
    const Word moved = Word(Word(bit_cast<Bits<T>>(x)) << j % PER_WORD * WIDTH);
    words[j / PER_WORD] = j % PER_WORD ? words[j / PER_WORD] | moved : moved;
  }

  // Drops the first element and appends x. This lets a loop that is not unrolled fill or drain a pack.
  DEVICE void push(T x) {
#pragma unroll
    for (int w = 0; w < WORDS; ++w) {
      const Word next = w + 1 < WORDS ? words[(w + 1) % WORDS] : Word(bit_cast<Bits<T>>(x));
      if constexpr (PER_WORD == 1) words[w] = next;
      else words[w] = Word(words[w] >> WIDTH | next << (PER_WORD - 1) * WIDTH);
    }
  }

  // Stores the first `count` elements, at any alignment.
  DEVICE void store_some(T* address, u64 count) const {
    if (count >= N && fits(address)) return store(address);
    Pack rest = *this;
#pragma unroll 1
    for (u32 j = 0; j < N && j < count; ++j) {
      address[j] = rest.get(0);
      rest.push(T());
    }
  }
};

DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
DEVICE u64 multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }

// Division by a number that the host knows, as a multiplication. The dividend's top bit must be clear.
template <class Index> struct Divider {
  Index divisor, magic, shift;

  DEVICE Index quotient(Index n) const { return (multiply_high(n, magic) + n) >> u32(shift); }

  // Returns the remainder, and leaves the quotient in n.
  DEVICE Index split(Index& n) const {
    const Index whole = n;
    n = quotient(n);
    return whole - n * divisor;
  }
};
