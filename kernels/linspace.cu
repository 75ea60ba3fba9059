// linspace and arange. The slots are start, stop or step, and the output.
#include "memory.cuh"

#ifndef ELEMENT
#define ELEMENT f32
#endif

using T = ELEMENT;
constexpr int V = 16 / sizeof(T);

struct Parameters {
  u64 immediate[2], size;
  Divider<u64> gaps;  // max(size - 1, 1)
  f64 inverse_gaps;
  u64 packs;  // for each thread
};

// A sequence is read with seek(i), and then next(i), next(i + 1) and so on.

// The first half counts up from start and the second down from stop, so that both ends are exact.
template <class F> struct FloatLinspace {
  F first, last, scale, low, high, step;
  u64 size, gaps;

  DEVICE FloatLinspace(F start, F stop, const Parameters& p)
      : first(start), last(stop), size(p.size), gaps(p.gaps.divisor) {
    const bool overflows = is_inf(last - first);
    scale = overflows ? 2 : 1;
    low = overflows ? first * F(0.5) : first;
    high = overflows ? last * F(0.5) : last;
    step = (high - low) / F(gaps);
  }
  DEVICE void seek(u64) {}
  DEVICE F next(u64 i) const {
    const bool rising = i < size / 2;
    const u64 steps = rising ? i : gaps - i;
    if (steps == 0 || size == 1) return i == 0 ? first : last;
    const F distance = step * F(steps);
    return (rising ? low + distance : high - distance) * scale;
  }
};

// The exact rational values, truncated. A value is `whole`, and rest / gaps further towards stop.
template <class I> struct IntegerLinspace {
  using W = Wrapping<I>;
  W first, direction, whole_step, whole;
  u64 rest_step, rest, gaps;
  f64 fraction;
  bool rising;

  DEVICE IntegerLinspace(I start, I stop, const Parameters& p) : first(start), gaps(p.gaps.divisor) {
    rising = stop >= start;
    direction = rising ? 1 : W(-1);
    const u64 distance = rising ? u64(stop) - u64(start) : u64(start) - u64(stop);
    u64 quotient = 2 * p.gaps.quotient(distance / 2);  // halved, since the divider takes 63 bits
    rest_step = distance - quotient * gaps;
    if (rest_step >= gaps) rest_step -= gaps, ++quotient;
    whole_step = W(quotient) * direction;
    fraction = f64(rest_step) * p.inverse_gaps;
  }
  DEVICE void seek(u64 i) {
    // rest_step * i may need 128 bits. Its quotient is estimated to within one; the remainder corrects it.
    u64 carries = u64(fraction * f64(i));
    rest = rest_step * i - carries * gaps;
    if (i64(rest) < 0) rest += gaps, --carries;
    if (rest >= gaps) rest -= gaps, ++carries;
    whole = first + whole_step * W(i) + direction * W(carries);
  }
  DEVICE I next(u64) {
    const bool towards_zero = rest != 0 && (rising ? I(whole) < 0 : I(whole) > 0);
    const I value = I(towards_zero ? whole + direction : whole);
    whole += whole_step;
    rest += rest_step;
    if (rest >= gaps) rest -= gaps, whole += direction;
    return value;
  }
};

template <class N> struct Arange {
  Wrapping<N> first, step;

  DEVICE Arange(N start, N stride, const Parameters&) : first(start), step(stride) {}
  DEVICE void seek(u64) {}
  DEVICE N next(u64 i) const { return N(first + Wrapping<N>(i) * step); }
};

template <class Sequence> DEVICE void generate(const Slots<3>& slots, const Parameters& p) {
  Sequence sequence(
      decode(read_scalar<T>(slots.at[0], p.immediate[0])), decode(read_scalar<T>(slots.at[1], p.immediate[1])), p);
  T* out = reinterpret_cast<T*>(slots.at[2]);
  // Nothing is loaded, so there is no latency to hide. Several packs only spread the cost of the set-up.
  u64 index = (u64(blockIdx.x) * (blockDim.x * u32(p.packs)) + threadIdx.x) * V;
#pragma unroll 1
  for (u32 u = 0; u < u32(p.packs) && index < p.size; ++u, index += blockDim.x * V) {
    Pack<T, V> pack;
    sequence.seek(index);
#pragma unroll
    for (int j = 0; j < V; ++j) pack.set(j, encode<T>(sequence.next(index | j)));
    pack.store_some(out + index, p.size - index);
  }
}

extern "C" __global__ void __launch_bounds__(1024) linspace(const Slots<3> slots, const Parameters p) {
  generate<If<is_float<Value<T>>, FloatLinspace<Value<T>>, IntegerLinspace<Value<T>>>>(slots, p);
}

extern "C" __global__ void __launch_bounds__(1024) arange(const Slots<3> slots, const Parameters p) {
  generate<Arange<Value<T>>>(slots, p);
}
