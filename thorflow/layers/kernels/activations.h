// exp and GELU on vectors, within about 2e-7 of the exact values.
#pragma once

#include "simd.h"

// For x ≤ 80. Below −80 it is 0, so that no subnormal number slows what follows.
INLINE Vector exp(Vector x) {
  constexpr float ROUNDER = 12582912;  // adding 1.5 · 2²³ leaves an integer in the low bits
  const Vector shifted = x * 1.44269504f + ROUNDER, n = shifted - ROUNDER;
  const Vector r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  const Vector series =
      1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
  return x < -80 ? Vector{} : series * (Vector)(((VectorBits)shifted + 127) << 23);
}

// An activation's value and derivative. The compiler drops the one that is not used.
struct Activation {
  Vector value, slope;
};

// x · Φ(x), by formula 26.2.17 of Abramowitz and Stegun.
INLINE Activation gelu(Vector x) {
  const Vector density = 0.39894228f * exp(-0.5f * x * x), t = 1 / (1 + 0.2316419f * (x < 0 ? -x : x));
  const Vector tail =
      density * t * (0.319381530f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
  const Vector below = x < 0 ? tail : 1 - tail;
  return {x * below, below + x * density};
}

// The approximation by tanh, which is MindSpore's default.
INLINE Activation tanh_gelu(Vector x) {
  constexpr float LINEAR = 1.59576912f, CUBIC = 0.044715f * LINEAR;
  const Vector inner = x * (LINEAR + CUBIC * x * x), small = exp(inner < 0 ? inner : -inner);
  const Vector gate = (inner < 0 ? small : Vector{} + 1) / (1 + small);
  return {x * gate, gate + x * gate * (1 - gate) * (LINEAR + 3 * CUBIC * x * x)};
}
