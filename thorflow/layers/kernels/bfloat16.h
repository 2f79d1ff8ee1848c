// Rounding to bfloat16, two numbers to a 32-bit word, as the processor's dot product takes them.
#pragma once

#include "simd.h"

#if defined(__AVX512BF16__) && LANES == 16

INLINE __mmask16 first_lanes(long count) { return (1u << std::clamp(count, 0L, 16L)) - 1; }

INLINE __m512i round_both(const float* low, long low_count, const float* high, long high_count) {
  return (__m512i)_mm512_cvtne2ps_pbh(_mm512_maskz_loadu_ps(first_lanes(high_count), high),
                                      _mm512_maskz_loadu_ps(first_lanes(low_count), low));
}

// Pairs each number with its neighbour. An odd one out is paired with zero.
INLINE void pair_along(const float* from, long count, float* to) {
  for (; count >= 32; count -= 32, from += 32, to += 16) _mm512_storeu_si512(to, round_both(from, 16, from + 16, 16));
  if (count) _mm512_mask_storeu_epi32(to, first_lanes((count + 1) / 2), round_both(from, count, from + 16, count - 16));
}

// Pairs each number of `even` with the same of `odd`, or with zero if that is null.
INLINE void pair_across(const float* even, const float* odd, long count, float* to) {
  const VectorBits lane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const __m512i interleaved = (__m512i)(lane | (lane + 16) << 16);
  for (long i = 0; i < count; i += 16) {
    const __m512i halves = round_both(even + i, count - i, (odd ? odd : even) + i, odd ? count - i : 0);
    const __m512i pairs = _mm512_permutexvar_epi16(interleaved, halves);
    if (count - i >= 16)
      _mm512_storeu_si512(to + i, pairs);
    else
      _mm512_mask_storeu_epi32(to + i, first_lanes(count - i), pairs);
  }
}

INLINE Vector add_pair_products(Vector sum, VectorBits a, VectorBits b) {
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

#else  // the same, slowly

INLINE uint32_t round_to_half(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, 4);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE void store_pair(float* to, float low, float high) {
  const uint32_t bits = round_to_half(low) | round_to_half(high) << 16;
  std::memcpy(to, &bits, 4);
}

INLINE void pair_along(const float* from, long count, float* to) {
  for (long i = 0; i < count; i += 2) store_pair(to + i / 2, from[i], i + 1 < count ? from[i + 1] : 0);
}

INLINE void pair_across(const float* even, const float* odd, long count, float* to) {
  for (long i = 0; i < count; ++i) store_pair(to + i, even[i], odd ? odd[i] : 0);
}

INLINE Vector add_pair_products(Vector sum, VectorBits a, VectorBits b) {
  return sum + (Vector)(a & 0xffff0000) * (Vector)(b & 0xffff0000) + (Vector)(a << 16) * (Vector)(b << 16);
}

#endif
