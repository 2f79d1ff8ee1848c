// Weighted sums of a table's rows, which is what RoIAlign comes to. Rows are a multiple of 16 wide.
#include "simd.h"

// (table, indices, weights) → for each row of indices, Σ weight · table[index]
KERNEL(MixRows) {
  const long channels = shapes[0][1], outputs = shapes[1][0], taps = shapes[1][1];
#pragma omp parallel for schedule(static)
  for (long output = 0; output < outputs; ++output) {
    const int32_t* indices = INTS(1) + output * taps;
    const float* weights = FLOATS(2) + output * taps;
    for (long c = 0; c < channels; c += LANES) {
      Vector sum{};
      for (long tap = 0; tap < taps; ++tap) sum += load(FLOATS(0) + indices[tap] * channels + c) * weights[tap];
      store(FLOATS(3) + output * channels + c, sum);
    }
  }
  return 0;
}

// (table, indices, weights, dy) → dtable. Each thread has its own channels, so sums repeat bit for bit.
KERNEL(MixRowsGradient) {
  const long rows = shapes[0][0], channels = shapes[0][1], outputs = shapes[1][0], taps = shapes[1][1];
#pragma omp parallel
  {
    const Share share(channels / 16);
    const long first = 16 * share.begin, end = 16 * share.end;
    for (long row = 0; row < rows; ++row) std::fill(FLOATS(4) + row * channels + first, FLOATS(4) + row * channels + end, 0.f);
    for (long at = 0; at < outputs * taps; ++at) {
      const float weight = FLOATS(2)[at], *dy = FLOATS(3) + at / taps * channels;
      float* to = FLOATS(4) + INTS(1)[at] * channels;
      for (long c = first; c < end; c += LANES) store(to + c, load(to + c) + load(dy + c) * weight);
    }
  }
  return 0;
}
