// Winograd's F(4×4, 3×3): Y = Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A for each 4×4 tile of the output.
// The points are 0, ±2/3, ±3/2 and ∞. They magnify rounding less than half as much as the usual
// ±1 and ±2, which is what lets bfloat16 hold the products' operands.
#pragma once

#include "simd.h"

namespace winograd {

constexpr long POINTS = 36;
constexpr float P = 2.f / 3, Q = 3.f / 2, P2 = P * P, Q2 = Q * Q;
constexpr float AT_P = 1 / (2 * P2 * (P2 - Q2)), AT_Q = 1 / (2 * Q2 * (Q2 - P2));  // Lagrange's weights

struct Input {  // Bᵀ
  static constexpr int FROM = 6, TO = 6;
  static INLINE void apply(const Vector* d, Vector* r) {
    const Vector a = d[4] - Q2 * d[2], b = d[3] - Q2 * d[1], c = d[4] - P2 * d[2], e = d[3] - P2 * d[1];
    r[0] = d[0] + d[4] - (P2 + Q2) * d[2];
    r[1] = a + P * b;
    r[2] = a - P * b;
    r[3] = c + Q * e;
    r[4] = c - Q * e;
    r[5] = d[1] + d[5] - (P2 + Q2) * d[3];
  }
};

struct Output {  // Aᵀ
  static constexpr int FROM = 6, TO = 4;
  static INLINE void apply(const Vector* m, Vector* r) {
    const Vector a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
    r[0] = m[0] + a + c;
    r[1] = P * b + Q * e;
    r[2] = P2 * a + Q2 * c;
    r[3] = m[5] + P * P2 * b + Q * Q2 * e;
  }
};

struct OutputGradient {  // A
  static constexpr int FROM = 4, TO = 6;
  static INLINE void apply(const Vector* y, Vector* r) {
    const Vector a = y[0] + P2 * y[2], b = y[1] + P2 * y[3], c = y[0] + Q2 * y[2], e = y[1] + Q2 * y[3];
    r[0] = y[0];
    r[1] = a + P * b;
    r[2] = a - P * b;
    r[3] = c + Q * e;
    r[4] = c - Q * e;
    r[5] = y[3];
  }
};

struct Weight {  // G
  static constexpr int FROM = 3, TO = 6;
  static INLINE void apply(const Vector* w, Vector* r) {
    const Vector a = w[0] + P2 * w[2], b = w[0] + Q2 * w[2];
    r[0] = w[0];
    r[1] = (a + P * w[1]) * AT_P;
    r[2] = (a - P * w[1]) * AT_P;
    r[3] = (b + Q * w[1]) * AT_Q;
    r[4] = (b - Q * w[1]) * AT_Q;
    r[5] = w[2];
  }
};

struct WeightGradient {  // Gᵀ
  static constexpr int FROM = 6, TO = 3;
  static INLINE void apply(const Vector* u, Vector* r) {
    const Vector a = (u[1] + u[2]) * AT_P, b = (u[3] + u[4]) * AT_Q;
    r[0] = u[0] + a + b;
    r[1] = (u[1] - u[2]) * (P * AT_P) + (u[3] - u[4]) * (Q * AT_Q);
    r[2] = u[5] + P2 * a + Q2 * b;
  }
};

// Transforms a square of vectors along both axes, and transposes it: that way both `read(i, j)` and
// `write(i, j, value)` are called in the order of their rows. Two transforms restore the axes.
template <class Transform, class Read, class Write>
INLINE void transform(Read read, Write write) {
  constexpr int FROM = Transform::FROM, TO = Transform::TO;
  Vector half[TO][FROM], in[FROM], out[TO];
  UNROLL for (int i = 0; i < FROM; ++i) {
    UNROLL for (int j = 0; j < FROM; ++j) in[j] = read(i, j);
    Transform::apply(in, out);
    UNROLL for (int j = 0; j < TO; ++j) half[j][i] = out[j];
  }
  UNROLL for (int i = 0; i < TO; ++i) {
    Transform::apply(half[i], out);
    UNROLL for (int j = 0; j < TO; ++j) write(i, j, out[j]);
  }
}

}  // namespace winograd
