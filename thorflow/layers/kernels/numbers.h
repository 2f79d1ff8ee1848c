// The two types in which numbers are stored and multiplied. Sums are always float32.
// A product takes its operands in 32-bit words: one float32, or two neighbouring terms in bfloat16.
#pragma once

#include "simd.h"

#if defined(__AVX512BF16__) && LANES == 16
#define HARDWARE_BFLOAT16 1
#include <immintrin.h>
#else
#define HARDWARE_BFLOAT16 0
#endif

struct Bfloat16 {
  uint16_t bits;
};

template <class Number>
constexpr long PER_WORD = 4 / sizeof(Number);

template <class Number>
INLINE long words(long numbers) {
  return ceil_div(numbers, PER_WORD<Number>);
}

#if HARDWARE_BFLOAT16

INLINE __m512i halves(const Bfloat16* from) {
  return _mm512_castsi256_si512(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
}

constexpr VectorBits LANE{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

INLINE Vector load(const Bfloat16* from) {
  return (Vector)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, (__m512i)(LANE << 16), halves(from));
}

INLINE void store(Bfloat16* to, Vector value) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), (__m256i)_mm512_cvtneps_pbh(value));
}

INLINE Vector load_words(const Bfloat16* even, const Bfloat16* odd) {
  return (Vector)_mm512_permutex2var_epi16(halves(even), (__m512i)(LANE | (LANE + 32) << 16), halves(odd));
}

INLINE Vector add_pair_products(Vector sum, VectorBits a, VectorBits b) {
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

#else  // the same, slowly

typedef uint16_t VectorHalves __attribute__((vector_size(LANES * 2), aligned(2)));

INLINE VectorBits halves(const Bfloat16* from) {
  return __builtin_convertvector(*reinterpret_cast<const VectorHalves*>(from), VectorBits);
}

INLINE Vector load(const Bfloat16* from) { return (Vector)(halves(from) << 16); }

INLINE void store(Bfloat16* to, Vector value) {
  const VectorBits bits = (VectorBits)value, rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  const VectorBits kept = value != value ? VectorBits{} + 0x7fc0 : rounded;
  *reinterpret_cast<VectorHalves*>(to) = __builtin_convertvector(kept, VectorHalves);
}

INLINE Vector load_words(const Bfloat16* even, const Bfloat16* odd) {
  return (Vector)(halves(even) | halves(odd) << 16);
}

INLINE Vector add_pair_products(Vector sum, VectorBits a, VectorBits b) {
  return sum + (Vector)(a & 0xffff0000) * (Vector)(b & 0xffff0000) + (Vector)(a << 16) * (Vector)(b << 16);
}

#endif

INLINE Vector load_words(const float* row, const float*) { return load(row); }

// sum + the products of one word with each word of a vector
template <class Number>
INLINE Vector multiply_add(Vector sum, const float* left, Vector right) {
  if constexpr (std::is_same_v<Number, float>) return sum + *left * right;
  return add_pair_products(sum, VectorBits{} + *reinterpret_cast<const uint32_t*>(left), (VectorBits)right);
}

// Touches nothing past `count`, on either side.
template <class From, class To>
INLINE void convert(const From* from, long count, To* to) {
  if constexpr (std::is_same_v<From, To>) {
    std::memcpy(to, from, count * sizeof(To));
  } else {
    for (; count >= LANES; count -= LANES, from += LANES, to += LANES) store(to, load(from));
    if (!count) return;
    From rest[LANES] = {};
    To converted[LANES];
    std::memcpy(rest, from, count * sizeof(From));
    store(converted, load(rest));
    std::memcpy(to, converted, count * sizeof(To));
  }
}

template <class From, class To>
INLINE void convert_rows(const From* from, long from_stride, long rows, long columns, To* to, long to_stride) {
  if (from_stride == columns && to_stride == columns) return convert(from, rows * columns, to);
  for (long row = 0; row < rows; ++row) convert(from + row * from_stride, columns, to + row * to_stride);
}

// A row's length in memory. A spare cache line keeps long rows from falling into one cache set.
template <class Number>
INLINE long row_stride(long columns) {
  const long stride = round_up(columns, LANES);
  return stride * sizeof(Number) % 512 ? stride : stride + 64 / sizeof(Number);
}

// `name<Bfloat16>` or `name<float>`
#define IN_PRECISION(half, name) ((half) ? name<Bfloat16> : name<float>)
