// out[..., indices[i], ...] = REDUCTION(that, updates[i]), on atomics. An index out of range is dropped.
//
// Elements of 4 or 8 bytes are combined in the output, which starts as a copy of x. Narrower ones are
// combined in 32 bits in the workspace, between `widen` and `narrow`, so a float16 sum rounds to float16 once.
// Where a block's part of x fits in shared memory, `scatter_tiles` does all of that there, in one launch.
#include "functors.cuh"
#include "memory.cuh"

#ifndef ELEMENT
#define ELEMENT f32
#define REDUCTION Add
#endif

using T = ELEMENT;
using Total = If<(sizeof(T) >= 4) || is_float<Value<T>>, Value<T>, i32>;

enum Slot { X, INDICES, UPDATES, OUT, WORKSPACE, SLOTS };

// The updates' axes, merged and innermost first. Where the indices give the position, `place` is 0.
struct Axis { Divider<u64> length; u64 place, index, update; };

// An axis of x on which the indices give a position. `wrap` is added to a negative index.
struct Coordinate {
  u64 length, stride, wrap;

  DEVICE u64 position(i64 index) const { return u64(index) + (index < 0 ? wrap : 0); }
};

struct Parameters {
  u64 size, count;  // of x, and of the updates
  u64 per_thread, wide_indices, immediate_update;
  u64 tile_size, tile_count;  // for `scatter_tiles`: a block's elements of x, and its updates
  u64 depth, rank;
  Coordinate coordinates[8];  // an update's `depth` indices lie side by side
  Axis axes[8];
};

template <class Work> DEVICE void for_each(u64 count, u64 per_thread, Work work) {
  u64 i = u64(blockIdx.x) * (blockDim.x * u32(per_thread)) + threadIdx.x;
#pragma unroll 1
  for (u32 left = u32(per_thread); left && i < count; --left, i += blockDim.x) work(i);
}

// The first index is left as it was read, so that a thread can have several updates in flight.
struct Update {
  u64 place;  // in x, but for the first coordinate
  i64 index;
  T value;

  static DEVICE Update read(const Slots<SLOTS>& slots, const Parameters& p, u64 i) {
    u64 place = 0, index_at = 0, update_at = 0;
#pragma unroll 1
    for (u32 a = 0; a < u32(p.rank); ++a) {
      const Axis& axis = p.axes[a];
      const u64 k = axis.length.split(i);
      place += k * axis.place, index_at += k * axis.index, update_at += k * axis.update;
    }
    const T value = p.immediate_update ? read_scalar<T>(slots.at[UPDATES], true)
                                       : reinterpret_cast<const T*>(slots.at[UPDATES])[update_at];
    const auto index = [&](u32 d) -> i64 {
      return p.wide_indices ? reinterpret_cast<const i64*>(slots.at[INDICES])[index_at + d]
                            : reinterpret_cast<const i32*>(slots.at[INDICES])[index_at + d];
    };
#pragma unroll 1
    for (u32 d = 1; d < u32(p.depth); ++d) {
      const u64 position = p.coordinates[d].position(index(d));
      if (position >= p.coordinates[d].length) return {0, i64(p.coordinates[0].length), value};  // it cannot land
      place += position * p.coordinates[d].stride;
    }
    return {place, p.depth ? index(0) : 0, value};
  }

  // Calls work(place, value) if the update lands in x.
  template <class Work> DEVICE void land(const Parameters& p, Work work) const {
    const u64 position = p.coordinates[0].position(index);
    if (position < p.coordinates[0].length) work(place + position * p.coordinates[0].stride, value);
  }
};

// Calls work(i, place, value) for this thread's updates that land in x.
template <class Work> DEVICE void for_each_update(const Slots<SLOTS>& slots, const Parameters& p, Work work) {
  for_each(p.count, p.per_thread, [&](u64 i) {
    Update::read(slots, p, i).land(p, [&](u64 place, T value) { work(i, place, value); });
  });
}

#ifdef REDUCTION

// An update that changes nothing writes nothing, so a maximum soon stops contending.
template <class Functor, class N> DEVICE void combine_by_swapping(N* total, N update) {
  Bits<N>* address = reinterpret_cast<Bits<N>*>(total);
  for (Bits<N> seen = *static_cast<volatile Bits<N>*>(address);;) {
    const Bits<N> before = seen, after = bit_cast<Bits<N>>(Functor()(bit_cast<N>(before), update));
    if (after == before || (seen = atomicCAS(address, before, after)) == before) return;
  }
}

template <class Functor, class N> DEVICE void combine(N* total, N update) {
  if constexpr (is_same<Functor, Add> && is_same<N, f32>) {
    // The float32 atomic flushes subnormals. Beside an update this large none can show, or arise.
    if (fabsf(update) >= 0x1p-100f) atomicAdd(total, update);
    else combine_by_swapping<Add>(total, update);
  } else if constexpr (is_same<Functor, Add>) {
    atomicAdd(reinterpret_cast<Wrapping<N>*>(total), Wrapping<N>(update));
  } else if constexpr (is_same<Functor, Maximum> && !is_float<N>) {
    atomicMax(total, update);
  } else if constexpr (is_same<Functor, Minimum> && !is_float<N>) {
    atomicMin(total, update);
  } else {
    combine_by_swapping<Functor>(total, update);
  }
}

extern "C" __global__ void __launch_bounds__(1024) scatter(const Slots<SLOTS> slots, const __grid_constant__ Parameters p) {
  Total* totals = reinterpret_cast<Total*>(slots.at[sizeof(T) < 4 ? WORKSPACE : OUT]);
  for_each_update(slots, p, [=](u64, u64 place, T update) { combine<REDUCTION>(totals + place, Total(decode(update))); });
}

// A tile is whole slices of x from the scattered axis inwards, so no other block's updates land in it.
extern "C" __global__ void __launch_bounds__(1024) scatter_tiles(const Slots<SLOTS> slots, const __grid_constant__ Parameters p) {
  constexpr int TILE_BYTES = 32 * 1024, AT_ONCE = 4;
  __shared__ Total totals[TILE_BYTES / sizeof(Total)];
  const u64 first = blockIdx.x * p.tile_size, first_update = blockIdx.x * p.tile_count;
  const u32 size = u32(smaller(p.tile_size, p.size - first));
  const u32 count = u32(smaller(p.tile_count, p.count - first_update));

  const T* x = reinterpret_cast<const T*>(slots.at[X]) + first;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < size; i += AT_ONCE * blockDim.x) {
    T values[AT_ONCE];
#pragma unroll
    for (int u = 0; u < AT_ONCE; ++u) values[u] = x[smaller(i + u * blockDim.x, size - 1)];
#pragma unroll
    for (int u = 0; u < AT_ONCE; ++u) {
      if (i + u * blockDim.x < size) totals[i + u * blockDim.x] = decode(values[u]);
    }
  }
  __syncthreads();

#pragma unroll 1
  for (u32 i = threadIdx.x; i < count; i += AT_ONCE * blockDim.x) {
    Update updates[AT_ONCE];
#pragma unroll
    for (int u = 0; u < AT_ONCE; ++u) updates[u] = Update::read(slots, p, first_update + smaller(i + u * blockDim.x, count - 1));
#pragma unroll
    for (int u = 0; u < AT_ONCE; ++u) {
      if (i + u * blockDim.x >= count) break;
      updates[u].land(p, [&](u64 place, T value) { combine<REDUCTION>(totals + u32(place - first), Total(decode(value))); });
    }
  }
  __syncthreads();

  T* out = reinterpret_cast<T*>(slots.at[OUT]) + first;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < size; i += blockDim.x) out[i] = encode<T>(Value<T>(totals[i]));
}

extern "C" __global__ void __launch_bounds__(1024) widen(const Slots<SLOTS> slots, const __grid_constant__ Parameters p) {
  const T* x = reinterpret_cast<const T*>(slots.at[X]);
  for_each(p.size, p.per_thread, [&](u64 i) { reinterpret_cast<Total*>(slots.at[WORKSPACE])[i] = decode(x[i]); });
}

extern "C" __global__ void __launch_bounds__(1024) narrow(const Slots<SLOTS> slots, const __grid_constant__ Parameters p) {
  const Total* totals = reinterpret_cast<const Total*>(slots.at[WORKSPACE]);
  for_each(p.size, p.per_thread, [&](u64 i) { reinterpret_cast<T*>(slots.at[OUT])[i] = encode<T>(Value<T>(totals[i])); });
}

#else  // Without a reduction the last update wins. The workspace starts as zeros, and learns which that is.

extern "C" __global__ void __launch_bounds__(1024) claim(const Slots<SLOTS> slots, const __grid_constant__ Parameters p) {
  u64* claims = reinterpret_cast<u64*>(slots.at[WORKSPACE]);
  for_each_update(slots, p, [=](u64 i, u64 place, T) { atomicMax(claims + place, i); });
}

extern "C" __global__ void __launch_bounds__(1024) assign(const Slots<SLOTS> slots, const __grid_constant__ Parameters p) {
  const u64* claims = reinterpret_cast<const u64*>(slots.at[WORKSPACE]);
  T* out = reinterpret_cast<T*>(slots.at[OUT]);
  for_each_update(slots, p, [=](u64 i, u64 place, T update) {
    if (claims[place] == i) out[place] = update;
  });
}

#endif
