// The element types. No CUDA header is included: parsing them would take longer than compiling a kernel.
#pragma once

#define DEVICE __device__ __forceinline__

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
// A narrow integer as an engine holds it: by value, in 32 bits.
template <class T> struct Carried { i32 value; };

template <bool Condition, class A, class B> struct Choose { using Type = A; };
template <class A, class B> struct Choose<false, A, B> { using Type = B; };
template <bool Condition, class A, class B> using If = typename Choose<Condition, A, B>::Type;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

template <int Bytes> using UnsignedOf = If<Bytes == 1, u8, If<Bytes == 2, u16, If<Bytes == 4, u32, u64>>>;
template <int Bytes> using SignedOf = If<Bytes == 1, i8, If<Bytes == 2, i16, If<Bytes == 4, i32, i64>>>;
template <class T> using Bits = UnsignedOf<sizeof(T)>;
template <class T> constexpr bool is_float = T(0.5) != T(0);
template <class T> constexpr bool is_signed = T(-1) < T(0);
// The type in which T's sums and products wrap around without undefined behaviour.
template <class T> using Wrapping = If<is_float<T>, T, If<sizeof(T) == 8, u64, u32>>;

template <class To, class From> DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T> DEVICE bool is_nan(T x) { return x != x; }
DEVICE f32 infinity() { return bit_cast<f32>(0x7f800000u); }
DEVICE f32 magnitude(f32 x) { return fabsf(x); }
DEVICE f64 magnitude(f64 x) { return fabs(x); }
template <class T> DEVICE bool is_inf(T x) { return magnitude(x) == T(infinity()); }
DEVICE f32 with_sign(f32 x, f32 sign) { return copysignf(x, sign); }
DEVICE f64 with_sign(f64 x, f64 sign) { return copysign(x, sign); }

// The exponent and mantissa of a finite |x| in a smaller format, rounded to nearest even.
template <int Mantissa, int Bias> DEVICE u32 round_to_format(f32 x) {
  constexpr int dropped = 23 - Mantissa;
  const u32 bits = bit_cast<u32>(fabsf(x));
  if (bits < u32(128 - Bias) << 23) {  // subnormal there: a sum whose last place is the format's rounds it
    constexpr u32 anchor = u32(128 - Bias + dropped) << 23;
    return bit_cast<u32>(fabsf(x) + bit_cast<f32>(anchor)) - anchor;
  }
  const u32 rebased = bits - (u32(127 - Bias) << 23);
  return (rebased + (1u << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped;
}

// x must lie in [-448, 448].
DEVICE u8 to_fp8(f32 x) {
#if __CUDA_ARCH__ >= 890
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  return u8(pair);
#else
  return u8(round_to_format<3, 7>(x) | (bit_cast<u32>(x) >> 24 & 0x80));
#endif
}

// How a stored element becomes the value that arithmetic sees, and back.
template <class T> struct Codec {
  using Value = T;
  static DEVICE T decode(T x) { return x; }
  static DEVICE T encode(T x) { return x; }
};

template <class T> struct Codec<Carried<T>> {
  using Value = T;
  static DEVICE T decode(Carried<T> x) { return T(x.value); }
  static DEVICE Carried<T> encode(T x) { return {x}; }
};

template <> struct Codec<f16> {
  using Value = f32;
#ifdef __CUDA_ARCH__
  static DEVICE f32 decode(f16 x) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(x.bits));
    return value;
  }
  static DEVICE f16 encode(f32 x) {
    f16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
    return half;
  }
#else
  static DEVICE f32 decode(f16 x) {
    const u32 moved = u32(x.bits & 0x7fff) << 13;
    const f32 size = moved >= 0x0f800000 ? bit_cast<f32>(moved | 0x7f800000) : bit_cast<f32>(moved) * 0x1p112f;
    return x.bits >> 15 ? -size : size;
  }
  static DEVICE f16 encode(f32 x) {
    const u32 size = is_nan(x) ? 0x7fff : fabsf(x) >= 65520.f ? 0x7c00 : round_to_format<10, 15>(x);
    return {u16(size | (bit_cast<u32>(x) >> 16 & 0x8000))};
  }
#endif
};

template <> struct Codec<bf16> {
  using Value = f32;
  static DEVICE f32 decode(bf16 x) { return bit_cast<f32>(u32(x.bits) << 16); }
  static DEVICE bf16 encode(f32 x) {
#if __CUDA_ARCH__ >= 800
    bf16 half;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
    return half;
#else
    const u32 bits = bit_cast<u32>(x);
    return {u16(is_nan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
  }
};

template <class T> using Value = typename Codec<T>::Value;
template <class T> DEVICE Value<T> decode(T x) { return Codec<T>::decode(x); }
template <class T> DEVICE T encode(Value<T> x) { return Codec<T>::encode(x); }
