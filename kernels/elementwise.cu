// out = FUNCTOR_NAME(operands...), with broadcasting. Each block takes one tile of the flat output.
#include "functors.cuh"
#include "memory.cuh"

#ifndef FUNCTOR_NAME
#define FUNCTOR_NAME Add
#define RESULT f32
#define OPERANDS f32, f32
#define POSITIONS 0, 1
#endif

enum Layout : u64 { IMMEDIATE, SCALAR, DENSE, BROADCAST };

struct Operand {
  Layout layout;
  u64 rank;
  struct { Divider<u64> length; u64 stride; } axes[8];  // merged, innermost first; its stride is 0 or 1

  DEVICE u64 offset_of(u64 index) const {
    u64 offset = 0;
#pragma unroll 1
    for (u32 a = 0; a < u32(rank); ++a) offset += axes[a].length.split(index) * axes[a].stride;
    return offset;
  }
};

template <int N> struct Parameters {
  u64 size;
  Operand operands[N];
};

// Reads one operand at the output's flat indices, V elements at a time.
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
  const Operand& operand;
  u64 slot;

  DEVICE const T* data() const { return reinterpret_cast<const T*>(slot); }
  DEVICE P scalar() const { return P::splat(read_scalar<T>(slot, operand.layout == IMMEDIATE)); }

  // Whether each pack is one aligned access or one repeated element.
  DEVICE bool is_regular() const {
    if (operand.layout != BROADCAST) return operand.layout != DENSE || P::fits(data());
    return operand.axes[0].length.divisor % V == 0 && (operand.axes[0].stride == 0 || P::fits(data()));
  }

  DEVICE Tile regular_tile(u64 first) const {
    Tile tile;
    if (operand.layout == DENSE) {
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) tile.packs[u] = P::load(data() + first + u * BLOCK * V);
    } else if (operand.layout == BROADCAST) {
      u64 index[UNROLL], offset[UNROLL];
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) index[u] = first + u * BLOCK * V, offset[u] = 0;
#pragma unroll 1
      for (u32 a = 0; a < u32(operand.rank); ++a) {
#pragma unroll
        for (int u = 0; u < UNROLL; ++u)
          offset[u] += operand.axes[a].length.split(index[u]) * operand.axes[a].stride;
      }
#pragma unroll
      for (int u = 0; u < UNROLL; ++u)
        tile.packs[u] = operand.axes[0].stride ? P::load(data() + offset[u]) : P::splat(data()[offset[u]]);
    } else {
      const P same = scalar();
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) tile.packs[u] = same;
    }
    return tile;
  }

  // For tails, unaligned arrays, and rows that end inside a pack.
  DEVICE P any_pack(u64 index, u64 size) const {
    if (operand.layout < DENSE) return scalar();
    if (operand.layout == DENSE && index + V <= size && P::fits(data())) return P::load(data() + index);
    P pack = {};
    const T* next = nullptr;
    u64 left_in_row = 0;
#pragma unroll 1
    for (int j = 0; j < V; ++j, --left_in_row, next += operand.axes[0].stride) {
      if (left_in_row == 0) {
        u64 position = index + j < size ? index + j : 0;  // past the end, any element will do
        next = data() + operand.offset_of(position);
        left_in_row = operand.axes[0].length.divisor - operand.axes[0].length.split(position);
      }
      pack.push(*next);
    }
    return pack;
  }
};

template <class... T> struct Widest { static constexpr int BYTES = 1; };
template <class T, class... Rest> struct Widest<T, Rest...> {
  static constexpr int BYTES = sizeof(T) > Widest<Rest...>::BYTES ? sizeof(T) : Widest<Rest...>::BYTES;
};

template <class Functor, class Out, class... In> struct Elementwise {
  static constexpr int ARITY = sizeof...(In), V = 16 / Widest<Out, In...>::BYTES, TILE = BLOCK * UNROLL * V;

  static DEVICE Pack<Out, V> apply(const Pack<In, V>&... in) {
    Pack<Out, V> out;
#pragma unroll
    for (int j = 0; j < V; ++j) out.set(j, encode<Out>(Functor()(decode(in.get(j))...)));
    return out;
  }

  static DEVICE void store_tile(Out* out, typename Reader<In, V>::Tile... in) {
    // Given a whole tile of narrow elements at once, the compiler unpacks them all first, and spills.
    constexpr int AT_ONCE = V > 4 ? 1 : UNROLL;
#pragma unroll AT_ONCE
    for (int u = 0; u < UNROLL; ++u) apply(in.pop()...).store(out + u * BLOCK * V);
  }

  static DEVICE void run_tile(Out* out, u64 size, const Reader<In, V>&... in) {
    const u64 begin = u64(blockIdx.x) * TILE, first = begin + threadIdx.x * V;
    if (begin + TILE <= size && Pack<Out, V>::fits(out) && (in.is_regular() && ...))
      return store_tile(out + first, in.regular_tile(first)...);
#pragma unroll 1
    for (u64 index = first; index < begin + TILE && index < size; index += BLOCK * V)
      apply(in.any_pack(index, size)...).store_some(out + index, size - index);
  }

  template <int... K> static DEVICE void run(const Slots<ARITY + 1>& slots, const Parameters<ARITY>& p) {
    run_tile(reinterpret_cast<Out*>(slots.at[ARITY]), p.size, Reader<In, V>{p.operands[K], slots.at[K]}...);
  }
};

using Kernel = Elementwise<FUNCTOR_NAME, RESULT, OPERANDS>;

// Threads on a multiprocessor, at 80 or 128 registers. Left to choose, the compiler may spill to fit more.
constexpr int RESIDENT = Kernel::ARITY < 3 ? 768 : 512;

extern "C" __global__ void __launch_bounds__(BLOCK, BLOCK > RESIDENT ? 1 : RESIDENT / BLOCK)
    elementwise(const Slots<Kernel::ARITY + 1> slots, const __grid_constant__ Parameters<Kernel::ARITY> p) {
  Kernel::run<POSITIONS>(slots, p);
}
