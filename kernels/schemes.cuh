// The quantisation schemes. Each is made from a range, and maps a value to its byte.
// Every operation rounds once, in the order of the reference: the compiler is told not to fuse.
#pragma once

#include "numbers.cuh"

// NaN becomes `low` in the first and `high` in the second.
DEVICE f32 clamp_nan_low(f32 x, f32 low, f32 high) { return fminf(fmaxf(x, low), high); }
DEVICE f32 clamp_nan_high(f32 x, f32 low, f32 high) { return fmaxf(fminf(x, high), low); }

// A small x rounded to nearest even, modulo 256. An addition is several times as fast as a conversion.
DEVICE u8 rounded_byte(f32 x) { return u8(bit_cast<u32>(x + 12582912.f)); }

// Adding 0.5 itself would round the number just below a half up.
DEVICE f32 half_further(f32 x) { return x + copysignf(0.49999997f, x); }

DEVICE f32 peak_of(f32 low, f32 high) { return fmaxf(fabsf(low), fabsf(high)); }
DEVICE f32 sign_of(f32 x) { return x > 0 ? 1.f : x < 0 ? -1.f : x; }

// Where a range is too narrow to divide by, q is the sign and the scale is the magnitude.
DEVICE f32 flat_scale(f32 low, f32 high) { return peak_of(low, high) == 0 ? 1.f : peak_of(low, high); }

struct Mnn {
  f32 scale, zero_point, gain;
  bool flat;

  DEVICE Mnn(f32 low, f32 high) {
    const f32 span = fabsf(high - low);
    gain = 255.f / span;
    flat = is_inf(gain);
    scale = flat ? flat_scale(low, high) : span / 255.f;
    zero_point = flat ? 0.f : truncf(half_further(-(low * 255.f) / span)) - 128.f;
  }
  DEVICE u8 operator()(f32 x) const {
    return u8(i32(half_further(clamp_nan_high(flat ? sign_of(x) : x * gain + zero_point, -128.f, 127.f))));
  }
  DEVICE void store_zero_point(u64 slot, u64 row) const { reinterpret_cast<f32*>(slot)[row] = zero_point; }
};

struct Onnx {
  f32 scale, least, most;
  u8 zero_point;

  DEVICE Onnx(f32 low, f32 high) {
    low = fminf(low, 0.f), high = fmaxf(high, 0.f);
    scale = high == low ? 1.f : (high - low) / 255.f;
    zero_point = rounded_byte(clamp_nan_high(0.f - low / scale, 0.f, 255.f));
    least = -f32(zero_point), most = 255.f + least;
  }
  DEVICE u8 operator()(f32 x) const { return u8(rounded_byte(clamp_nan_low(x / scale, least, most)) + zero_point); }
  DEVICE void store_zero_point(u64 slot, u64 row) const { reinterpret_cast<u8*>(slot)[row] = zero_point; }
};

struct Asymmetric {
  f32 scale, zero_point, gain;
  bool flat;

  DEVICE Asymmetric(f32 low, f32 high) {
    scale = fabsf(high - low) / 255.f;
    gain = 1.f / scale;
    zero_point = rintf(-128.f - low / scale);
    flat = is_inf(gain) || fabsf(zero_point) >= 2147483648.f;
    if (flat) scale = flat_scale(low, high);
    if (flat || is_nan(zero_point)) zero_point = 0;
  }
  DEVICE u8 operator()(f32 x) const {
    const f32 q = flat ? sign_of(x) : rintf(x * gain) + zero_point;
    return rounded_byte(clamp_nan_low(is_nan(q) ? zero_point : q, -128.f, 127.f));
  }
  DEVICE void store_zero_point(u64 slot, u64 row) const { reinterpret_cast<i32*>(slot)[row] = i32(zero_point); }
};

struct WithoutZeroPoint {
  f32 scale;
  DEVICE void store_zero_point(u64, u64) const {}
};

struct Symmetric : WithoutZeroPoint {
  f32 gain;

  DEVICE Symmetric(f32 low, f32 high) {
    const f32 peak = peak_of(low, high);
    scale = peak / 127.f;
    gain = peak == 0 ? 0.f : 127.f / peak;
  }
  DEVICE u8 operator()(f32 x) const {
    const f32 q = x * gain;
    return rounded_byte(clamp_nan_low(is_nan(q) ? 0.f : q, -128.f, 127.f));
  }
};

struct Fp8PerRow : WithoutZeroPoint {
  DEVICE Fp8PerRow(f32 low, f32 high) { scale = fmaxf(peak_of(low, high) / 448.f, 1.f / (448.f * 512.f)); }
  DEVICE u8 operator()(f32 x) const { return to_fp8(clamp_nan_high(x / scale, -448.f, 448.f)); }
};

struct Fp8PerTensor : WithoutZeroPoint {
  f32 gain;

  DEVICE Fp8PerTensor(f32 low, f32 high) {
    scale = peak_of(low, high) / 448.f;
    gain = 1.f / scale;
    if (is_inf(gain)) gain = 0;
  }
  DEVICE u8 operator()(f32 x) const { return to_fp8(clamp_nan_high(x * gain, -448.f, 448.f)); }
};
